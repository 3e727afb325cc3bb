package watch

import (
	"fmt"

	"shmgc/gc"
	"shmgc/internal/base/place"
	"shmgc/internal/control"
	"shmgc/internal/files"
)

// place returns where the site is.
func (s *site) place() place.Place {
	if s.engine.config.Dir != "" {
		return place.Place{}
	}
	return place.Place{Where: s.name, Tmpfs: fmt.Sprintf("%016x", s.filesystem)}
}

// placeOf returns where a file is. n may be nil.
func (s *site) placeOf(*files.Node) place.Place { return s.place() }

// placeOfEntry is placeOf for a file in a listing.
func (s *site) placeOfEntry(control.Entry) place.Place { return s.place() }

// PolicyAt returns the policy of the newest tmpfs that a workload has, or else the node's.
func (e *Engine) PolicyAt(place.Place) *gc.Policy { return e.config.Collector.Policy() }

// describePolicy fills in the options that are in force on the site, and where they came from.
func (s *site) describePolicy(t *control.Tmpfs) {
	t.OptedOut, t.DryRun = s.optedOut, s.engine.config.Collector.Policy().DryRun
}
