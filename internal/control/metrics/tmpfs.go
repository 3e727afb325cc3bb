package metrics

import (
	"cmp"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
)

const (
	// MaxTmpfs is how many tmpfs have series of their own.
	MaxTmpfs = 1024
	maxLabel = 256 // bytes of a value, before it is escaped
)

// tmpfsMetrics are what each tmpfs has, by name. Those that end in _total are counters.
var tmpfsMetrics = []struct {
	name, help string
	value      func(*control.Tmpfs) int64
}{
	{"collected_bytes_total", "Memory freed, in files and in its container's SysV segments.",
		func(t *control.Tmpfs) int64 { return t.Totals.CollectedFiles.Bytes + t.Totals.CollectedSegments.Bytes }},
	{"collections_total", "Objects removed.", collections},
	{"dry_run", "1 if nothing is removed there, because of dry_run.",
		func(t *control.Tmpfs) int64 { return bit(t.DryRun) }},
	{"dry_run_bytes_total", "Memory that dry_run reported and left.",
		func(t *control.Tmpfs) int64 { return t.Totals.WouldCollect.Bytes }},
	{"dry_run_collections_total", "Objects that dry_run reported and left.",
		func(t *control.Tmpfs) int64 { return t.Totals.WouldCollect.Count }},
	{"held_bytes", "Memory in files that are held.",
		func(t *control.Tmpfs) int64 { return t.Files.Held.Bytes }},
	{"kept_bytes", "Memory in files that are kept.",
		func(t *control.Tmpfs) int64 { return t.Files.Kept.Bytes }},
	{"orphaned_bytes", "Memory in files that only their grace or dry_run keeps.",
		func(t *control.Tmpfs) int64 { return t.Files.Orphan.Bytes }},
	{"reopened_total", reopenedHelp,
		func(t *control.Tmpfs) int64 { return t.Totals.Reopened }},
	{"size_bytes", "Size of the tmpfs; 0 if unlimited.",
		func(t *control.Tmpfs) int64 { return t.Size }},
	{"used_bytes", "Space in use, orphans included.", used},
}

const reopenedHelp = "Opens of a file that dry_run had reported, and so would have been missed."

func collections(t *control.Tmpfs) int64 {
	sums := t.Totals
	return sums.CollectedFiles.Count + sums.CollectedSegments.Count + sums.CollectedDirectories + sums.CollectedSockets
}

func used(t *control.Tmpfs) int64 {
	if t.Size == 0 { // then the kernel does not count
		return t.Files.Sum().Bytes
	}
	return t.Size - t.Free
}

// fullest returns at most MaxTmpfs. The id breaks ties, so that the choice lasts.
func fullest(all []control.Tmpfs) []control.Tmpfs {
	if len(all) <= MaxTmpfs {
		return all
	}
	share := func(t *control.Tmpfs) float64 {
		if t.Size == 0 {
			return 0
		}
		return float64(used(t)) / float64(t.Size)
	}
	return slices.SortedFunc(slices.Values(all), func(a, b control.Tmpfs) int {
		return cmp.Or(cmp.Compare(share(&b), share(&a)), cmp.Compare(a.Tmpfs, b.Tmpfs))
	})[:MaxTmpfs]
}

// tmpfsFamilies returns the series of each tmpfs. They bypass the registry, whose
// copying and checking of thousands of series would be most of a scrape's work.
func tmpfsFamilies(watched []control.Tmpfs) (families []*dto.MetricFamily) {
	watched = fullest(watched)
	if len(watched) == 0 {
		return nil
	}
	labels := make([][]*dto.LabelPair, len(watched))
	for i := range watched {
		labels[i] = labelsOf(&watched[i])
	}
	for _, m := range tmpfsMetrics {
		isCounter := strings.HasSuffix(m.name, "_total")
		family := &dto.MetricFamily{Name: new(prefix + "tmpfs_" + m.name), Help: new(m.help), Type: dto.MetricType_GAUGE.Enum()}
		if isCounter {
			family.Type = dto.MetricType_COUNTER.Enum()
		}
		for i := range watched {
			series, value := &dto.Metric{Label: labels[i]}, float64(m.value(&watched[i]))
			if isCounter {
				series.Counter = &dto.Counter{Value: &value}
			} else {
				series.Gauge = &dto.Gauge{Value: &value}
			}
			family.Metric = append(family.Metric, series)
		}
		families = append(families, family)
	}
	return families
}

// labelsOf includes the empty ones. Under honor_labels, those keep Prometheus
// from filling in the watcher's own namespace, pod and container.
func labelsOf(t *control.Tmpfs) []*dto.LabelPair {
	label := func(name, value string) *dto.LabelPair {
		return &dto.LabelPair{Name: &name, Value: new(printable(value[:min(len(value), maxLabel)]))}
	}
	w := t.Workload
	return []*dto.LabelPair{
		label("container", w.Container),
		label("namespace", w.Namespace),
		label("pod", w.Pod),
		label("slurm_job", w.Job), // job is Prometheus's own
		label("tmpfs", t.Tmpfs),   // which tells two of one name apart
		label("unit", w.Unit),
		label("where", t.Where),
	}
}

// printable is text.Escape, but leaves a backslash as it is: systemd has them in the names of units.
func printable(s string) string { return strings.ReplaceAll(text.Escape(s), `\\`, `\`) }
