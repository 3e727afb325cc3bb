package metrics

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"shmgc/internal/base/place"
	"shmgc/internal/control"
)

// series returns what a scrape of watch --all has: by name, the value for each set of labels.
func series(t *testing.T, watched ...control.Tmpfs) map[string]map[string]float64 {
	t.Helper()
	families, err := Reading{Status: control.Status{Engine: control.EngineWatch, All: true, Watched: watched}}.gather()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string]map[string]float64{}
	for _, family := range families {
		values := map[string]float64{}
		for _, m := range family.GetMetric() {
			var labels []string
			for _, pair := range m.GetLabel() {
				labels = append(labels, pair.GetName()+"="+pair.GetValue())
			}
			values[strings.Join(labels, ",")] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
		name := strings.TrimPrefix(family.GetName(), prefix)
		if len(values) != len(family.GetMetric()) || all[name] != nil {
			t.Errorf("%s has a series twice", name)
		}
		all[name] = values
	}
	return all
}

func TestEachValueOfATmpfs(t *testing.T) {
	usage := func(n int64) control.Usage { return control.Usage{Count: n, Bytes: 100 * n} }
	one := control.Tmpfs{
		Place: place.Place{Where: "w", Tmpfs: "1", Workload: place.Workload{Namespace: "n", Pod: "p", Container: "c", Unit: `u\x2d`, Job: "7"}},
		Size:  9000, Free: 1000, DryRun: true, Files: control.ByState{Held: usage(1), Orphan: usage(2), Kept: usage(4)},
		Totals: control.Totals{CollectedFiles: usage(8), CollectedSegments: usage(16), CollectedSockets: 1, WouldCollect: usage(32), Reopened: 3},
	}
	unlimited := control.Tmpfs{Place: place.Place{Where: "\x1b\xff" + strings.Repeat("x", 2*maxLabel), Tmpfs: "2"}, Files: one.Files}
	all := series(t, one, unlimited)
	for name, want := range map[string]float64{
		"size_bytes": 9000, "used_bytes": 8000, "held_bytes": 100, "orphaned_bytes": 200, "kept_bytes": 400, "dry_run": 1,
		"collected_bytes_total": 2400, "collections_total": 25, "dry_run_bytes_total": 3200, "dry_run_collections_total": 32, "reopened_total": 3,
	} {
		if got := all["tmpfs_"+name]; got[`container=c,namespace=n,pod=p,slurm_job=7,tmpfs=1,unit=u\x2d,where=w`] != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
	if got := all["tmpfs_used_bytes"]; got[`container=,namespace=,pod=,slurm_job=,tmpfs=2,unit=,where=\x1b\xff`+strings.Repeat("x", maxLabel-2)] != 700 {
		t.Errorf("without a size, and with an odd name, used_bytes is %v", got)
	}
}

func TestPastTheBoundTheFullestAreShown(t *testing.T) {
	var watched []control.Tmpfs
	for i := range int64(MaxTmpfs + 10) {
		watched = append(watched, control.Tmpfs{Place: place.Place{Where: "same", Tmpfs: fmt.Sprint(i)}, Size: 10_000, Free: 10_000 - i})
	}
	all := series(t, watched...)
	if shown, omitted := len(all["tmpfs_used_bytes"]), all["omitted_tmpfs"][""]; shown != MaxTmpfs || omitted != 10 {
		t.Errorf("%d are shown, and %v omitted", shown, omitted)
	}
	for labels, used := range all["tmpfs_used_bytes"] {
		if used < 10 {
			t.Errorf("%s is shown, and is among the emptiest", labels)
		}
	}
}

func TestWatcherHasTheReleasedMetricsAndItsOwn(t *testing.T) {
	released := strings.Fields(`files file_bytes segments segment_bytes collections_total collected_bytes_total reclaims_total
		dry_run_collections_total forgiven_unlinks_total unlinked_while_held_total refused_unlinks_total worker_restarts_total
		store_size_bytes store_free_bytes holders warnings passthrough dry_run build_info request_duration_seconds`)
	want := append(released, "blind", "omitted_tmpfs", "reopened_total", "unwatched_tmpfs")
	all := series(t)
	for _, name := range want {
		if all[name] == nil {
			t.Errorf("%s is missing", name)
		}
	}
	for name := range all {
		if !slices.Contains(want, name) {
			t.Errorf("%s is new: list it here, unless only a mount has a use for it", name)
		}
	}
}
