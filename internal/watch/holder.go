package watch

import (
	"time"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/holders"
)

// batch is some events that were read before it began. Each process is looked up once for all of them.
type batch struct {
	engine    *Engine
	since     time.Duration // they all happened after this
	processes map[int]holders.Sighting
}

// process looks a process up. That takes in deaths, so no list of holders outlasts it.
func (b batch) process(pid int) holders.Sighting {
	seen, ok := b.processes[pid]
	diedSince := seen.Holder != nil && !seen.Holder.Alive() && seen.Company == nil
	if !ok || diedSince {
		seen = b.engine.config.Holders.Lookup(holders.Inline{}, pid)
		b.processes[pid] = seen
	}
	return seen
}

// tell reports what a process has done to a file. An event does not say with what access.
func (b batch) tell(s *site, n *files.Node, act gc.Act, pid int) {
	if b.tellReported(s, n, act, pid) {
		return
	}
	table, seen := b.engine.config.Holders, b.process(pid)
	act.MaybeBeforeExec = table.MayHaveExecedSince(seen.Holder, b.since)
	table.WidenFamily(seen.Holder)
	s.table.Tell(n, act, seen)
	if pid == 0 && act.Deed != gc.Needed {
		s.doubtSetsFor(n)
	}
	if act.Deed == gc.Made && !seen.Unsure {
		s.lookOutFor(n, seen.Holder)
	}
}
