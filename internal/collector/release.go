package collector

import (
	"slices"
	"strings"

	"shmgc/internal/holders"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// Release ends the holds of the living process h, and those of its cgroup on the
// same objects, as if it had been killed. It does so only where selects accepts
// the object's owner.
func (c *Collector) Release(h *holders.Holder, selects func(owner uint32) bool) {
	held := c.holdings[h]
	if held == nil {
		return
	}
	for _, object := range slices.Collect(held.Objects()) {
		o := object.Value
		c.state.Step()
		if owner, err := c.sources[o.Source].Owner(o.ID); err != nil || !selects(owner) {
			continue
		}
		for _, other := range slices.Clone(o.Holders()) {
			if other == held || other.Group && isIn(h, other.Value) {
				c.release(o, other)
			}
		}
	}
}

// isIn reports whether a process is in a cgroup. A successor knows only their paths.
func isIn(process, cgroup *holders.Holder) bool {
	return slices.Contains(slices.Collect(process.Company()), cgroup) || strings.HasPrefix(process.Cgroup+"/", cgroup.Cgroup+"/")
}

func (c *Collector) release(o *Object, held *holdings) {
	c.holds.Give(held.Value.UID, 1)
	c.machine.Release(&o.Object, held, state.Now())
	c.state.Journal.Append(&journal.HoldEnded{Ref: o.ref(), Holder: c.holders.Ref(held.Value)})
}
