package watch

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"shmgc/gc"
	"shmgc/internal/base/place"
	"shmgc/internal/control"
	"shmgc/internal/files"
	"shmgc/internal/runtimes"
)

// place returns where the site is.
func (s *site) place() place.Place {
	if s.engine.config.Dir != "" {
		return place.Place{}
	}
	return place.Place{Where: s.name, Workload: s.tenant.Workload, Tmpfs: s.publicID}
}

// publicIDOf hides the id of a filesystem, since whoever knows that may ask for its status.
func publicIDOf(filesystem uint64) string {
	sum := sha256.Sum256(fmt.Append(nil, filesystem))
	return fmt.Sprintf("%x", sum[:8])
}

// placeOf returns where a file is. n may be nil.
func (s *site) placeOf(n *files.Node) place.Place {
	if n == nil || n.Maker == nil {
		return s.place()
	}
	return s.placeOfMaker(n.Maker.Cgroup)
}

// placeOfEntry is placeOf for a file in a listing.
func (s *site) placeOfEntry(e control.Entry) place.Place {
	if e.Maker == nil {
		return s.place()
	}
	return s.placeOfMaker(e.Maker.Cgroup)
}

// placeOfMaker tells the containers of a pod apart.
func (s *site) placeOfMaker(cgroup string) place.Place {
	p := s.place()
	if p.Workload.Pod != "" {
		p.Workload.Container = s.tenant.Names[runtimes.IDIn(cgroup)]
	}
	return p
}

// PolicyAt returns the policy of the newest tmpfs that a workload has, or else the node's.
func (e *Engine) PolicyAt(p place.Place) *gc.Policy {
	if p.Workload.Pod != "" {
		p.Workload.Container = ""
	}
	for _, s := range slices.Backward(e.sites()) {
		if s.tenant.Workload == p.Workload && (s.name == p.Where || p.Workload != place.Workload{}) {
			return cmp.Or(s.policy, e.config.Collector.Policy())
		}
	}
	return e.config.Collector.Policy()
}
