package watch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"shmgc/internal/control"
)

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
		why := s.whyOff()
		switch {
		case !s.isMeantBy(filesystem):
		case why.Reason != "":
			byDevice[s.device] = s.unwatchedAs(why)
		case s.rereadFailure != nil:
			detail := "a container may have come and gone, and its runtime does not tell: " + s.rereadFailure.Error()
			byDevice[s.device] = s.unwatchedAs(exclusion{Reason: control.ReasonPolicyUnknown, Detail: detail})
		case s.reach.failure != nil:
			failed := unwatchedFor(s.name, s.reach.failure)
			byDevice[s.device] = s.unwatchedAs(exclusion{Reason: failed.Reason, Detail: failed.Detail})
		default:
			delete(byDevice, s.device)
		}
	}
	all = slices.AppendSeq(all, maps.Values(byDevice))
	slices.SortFunc(all, func(a, b control.Unwatched) int { return cmp.Compare(a.Label(), b.Label()) })
	return all
}
func (s *site) unwatchedAs(why exclusion) control.Unwatched {
	if awaited := s.tenant.Awaited; why.Reason == control.ReasonPolicyUnknown && len(awaited) > 0 && awaited[0].failure != nil {
		why.Detail += ": " + awaited[0].failure.Error()
	}
	return control.Unwatched{Place: s.place(), Reason: why.Reason, Detail: shortenDetail(why.Detail)}
}
