package holders

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// A scan of the SysV segments, or a notification, names a process that is not
// blocked in any request, and may be dead by now.

// Sighting is such a process, as far as it could be made out.
type Sighting struct {
	PID int // 0 if it is not known
	// Holder may be dead. It is nil if the process cannot be identified.
	Holder *Holder
	// Company is that which Holder has had, and no longer tells of.
	Company []*Holder
	// Vanished says that the process is dead, and nothing is known of it.
	Vanished bool
	// Unsure says that Holder is dead, and there is no feed to tell whether another
	// process has had its pid since.
	Unsure bool
}

// Lookup is Identify and Trace for a process that is not blocked in a request.
func (t *Table) Lookup(r Request, pid int) Sighting {
	seen := t.lookup(r, pid)
	seen.PID = pid
	return seen
}

func (t *Table) lookup(r Request, pid int) Sighting {
	if pid == 0 { // outside the daemon's pid namespace
		return Sighting{}
	}
	t.Reap()
	if h := t.byPID[pid]; h.Resolved() && h.origin != untraced && t.Mode != "cgroup" {
		t.noticeExec(r, h)
		if h.Alive() {
			return Sighting{Holder: h}
		}
	}
	h, err := t.find(r, pid)
	if proc.Vanished(err) {
		t.Reap()
		return t.recall(r, pid)
	}
	t.Trace(r, h)
	if h != nil && !h.Alive() {
		return t.recall(r, pid)
	}
	return Sighting{Holder: h}
}

// noticeExec ends the family of a process that has exec'd since it was last seen.
func (t *Table) noticeExec(r Request, h *Holder) {
	if !h.life.stat.Forked {
		return
	}
	var stat proc.Stat
	err := proc.ErrStuck
	r.Aside(func() {
		stat, err = proc.Promptly(h.PID, func() (proc.Stat, error) { return proc.ReadStat(h.PID) }, nil)
	})
	if err == nil && h.Alive() && stat.Start == h.start() && !stat.Forked {
		h.update(stat)
	}
}

func (t *Table) find(r Request, pid int) (*Holder, error) {
	var p proc.Process
	var family []proc.Process
	var familyErr error
	var unit foundUnit
	var mayHaveExeced bool
	needsUnit := t.Mode == "cgroup"
	err := proc.ErrStuck
	r.Aside(func() {
		p, err = proc.Open(pid)
		if err == nil && needsUnit {
			unit, err = findUnit(p)
		}
		if err == nil {
			family, familyErr = proc.Family(pid, p.Stat)
		}
		if err == nil && p.Forked { // an exec just now would have cut the family short
			now, err := proc.Promptly(pid, func() (proc.Stat, error) { return proc.ReadStat(pid) }, nil)
			mayHaveExeced = err != nil || !now.Forked
		}
	})
	if err != nil {
		return nil, err
	}
	h := t.adopt(p, p.UID)
	t.adoptFamily(h, family, familyErr == nil)
	if h == nil {
		return nil, unix.EMFILE
	}
	if mayHaveExeced {
		h.execedBy = cmp.Or(h.execedBy, state.Now())
	}
	knowsBetter := unit.isGuess && h.Alive() && h.life.cgroup != nil
	if t.Mode == "cgroup" && !knowsBetter && !t.joinCgroup(h, unit.name) {
		h.life.resolved = false
	}
	t.restoreFamily(r, h)
	return h, nil
}

// Background returns a Request for work that no client waits for.
func Background(s *state.State) Request { return background{s} }

type background struct{ state *state.State }

func (background) Thread() proc.Thread { return proc.Thread{} }

func (b background) Aside(fn func()) bool {
	b.state.Unlock()
	defer b.state.Lock()
	fn()
	return true
}

// Inline is a Request that keeps the lock, for a daemon that no program waits for.
type Inline proc.Thread

// Thread implements Request.
func (i Inline) Thread() proc.Thread { return proc.Thread(i) }

// Aside implements Request.
func (Inline) Aside(fn func()) bool {
	fn()
	return true
}

// recallTime is how long a dead process is remembered, for news of it that comes late.
const recallTime = 10 * time.Second

// Recent is a map by pid that forgets each entry between one and two recallTimes
// after it was set, provided that anything is set.
type Recent[V any] struct {
	newer, older map[int]V
	turned       time.Duration
}

// Set enters a value.
func (r *Recent[V]) Set(pid int, v V) {
	if now := state.Now(); r.newer == nil || now-r.turned > recallTime {
		r.newer, r.older, r.turned = map[int]V{}, r.newer, now
	}
	r.newer[pid] = v
}

// Get returns the value of a pid, if it is still there.
func (r *Recent[V]) Get(pid int) (V, bool) {
	if v, ok := r.newer[pid]; ok {
		return v, true
	}
	v, ok := r.older[pid]
	return v, ok
}

func (r *Recent[V]) forget(pid int) {
	delete(r.newer, pid)
	delete(r.older, pid)
}

// noteDeparture remembers a process that is about to be taken out of the table.
func (t *Table) noteDeparture(h *Holder) {
	if t.recalls && (h.Resolved() || t.hasNoCompany(h)) && h.origin != untraced && !h.life.superseded {
		t.departed.Set(h.PID, Sighting{Holder: h, Company: slices.Collect(h.Company()), Unsure: t.connector == nil})
	}
}

func (t *Table) hasNoCompany(h *Holder) bool {
	return h.life.stat.Start != 0 && !h.life.stat.Forked && t.Mode != "cgroup"
}

// recall returns what is known of a process that is dead.
func (t *Table) recall(r Request, pid int) Sighting {
	// It may have been known only as another's starter, and then the feed tells more.
	if h := t.dying[pid].holder; h != nil && (h.Resolved() || t.feed.find(pid) == nil) {
		h.life.resolved = h.life.resolved || t.hasNoCompany(h)
		return Sighting{Holder: h}
	}
	if known, ok := t.departed.Get(pid); ok {
		return known
	}
	if entry := t.feed.find(pid); entry != nil {
		t.awaitEnding(entry)
		return t.fromFeed(r, entry, 0)
	}
	return Sighting{Vanished: true}
}
