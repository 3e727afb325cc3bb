package holders

import (
	"slices"
	"time"

	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// BelongsTo reports whether the caller is one of some holders, or a part of the
// job of one: a process in that cgroup, a descendant, or its resource tracker.
// Whoever a holder was forked from is a holder anyway. It may step aside.
func (t *Table) BelongsTo(r Request, some []*Holder) (caller *Holder, belongs bool) {
	caller = t.Caller(r.Thread())
	if caller == nil || slices.Contains(some, caller) {
		return caller, caller != nil
	}
	if t.Mode == "cgroup" {
		t.Identify(r)
	}
	for other := range caller.Company() {
		if slices.Contains(some, other) {
			return caller, true
		}
	}
	var pids []int
	for _, h := range some {
		if h.Alive() && !h.IsCgroup() {
			pids = append(pids, h.PID)
		}
	}
	own := t.descentOf(r, caller)
	belongs = slices.ContainsFunc(pids, func(pid int) bool { return slices.Contains(own.from, pid) })
	if pid := caller.PID; !belongs && own.isOfTracker(r, pid) {
		r.Aside(func() { belongs = tracksAny(pid, pids) })
	}
	return caller, belongs
}

// descent is where a process comes from, as /proc had it at some time.
type descent struct {
	read time.Duration
	// from are its ancestors, and for the sake of an orphan the leader of its session.
	from      []int
	isTracker *bool // nil until it matters, since reading a command line can block
}

// isOfTracker reports whether pid, whose descent it is, is a resource tracker. It may step aside.
func (d *descent) isOfTracker(r Request, pid int) (isTracker bool) {
	if d.isTracker != nil {
		return *d.isTracker
	}
	if r.Aside(func() { isTracker = proc.IsResourceTracker(pid) }) {
		d.isTracker = &isTracker
	}
	return isTracker
}

// descentLife is how long a descent is used, since a process that unlinks one file often unlinks thousands.
const descentLife = 100 * time.Millisecond

// descentOf may step aside.
func (t *Table) descentOf(r Request, h *Holder) *descent {
	if h.Alive() && h.life.descent != nil && state.Now()-h.life.descent.read < descentLife {
		return h.life.descent
	}
	pid := h.PID
	var d descent
	var err error
	wasRead := r.Aside(func() {
		var stat proc.Stat
		stat, err = proc.StatPromptly(pid)
		d = descent{read: state.Now(), from: append(proc.Ancestors(pid), stat.Session)}
	})
	if wasRead && err == nil && h.Alive() {
		h.life.descent = &d
	}
	return &d
}

// maxTracked bounds the holders that a tracker is compared with.
const maxTracked = 64

// tracksAny reports whether the resource tracker pid was started in the session
// of one of these processes, or by one of its ancestors.
func tracksAny(pid int, of []int) bool {
	tracker, err := proc.StatPromptly(pid)
	return err == nil && slices.ContainsFunc(of[:min(len(of), maxTracked)], func(holder int) bool {
		stat, err := proc.StatPromptly(holder)
		return err == nil && (stat.Session == tracker.Session || tracker.Parent != 1 && slices.Contains(proc.Ancestors(holder), tracker.Parent))
	})
}

// StartedBy reports whether other is among those known to have started h.
func (h *Holder) StartedBy(other *Holder) bool {
	for steps := 0; h != nil && steps < maxStarters; steps++ {
		h = h.starter
		if h == other {
			return true
		}
	}
	return false
}
