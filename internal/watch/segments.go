package watch

import (
	"maps"
	"slices"

	"shmgc/internal/base/place"
	"shmgc/internal/sysv"
)

// scanSegments says which IPC namespaces are to be scanned, and under which policies.
func (e *Engine) scanSegments() {
	e.discovery.hasNewPolicy = false
	if e.config.ScanSysV {
		e.config.Segments.ScanOnly(e.ipcNamespaces())
	}
}

// ipcNamespaces returns, by IPC namespace, a process that is in it and has a site. Each site
// whose processes may be in a namespace has a say in its policy, and can opt it out.
func (e *Engine) ipcNamespaces() map[uint64]sysv.Container {
	found, sites := map[uint64]sysv.Container{}, map[uint64][]*site{}
	for _, v := range e.discovery.views() {
		if v.members[v.eldest] == nil {
			v.findEldest()
		}
		if v.site == nil {
			continue
		}
		candidates := v.ipcNamespaces()
		for _, ipc := range candidates {
			if !slices.Contains(sites[ipc], v.site) {
				sites[ipc] = append(sites[ipc], v.site)
			}
			if len(candidates) == 1 {
				found[ipc] = sysv.Container{PID: v.eldest, Active: max(v.active, found[ipc].Active)}
			}
		}
	}
	e.addRestOfPods(sites)
	maps.DeleteFunc(found, func(ipc uint64, _ sysv.Container) bool {
		return slices.ContainsFunc(sites[ipc], func(s *site) bool { return s.optedOut })
	})
	for ipc, c := range found {
		slices.SortFunc(sites[ipc], func(a, b *site) int { return int(a.source) - int(b.source) })
		first := max(0, slices.IndexFunc(sites[ipc], func(s *site) bool { return !s.isVacant() }))
		c.Place, c.Policy = sites[ipc][first].place(), e.policyOfAll(sites[ipc])
		found[ipc] = c
	}
	return found
}

// addRestOfPods adds to each list the other sites of its pods. A pod has one IPC namespace,
// and what a container with a volume as its /dev/shm has asked for must outlast its crash.
func (e *Engine) addRestOfPods(lists map[uint64][]*site) {
	byPod := map[place.Workload][]*site{}
	for _, s := range e.bySource {
		if s.tenant.Workload.Pod != "" {
			byPod[s.tenant.Workload] = append(byPod[s.tenant.Workload], s)
		}
	}
	for ipc, sites := range lists {
		for _, s := range sites {
			for _, other := range byPod[s.tenant.Workload] {
				if !slices.Contains(lists[ipc], other) {
					lists[ipc] = append(lists[ipc], other)
				}
			}
		}
	}
}
