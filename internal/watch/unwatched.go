package watch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"shmgc/internal/control"
)

const optedOutEarlier = "an earlier worker has opted it out"

// listUnwatched says why nothing is collected on one filesystem, or for 0 on each such /dev/shm.
func (e *Engine) listUnwatched(filesystem uint64) []control.Unwatched {
	byDevice := map[uint64]control.Unwatched{}
	var all []control.Unwatched
	for _, v := range e.discovery.views() {
		switch err := v.namespace.failure; {
		case filesystem != 0:
		case v.unwatched.Reason != "":
			byDevice[v.mount.Device] = v.unwatched
		case v.site == nil && err != nil:
			all = append(all, unwatched(fmt.Sprint(unnamed, v.eldest), control.ReasonFailed, "its mounts cannot be read: "+err.Error()))
		}
	}
	for _, s := range e.bySource {
		why := s.exclusion()
		switch {
		case filesystem != 0 && s.filesystem != filesystem:
		case s.optedOut:
			byDevice[s.device] = unwatched(s.name, cmp.Or(why.Reason, control.ReasonOptedOut), cmp.Or(why.Detail, optedOutEarlier))
		case s.reach.failure != nil:
			byDevice[s.device] = unwatchedFor(s.name, s.reach.failure)
		default:
			delete(byDevice, s.device)
		}
	}
	all = slices.AppendSeq(all, maps.Values(byDevice))
	slices.SortFunc(all, func(a, b control.Unwatched) int { return cmp.Compare(a.Where, b.Where) })
	return all
}
