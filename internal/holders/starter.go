package holders

import (
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
)

// A process's starter is its nearest ancestor in its session: see proc.Starter.
// The kernel forgets that when either of them dies, so it is looked up and
// watched while the process is blocked in a request.

// origin says what is known of a process's starter.
type origin uint8

const (
	untraced origin = iota
	traced          // Holder.starter is it, or is nil because there is none
	hidden          // there may be one, but it cannot be seen or watched
)

// maxStarters bounds a walk from starter to starter.
const maxStarters = 4096

// Trace looks up h's starter, that one's, and so on, as far as they are not known yet.
func (t *Table) Trace(r Request, h *Holder) {
	if t.Mode == "opener" {
		return
	}
	isNew := h != nil && h.origin == untraced // and so worth another try at a hidden one
	for child, steps := h, 0; child != nil && steps < maxStarters; child, steps = child.starter, steps+1 {
		if child.watched() && (child.origin == untraced || child.origin == hidden && isNew) {
			t.findStarter(r, child)
		}
	}
	for child, steps := h, 0; child != nil && steps < maxStarters; child, steps = child.starter, steps+1 {
		t.saveStarter(child)
	}
}

func (t *Table) findStarter(r Request, child *Holder) {
	stat := child.life.stat
	if parent := t.byPID[stat.Parent]; parent != nil && parent.life.stat.Session == stat.Session && parent.start() <= stat.Start {
		child.setStarter(t.ifInJob(parent), traced)
		return
	}
	var p proc.Process
	err := proc.ErrStuck
	r.Aside(func() { p, err = proc.Starter(child.PID, stat) })
	var starter *Holder
	if err == nil {
		starter = t.adopt(p, child.UID)
	}
	if starter != nil || proc.Vanished(err) {
		child.setStarter(t.ifInJob(starter), traced)
	} else {
		child.setStarter(nil, hidden)
	}
}

// StopHeirsBefore has no hold pass to a process that is older than this one, and so outside a job.
func (t *Table) StopHeirsBefore(pid int) {
	if stat, err := proc.ReadStat(pid); err == nil {
		t.oldestHeir = processKey(proc.Process{PID: pid, Stat: stat})
	}
}

func (t *Table) ifInJob(h *Holder) *Holder {
	if h == nil || h.key < t.oldestHeir {
		return nil
	}
	return h
}

func (h *Holder) setStarter(starter *Holder, o origin) {
	if h.Alive() && (h.starter != starter || h.origin != o) {
		h.life.starterSavedIn = 0
	}
	h.starter, h.origin = starter, o
}

// Heir returns the nearest living process among those that started h, or nil.
// Unless it is known, there may be one that the table does not have.
func (t *Table) Heir(h *Holder) (heir *Holder, known bool) {
	if t.Mode == "opener" {
		return nil, true
	}
	for steps := 0; h.origin == traced && steps < maxStarters; steps++ {
		h = h.starter
		if h == nil || h.Alive() {
			return h, true
		}
	}
	return nil, false
}

// skipDeadStarters lets go of the dead among those that started h.
func (t *Table) skipDeadStarters(h *Holder) {
	heir, known := t.Heir(h)
	if known {
		h.starter = heir
	} else if h.origin == traced {
		h.starter, h.origin = nil, hidden
	}
}

func (t *Table) saveStarter(h *Holder) {
	j := t.State.Journal
	if !h.Alive() || h.origin == untraced || h.life.starterSavedIn == j.Epoch() {
		return
	}
	h.life.starterSavedIn = j.Epoch()
	heir, known := t.Heir(h)
	j.Append(&journal.Starter{Holder: t.Ref(h), Starter: t.Ref(heir), Hidden: !known})
}

func (t *Table) restoreStarter(r *journal.Starter) error {
	h, starter := t.Living(r.Holder), t.Living(r.Starter)
	if h == nil || starter == nil && r.Starter != 0 {
		return journal.ErrInconsistent
	}
	h.starter, h.origin = starter, traced
	if r.Hidden {
		h.origin = hidden
	}
	h.life.starterSavedIn = t.State.Journal.Epoch()
	return nil
}

// TraceOnResume has a restored holder traced once it is watched again.
func (t *Table) TraceOnResume(h *Holder) { h.life.traceOnResume = true }
