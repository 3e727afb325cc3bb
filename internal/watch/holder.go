package watch

import (
	"slices"
	"time"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
)

// batch is the events of one read. Each process is looked up once for all of them.
type batch struct {
	engine     *Engine
	since      time.Duration // they all happened after this
	processes  map[int]holders.Sighting
	mapped     filesByProcess
	redirected filesByProcess
}

func newBatch(e *Engine, since time.Duration) batch {
	return batch{e, since, map[int]holders.Sighting{}, filesByProcess{}, filesByProcess{}}
}

func (b batch) process(pid int) holders.Sighting {
	seen, ok := b.processes[pid]
	diedSince := seen.Holder != nil && !seen.Holder.Alive() && seen.Company == nil
	if !ok || diedSince {
		seen = b.engine.config.Holders.Lookup(holders.Inline{}, pid)
		b.processes[pid] = seen
	}
	return seen
}

// hold makes a holder of a process that has used a file. An event does not say
// whether that was for writing, so every one counts as a maker.
func (b batch) hold(s *site, n *files.Node, pid int) {
	if !n.Collectable() {
		return
	}
	c, seen := b.engine.config.Collector, b.process(pid)
	if seen.Holder.Alive() && c.Holds(&n.Object, seen.Holder) {
		c.Hold(&n.Object, seen.Holder, gc.Maker)
		return
	}
	seen.Company = slices.Concat(seen.Company, b.shellsOf(s, n, pid, seen.Holder))
	c.HoldSighted(&n.Object, seen, gc.Maker)
}

// shellsOf returns the family that a process may have had when it opened a file. A
// shell opens a redirect between its fork and its exec, and the news comes after both.
func (b batch) shellsOf(s *site, n *files.Node, pid int, h *holders.Holder) []*holders.Holder {
	table := b.engine.config.Holders
	family := table.FormerFamily(holders.Inline{}, pid, b.since)
	if !h.Alive() {
		return family
	}
	if table.MayHaveLostFamily(h) || b.redirected.has(pid, proc.RedirectedFiles, s, n) { // which also tell without a feed
		if starter, _ := table.Heir(h); starter != nil {
			return append(family, starter)
		}
	} else if len(family) > 0 && b.mapped.has(pid, proc.MappedFiles, s, n) {
		return nil
	}
	return family
}
