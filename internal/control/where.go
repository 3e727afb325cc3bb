package control

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
)

// Where is the globs of --where. It chooses what any of them matches. A star matches slashes too.
type Where []string

// Matches reports whether a glob matches any name of the place.
func (w Where) Matches(p place.Place) bool {
	if len(w) == 0 {
		return false
	}
	names := namesOf(p)
	return slices.ContainsFunc(w, func(glob string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return globMatches(glob, name) })
	})
}

// MatchesTmpfs is Matches for a tmpfs, which also goes by each container that has it.
func (w Where) MatchesTmpfs(t Tmpfs) bool {
	return w.Matches(t.Place) || slices.ContainsFunc(t.Containers, func(name string) bool {
		t.Workload.Container = name
		return w.Matches(t.Place)
	})
}

// namesOf returns all that people call a place.
func namesOf(p place.Place) []string {
	of := p.Workload
	names := []string{p.Label(), p.Where, of.Pod, of.Container, of.Unit, strings.TrimSuffix(of.Unit, ".service"), of.Job}
	if of.Pod != "" {
		names = append(names, of.Namespace+"/"+of.Pod)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func globMatches(glob, name string) bool {
	// A unit's name may have backslashes, and a listing shows it escaped and in brackets.
	if shown := text.Escape(name); glob == name || glob == shown || glob == "["+shown+"]" {
		return true
	}
	matches, _ := path.Match(strings.ReplaceAll(glob, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00"))
	return matches
}

// SameWorkload reports whether two places are one workload's, whichever tmpfs and container of a pod they have.
func SameWorkload(a, b place.Place) bool { return WorkloadOf(a) == WorkloadOf(b) }

// WorkloadOf returns what of p lasts from one start of its workload to the next, and is the same for all of a pod.
func WorkloadOf(p place.Place) place.Place {
	if p.Workload == (place.Workload{}) {
		return place.Place{Where: p.Where}
	}
	if p.Workload.Pod != "" {
		p.Workload.Container = ""
	}
	return place.Place{Workload: p.Workload}
}

// GetStatusWhere is GetStatus of what where chooses, unless that is empty. The
// daemon may describe everything instead: see Status.Where.
func GetStatusWhere(dir string, where Where) (s Status, err error) {
	if len(where) == 0 {
		return GetStatus(dir)
	}
	globs, _ := json.Marshal(where) // strings only
	value, err := askWatcher(dir, Request{Attr: AttrStatus, Value: string(globs)})
	if err == nil {
		err = json.Unmarshal(value, &s)
	}
	return s, explain(dir, err)
}
