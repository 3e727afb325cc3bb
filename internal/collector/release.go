package collector

import (
	"slices"
	"time"

	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// Release ends the holds of the living process h, and those of its cgroup on the
// same objects, as if it had been killed. It does so only where selects accepts
// the object's owner and the time of its last change.
func (c *Collector) Release(h *holders.Holder, selects func(owner uint32, changed time.Time) bool) {
	held := c.holdings[h]
	if held == nil {
		return
	}
	cgroups, _ := proc.ReadCgroups(h.PID) // or else it has died
	unit := cgroups.Unit()
	for _, object := range slices.Collect(held.Objects()) {
		o := object.Value
		c.state.Step()
		if owner, changed, err := c.sources[o.Source].Owner(o.ID); err != nil || !selects(owner, changed) {
			continue
		}
		for _, other := range slices.Clone(o.Holders()) {
			if other == held || other.Group && other.Value.Cgroup == unit {
				c.release(o, other)
			}
		}
	}
}

func (c *Collector) release(o *Object, held *holdings) {
	c.holds.Give(held.Value.UID, 1)
	c.machine.Release(&o.Object, held, state.Now())
	c.state.Journal.Append(&journal.HoldEnded{Ref: o.ref(), Holder: c.holders.Ref(held.Value)})
}
