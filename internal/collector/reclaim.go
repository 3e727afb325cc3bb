package collector

import (
	"iter"

	"shmgc/gc"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
)

// Reclaim removes o for a caller's sake if it is only waiting out its grace.
func (c *Collector) Reclaim(o *Object, caller proc.Thread) (removed bool) {
	return o.Unheld() && c.check(o, true, c.holders.Caller(caller))
}

// Idle reports whether there is nothing that a reclaim might remove.
func (c *Collector) Idle() bool {
	for range c.machine.Undecided() {
		return false
	}
	_, orphans := c.machine.Spare()
	return orphans == 0
}

// Spare returns the space and the number of objects that a reclaim could free.
func (c *Collector) Spare() (bytes int64, count int) {
	for _, o := range first(c.machine.Undecided(), 256) {
		c.Settle(o)
	}
	return c.machine.Spare()
}

// Candidates returns up to n objects that a reclaim might remove, orphans first.
func (c *Collector) Candidates(n int) []*Object {
	objects := first(c.machine.Orphans(), n)
	return append(objects, first(c.machine.Undecided(), n-len(objects))...)
}

func first(all iter.Seq[*gc.Object[*Object, *holders.Holder]], n int) (objects []*Object) {
	for o := range all {
		if len(objects) == n {
			break
		}
		objects = append(objects, o.Value)
	}
	return objects
}
