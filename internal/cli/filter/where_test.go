package filter

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"shmgc/internal/base/place"
	"shmgc/internal/control"
)

var places = map[string]place.Place{
	"host":   {Where: "host"},
	"prod":   {Where: "web-0", Workload: place.Workload{Namespace: "prod", Pod: "web-0", Container: "app"}},
	"test":   {Where: "web-0", Workload: place.Workload{Namespace: "test", Pod: "web-0"}},
	"docker": {Where: "4f1c09aa77e0", Workload: place.Workload{Container: "redis"}},
	"unit":   {Where: "pid 7 in x", Workload: place.Workload{Unit: `ml@a\x2db.service`}},
	"job":    {Where: "node1", Workload: place.Workload{Job: "417"}},
}

func TestWhereMatchesWhatPeopleType(t *testing.T) {
	for typed, want := range map[string]string{
		"web-0": "prod test", "web-?": "prod test", "*/web-0": "prod test", "*web*": "prod test", "web": "", "prod": "",
		"prod/web-0": "prod", "prod/*": "prod", "prod/": "prod", "prod*": "prod", "[!p]*/web-0": "test", "[test/web-0]": "test",
		"prod/web-0/app": "prod", "prod/web-0/other": "", "app": "prod", " app , redis,": "docker prod",
		"/redis": "docker", "4f1c*": "docker", "host": "host", "417": "job", "job 417": "job", "41": "",
		`ml@a\x2db`: "unit", `ml@a\x2db.service`: "unit", `ml@a\\x2db.service`: "unit", "ml@*": "unit", "pid 7 in x": "unit",
		"*": "docker host job prod test unit",
	} {
		p, err := ParsePlaces([]string{typed})
		if err != nil {
			t.Fatal(err)
		}
		got := slices.DeleteFunc(slices.Sorted(maps.Keys(places)), func(name string) bool { return !p.Passes(places[name]) })
		if strings.Join(got, " ") != want || (want == "") != (len(p.Unmatched()) > 0) {
			t.Errorf("%q matches %v and leaves %v unmatched, want %s", typed, got, p.Unmatched(), want)
		}
	}
}

func TestWhereRefusesWhatIsNoGlob(t *testing.T) {
	for typed, cause := range map[string]string{
		"": "names nothing", ",": "names nothing", "/": "names nothing", "web-[0": "close each [", `web\`: "not a valid glob",
		"web-{0,1}": "with commas", "a|b": "with commas",
	} {
		if _, err := ParsePlaces([]string{"host", typed}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", typed, err, cause)
		}
	}
}

func TestContainerOfAPodHasWhatIsThePodsAlone(t *testing.T) {
	p, _ := ParsePlaces([]string{"app"})
	shared, others := places["test"], places["test"]
	others.Workload.Container = "sidecar"
	p.Learn(control.Status{Watched: []control.Tmpfs{{Place: shared, Containers: []string{"app", "sidecar"}}}})
	if len(p.Unmatched()) > 0 || !p.Passes(shared) || p.Passes(others) {
		t.Errorf("unmatched: %v; the pod's passes: %t; the sidecar's passes: %t", p.Unmatched(), p.Passes(shared), p.Passes(others))
	}
}
