package collector

import (
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// Reclaim removes o for a caller's sake if it is only waiting out its grace.
func (c *Collector) Reclaim(o *Object, caller proc.Thread) (removed bool) {
	return o.Unheld() && c.check(o, inTheWay, c.holders.Caller(caller))
}

// Idle reports whether there is nothing that a reclaim might remove.
func (c *Collector) Idle() bool {
	for range c.machine.Undecided() {
		return false
	}
	_, orphans := c.machine.Spare()
	return orphans == 0
}

// CheckDue checks what is due by now, so that Spare and Candidates count the
// objects that have just lost their holders.
func (c *Collector) CheckDue(r holders.Request) {
	now := state.Now()
	for checked := 1; ; checked++ {
		due := c.machine.Next(now)
		if due == nil || c.paused {
			return
		}
		c.check(due.Value, routine, nil)
		if checked%64 == 0 {
			r.Aside(func() {}) // lets other requests in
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
		for o := range c.machine.Orphans() {
			if bytes <= 0 {
				break
			}
			if o.Bytes() >= sizes[0] && o.Bytes() < sizes[1] {
				files = append(files, o.Value)
				bytes -= o.Bytes()
			}
		}
	}
	for o := range c.machine.Orphans() {
		if count <= 0 || !inodesShort {
			break
		}
		if o.Value.Source == Files {
			files = append(files, o.Value)
			count--
		}
	}
	limit := len(files) + maxRechecked
	for o := range c.machine.Undecided() {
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
	for o := range c.machine.Orphans() {
		if o.Value.Source == source {
			orphans = append(orphans, o.Value)
		}
	}
	return orphans
}
