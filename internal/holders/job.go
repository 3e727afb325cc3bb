package holders

import (
	"slices"

	"shmgc/internal/linux/proc"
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
	pid := caller.PID
	r.Aside(func() { belongs = isDescendant(pid, pids) || isTrackerOf(pid, pids) })
	return caller, belongs
}

// isDescendant also knows an orphan by the leader of its session.
func isDescendant(pid int, of []int) bool {
	stat, _ := proc.StatPromptly(pid)
	return slices.ContainsFunc(append(proc.Ancestors(pid), stat.Session), func(ancestor int) bool { return slices.Contains(of, ancestor) })
}

// maxTracked bounds the holders that a tracker is compared with.
const maxTracked = 64

// isTrackerOf reports whether pid is a resource tracker that was started in the
// session of one of these processes, or by one of its ancestors.
func isTrackerOf(pid int, of []int) bool {
	if !proc.IsResourceTracker(pid) {
		return false
	}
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
