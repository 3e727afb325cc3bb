package watch

import (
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

// newestSiteOf returns the newest site that the workload of a place has, or nil.
func (e *Engine) newestSiteOf(at place.Place) *site {
	for _, s := range slices.Backward(e.sites()) {
		if control.SameWorkload(s.place(), at) {
			return s
		}
	}
	return nil
}

// PolicyAt returns the policy of the newest tmpfs that a workload has, or else the node's.
func (e *Engine) PolicyAt(at place.Place) *gc.Policy {
	if s := e.newestSiteOf(at); s != nil && s.policy != nil {
		return s.policy
	}
	return e.config.Collector.Policy()
}
