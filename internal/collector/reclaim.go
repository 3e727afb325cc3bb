package collector

import (
	"iter"
	"slices"
	"time"

	"shmgc/gc"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// Reclaim removes o for a caller's sake if it is only waiting out its grace. If it
// is in a set, that goes for the whole set.
func (c *Collector) Reclaim(o *Object, caller proc.Thread) bool {
	return c.ReclaimYielding(o, caller, func() {})
}

// ReclaimYielding is Reclaim, and calls yield now and then if that takes long.
func (c *Collector) ReclaimYielding(o *Object, caller proc.Thread, yield func()) bool {
	c.asked = state.Now()
	for o.Unheld() {
		why := occasion{inTheWay, c.holders.Caller(caller)}
		if o.InSet() {
			return c.checkSet(o, why, yield) == Removed
		}
		if result := c.check(o, why); result != Pending || c.stagerOf(o) != nil {
			return result == Removed
		}
		yield()
	}
	return false
}

// Idle reports whether there is nothing that a reclaim might remove.
func (c *Collector) Idle() bool {
	for range c.machine.Undecided() {
		return false
	}
	_, orphans := c.machine.Spare()
	return orphans == 0
}

// Occupied reports whether anything is held or in use, and so may come to be an orphan.
func (c *Collector) Occupied() bool {
	for o := range c.machine.Undecided() {
		if o.State() == gc.Unchecked || o.WasInUse() {
			return true
		}
	}
	return c.holds.Free() < MaxHolds
}

// ReclaimAll removes all that is only waiting out its grace.
func (c *Collector) ReclaimAll() {
	for _, o := range slices.Collect(oneOfEachSet(c.machine.Orphans())) {
		c.Reclaim(o.Value, proc.Thread{})
	}
}

// turn is how long a request works on the collector's behalf before it lets others in.
const turn = time.Millisecond

// CheckDue checks the objects that have just lost their holders or been closed,
// so that Spare and Candidates count them.
func (c *Collector) CheckDue(r holders.Request) {
	start := state.Now()
	for since := start; !c.paused; {
		due := c.machine.NextUnchecked(start)
		if due == nil {
			return
		}
		c.check(due.Value, occasion{})
		if state.Now()-since > turn {
			r.Aside(c.state.LetOthersIn)
			since = state.Now()
		}
	}
}

// Spare returns the space and the number of objects that a reclaim could free.
func (c *Collector) Spare() (bytes int64, count int) { return c.machine.Spare() }

// maxRechecked bounds the busy files that one reclaim asks the kernel about again.
const maxRechecked = 1024

// Candidates returns files that a reclaim might remove. First come the orphans
// that go a long way toward freeing so many bytes, then small ones as needed,
// then count more if inodes are short, and last some that were busy.
func (c *Collector) Candidates(bytes, count int64, inodesShort bool) (files []*Object) {
	worthwhile := max(bytes/64, 1)
	for _, sizes := range [][2]int64{{worthwhile, 1 << 62}, {1, worthwhile}} {
		for o := range oneOfEachSet(c.machine.Orphans()) {
			if bytes <= 0 {
				break
			}
			if o.Bytes() >= sizes[0] && o.Bytes() < sizes[1] {
				files = append(files, o.Value)
				bytes -= o.Bytes()
			}
		}
	}
	for o := range oneOfEachSet(c.machine.Orphans()) {
		if count <= 0 || !inodesShort {
			break
		}
		if o.Value.Source == Files {
			files = append(files, o.Value)
			count--
		}
	}
	limit := len(files) + maxRechecked
	for o := range oneOfEachSet(c.machine.Undecided()) {
		if len(files) == limit {
			break
		}
		if o.Value.Source == Files {
			files = append(files, o.Value)
		}
	}
	return files
}

// OrphansOf returns a source's objects that are only waiting out their grace.
func (c *Collector) OrphansOf(source SourceID) (orphans []*Object) {
	for o := range oneOfEachSet(c.machine.Orphans()) {
		if o.Value.Source == source {
			orphans = append(orphans, o.Value)
		}
	}
	return orphans
}

// oneOfEachSet leaves out the objects that would go together with an earlier one.
func oneOfEachSet(all iter.Seq[*tracked]) iter.Seq[*tracked] {
	return func(yield func(*tracked) bool) {
		seen := map[*tracked]bool{}
		for o := range all {
			if o.InSet() && seen[o.Fellow()] {
				continue
			}
			if o.InSet() {
				seen[o.Fellow()] = true
			}
			if !yield(o) {
				return
			}
		}
	}
}
