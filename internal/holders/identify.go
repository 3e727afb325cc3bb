package holders

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// Request is a client's call that is being served. A function that takes one
// may step aside, so whatever its caller learnt before may be stale after.
type Request interface {
	// Thread returns the caller, who is blocked until the request is answered.
	Thread() proc.Thread
	// Aside runs fn without the lock, or refuses and returns false.
	Aside(fn func()) bool
}

// Caller returns the process of a thread that is blocked in a request, or nil
// if it cannot be identified. Its Company may be out of date.
func (t *Table) Caller(thread proc.Thread) *Holder {
	h, _ := t.caller(thread)
	return h
}

// Unchanged is Caller for a process whose Company cannot have grown since it was
// last identified, and otherwise nil. A process can move to another cgroup at any time.
func (t *Table) Unchanged(thread proc.Thread) *Holder {
	if h := t.known(thread); h.Resolved() && t.Mode != "cgroup" {
		return h
	}
	return nil
}

func (t *Table) known(thread proc.Thread) *Holder {
	// After this, a known pid is still the process it was: a death is queued
	// before the pid can be used again.
	t.Reap()
	if h := t.byPID[thread.ID]; h != nil {
		return h
	}
	return t.threads.get(thread.ID)
}

func (t *Table) caller(thread proc.Thread) (h *Holder, isNew bool) {
	if thread.ID == 0 { // outside the daemon's pid namespace
		return nil, false
	}
	if known := t.known(thread); known != nil {
		return known, false
	}
	p, err := proc.Caller(thread)
	if err != nil {
		return nil, false
	}
	h = t.adopt(p, thread.UID)
	if h != nil && p.PID != thread.ID {
		t.threads.set(thread.ID, h)
	}
	return h, true
}

// Identify is Caller, with the Company brought up to date.
func (t *Table) Identify(r Request) *Holder {
	h, isNew := t.caller(r.Thread())
	if h == nil {
		return nil
	}
	if t.Mode == "opener" {
		h.life.resolved = true
		return h
	}
	// Nothing announces an exec or a move to another cgroup. A shell's child
	// that has exec'd must not make the shell a holder, so look again.
	if h.life.stat.Forked && !isNew {
		if stat, err := proc.ReadStat(h.PID); err == nil && !stat.Forked {
			h.update(stat)
		}
	}
	if !h.life.resolved {
		t.findFamily(r, h)
	}
	if t.Mode == "cgroup" && h.Alive() {
		groups, err := proc.ReadCgroups(r.Thread().ID)
		if err != nil || !t.joinCgroup(h, groups.Unit()) {
			h.life.resolved = false
		}
	}
	return h
}

func (t *Table) findFamily(r Request, h *Holder) {
	var family []proc.Process
	var err error
	pid, stat := h.PID, h.life.stat
	if stat.Forked && !r.Aside(func() { family, err = proc.Family(pid, stat) }) {
		return
	}
	t.adoptFamily(h, family, err == nil)
}

// adoptFamily takes over the pidfds of h's family, which may be incomplete.
func (t *Table) adoptFamily(h *Holder, family []proc.Process, complete bool) {
	if !h.Alive() || t.Mode == "opener" {
		for _, p := range family {
			unix.Close(p.FD)
		}
		family, complete = nil, true
	}
	var forkers []*Holder
	for _, p := range family {
		if forker := t.adopt(p, h.UID); forker != nil {
			forkers = append(forkers, forker)
		} else {
			complete = false
		}
	}
	if h.Alive() {
		h.life.family, h.life.resolved = forkers, complete
	}
}

// Refresh takes in the deaths that the kernel has queued, so that whatever is
// decided next holds from the moment a holder was reaped. It steps aside, and says
// so, while holders are looked up after a handover or an exit status is on its way.
func (t *Table) Refresh(r Request) (steppedAside bool) {
	if done := t.recovering; done != nil {
		steppedAside = r.Aside(func() { <-done })
	}
	t.Reap()
	t.reapV1()
	if len(t.dying) == 0 {
		return steppedAside
	}
	awaited := slices.Collect(maps.Values(t.dying))
	return r.Aside(func() {
		for _, d := range awaited {
			<-d.buried
		}
	}) || steppedAside
}
