package filter

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"shmgc/internal/base/place"
	"shmgc/internal/control"
)

// Places is the filter of --where. It notes which globs have matched anything, so
// that a slip is not taken for a container without leaks. Without globs all passes.
type Places struct {
	Globs     control.Where
	unmatched control.Where
	// pods are those of which a container is chosen.
	pods map[place.Workload]bool
}

// ParsePlaces reads the values of --where, each of which may be a list with commas.
func ParsePlaces(lists []string) (*Places, error) {
	p := &Places{pods: map[place.Workload]bool{}}
	if i := slices.IndexFunc(lists, func(list string) bool { return strings.ContainsAny(list, "{|") }); i >= 0 {
		return nil, fmt.Errorf("--where: %q has { or |, which globs here lack; give each name by itself, with commas", lists[i])
	}
	for _, word := range split(lists) {
		glob, err := parseGlob(word)
		if err != nil {
			return nil, fmt.Errorf("--where: %q %w", word, err)
		}
		p.Globs = append(p.Globs, glob)
	}
	p.unmatched = slices.Clone(p.Globs)
	return p, nil
}

func parseGlob(word string) (string, error) {
	glob := strings.TrimPrefix(word, "/") // as docker inspect shows a name
	glob = strings.ReplaceAll(glob, "[!", "[^")
	if glob == "" {
		return "", errors.New("names nothing; give a name or a glob, such as web-0 or 'prod/*'")
	}
	if _, err := path.Match(glob, ""); err != nil {
		return "", errors.New(`is not a valid glob; close each [ with a ], or write \[ for the bracket itself`)
	}
	if strings.HasSuffix(glob, "/") {
		glob += "*"
	}
	return glob, nil
}

// IsSet reports whether p can leave anything out.
func (p *Places) IsSet() bool { return len(p.Globs) > 0 }

// Passes reports whether a place is chosen. What is a pod's, but of no known
// container, passes with each of its containers.
func (p *Places) Passes(at place.Place) bool {
	if !p.IsSet() {
		return true
	}
	p.unmatched = slices.DeleteFunc(p.unmatched, func(glob string) bool { return control.Where{glob}.Matches(at) })
	return p.pods[at.Workload] || p.Globs.Matches(at)
}

// Learn takes in the places that a status names. It returns those that are chosen, and where nothing is collected.
func (p *Places) Learn(s control.Status) (unwatched []control.Unwatched) {
	for _, one := range s.Watched {
		p.unmatched = slices.DeleteFunc(p.unmatched, func(glob string) bool { return control.Where{glob}.MatchesTmpfs(one) })
		if one.Workload.Pod != "" && p.Globs.MatchesTmpfs(one) {
			p.pods[one.Workload] = true
		}
	}
	for _, l := range s.Leakers {
		p.Passes(l.Place)
	}
	return slices.DeleteFunc(slices.Clone(s.Unwatched), func(one control.Unwatched) bool { return !p.Passes(one.Place) })
}

// Unmatched returns the globs that have matched nothing so far.
func (p *Places) Unmatched() control.Where { return p.unmatched }
