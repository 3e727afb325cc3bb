package watch

import (
	"cmp"
	"maps"
	"slices"

	"shmgc/gc"
	"shmgc/internal/base/place"
	"shmgc/internal/control"
	"shmgc/internal/sysv"
	"shmgc/mountopts"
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

// party is the same for the sites of one pod, and otherwise each site's own.
type party struct {
	pod     place.Workload
	sandbox string // tells a pod from an earlier one of that name, where the runtime does
	site    *site
}

func (s *site) party() party {
	switch t := &s.tenant; {
	case t.Pod != nil:
		return party{pod: t.Workload, sandbox: t.Pod.Sandbox}
	case t.Workload.Pod != "":
		return party{pod: t.Workload}
	}
	return party{site: s}
}

// addRestOfPods adds to each list the other sites of its pods. A pod has one IPC namespace,
// and what a container with a volume as its /dev/shm has asked for must outlast its crash.
func (e *Engine) addRestOfPods(lists map[uint64][]*site) {
	byParty := map[party][]*site{}
	for _, s := range e.bySource {
		byParty[s.party()] = append(byParty[s.party()], s)
	}
	for ipc, sites := range lists {
		for _, s := range sites {
			for _, other := range byParty[s.party()] {
				if !slices.Contains(lists[ipc], other) {
					lists[ipc] = append(lists[ipc], other)
				}
			}
		}
	}
}

// policyOfAll returns the policy of an IPC namespace. The sites of a pod pool their
// wishes. Any other has a vote even if it says nothing, as the host's does.
func (e *Engine) policyOfAll(sites []*site) *gc.Policy {
	if len(sites) == 1 {
		return sites[0].policy
	}
	wishes := map[party][]wish{}
	for _, s := range sites {
		wishes[s.party()] = append(wishes[s.party()], s.terms.Wishes...)
	}
	var all mountopts.Config
	off := ""
	for i, s := range sites {
		options, isAsked := terms{Wishes: wishes[s.party()]}.options(e.config.Options)
		if i == 0 {
			all = options
		}
		all = all.KeepingAllOf(options)
		if why := s.whyOff(); why.Reason != control.ReasonNotOptedIn || !isAsked {
			off = cmp.Or(off, why.Detail)
		}
	}
	policy := all.Policy()
	policy.Off = off
	return &policy
}
