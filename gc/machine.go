// Package gc is the rule by which shmgc removes shared memory, as a pure state
// machine: events in, verdicts out. It reads no clock, takes no lock and makes
// no system call, and it does not know whether an object is a file or a segment.
//
// An object is removed when
//
//  1. every holder is dead,
//  2. the kernel confirms that nobody has it open or mapped,
//  3. both have been true for the grace, and
//  4. it is not kept (see Policy.Keeps).
//
// When the maker of a plain file exits, its hold passes to the process that
// started it: kind.go says which files are plain, and end.go how holds pass.
//
// A directory or a socket goes in the same way, but only if its maker was killed.
//
// The caller reports who holds what (Hold) and who died (Ended). It asks Next
// which object to look at, asks the kernel about that object, and hands the
// answer to Judge, the only place that ever says Remove.
//
//	         last holder dies            unused             grace over, still unused
//	Held ----------------------> Unchecked ------> Orphan ---------------------------> Remove
//	 ^                              |   ^            |
//	 |                       in use v   | back-off   | in use after all
//	 +--- Hold, from any state      Busy <-----------+
package gc

import (
	"iter"
	"maps"
	"math"
	"time"
)

// Time is a reading of any monotonic clock.
type Time = time.Duration

// State says where an object stands.
type State uint8

// The states of an Object.
const (
	Untracked State = iota // not added yet, or dropped
	Held                   // a holder lives
	Unchecked              // no holder lives; the kernel has not been asked yet
	Busy                   // no holder lives, but the kernel did not confirm it unused
	Orphan                 // only waiting out its grace
	Kept                   // no holder lives, and it is exempt
)

// Object is a file or a segment. T is the caller's name for it, and H for a
// holder. It must not be copied once added.
type Object[T, H any] struct {
	Value T
	Last  H // the holder that died last
	Heir  H // the holder to which a hold passed last
	Flags Flags

	state   State
	tries   uint8           // checks that found it busy, for the back-off
	index   int32           // in queue
	queue   *queue[T, H]    // nil when no check can change anything
	holders []*Holder[T, H] // living; not empty exactly in state Held
	at      Time            // Orphan: unused since; Kept: unheld since; otherwise: due for a check
	serial  uint64          // counts the Adds
	bytes   int64           // counted in Machine.spare while among the orphans
}

// State returns where o stands.
func (o *Object[T, H]) State() State { return o.state }

// Bytes returns the space that removing an orphan would free, as of its last check.
func (o *Object[T, H]) Bytes() int64 { return o.bytes }

// Holders returns the living holders. The slice is valid until the next event.
func (o *Object[T, H]) Holders() []*Holder[T, H] { return o.holders }

// Holder is anything that can hold objects and die: a process or a cgroup.
type Holder[T, H any] struct {
	Value H
	Group bool // it is a cgroup
	// INVARIANT: each object is Held, and has this holder at that index of its holders.
	objects map[*Object[T, H]]hold
}

type hold struct {
	index int32
	role  Role
}

// Role returns why h holds o.
func (h *Holder[T, H]) Role(o *Object[T, H]) Role { return h.objects[o].role }

// Holds reports whether h holds o.
func (h *Holder[T, H]) Holds(o *Object[T, H]) bool {
	_, ok := h.objects[o]
	return ok
}

// Objects yields what h holds. No event may happen meanwhile.
func (h *Holder[T, H]) Objects() iter.Seq[*Object[T, H]] { return maps.Keys(h.objects) }

// Len returns how many objects h holds.
func (h *Holder[T, H]) Len() int { return len(h.objects) }

// Machine applies the rule. Its zero value removes orphans at once.
type Machine[T, H any] struct {
	policy Policy
	// INVARIANT: each queue is a heap of objects without holders, which point back to it.
	checks  queue[T, H] // Unchecked
	busy    queue[T, H]
	orphans queue[T, H]
	parked  queue[T, H] // kept, or spared by a dry run, until the policy or a name changes
	// INVARIANT: spare is the sum of the orphans' bytes.
	spare int64
	added uint64
}

// SetPolicy replaces the policy, and has all that it spared looked at again.
func (m *Machine[T, H]) SetPolicy(p Policy, now Time) {
	m.policy = p
	m.Reconsider(now)
}

// Policy returns the policy in force.
func (m *Machine[T, H]) Policy() *Policy { return &m.policy }

// Add starts to track o. Unless a Hold follows, it is due for a check.
func (m *Machine[T, H]) Add(o *Object[T, H], now Time) {
	m.added++
	o.serial = m.added
	m.unheld(o, now)
}

// Hold makes h a holder of o until h dies, and reports whether that is news.
func (m *Machine[T, H]) Hold(o *Object[T, H], h *Holder[T, H]) bool { return m.HoldAs(o, h, Opener) }

// HoldAs is Hold with a role. An Opener can become a Maker or an Heir, and those stay what they are.
func (m *Machine[T, H]) HoldAs(o *Object[T, H], h *Holder[T, H], role Role) bool {
	old, holds := h.objects[o]
	if o.state == Untracked || holds && (old.role != Opener || role == Opener) {
		return false
	}
	if holds {
		h.objects[o] = hold{old.index, role}
		return true
	}
	if h.objects == nil {
		h.objects = map[*Object[T, H]]hold{}
	}
	h.objects[o] = hold{int32(len(o.holders)), role}
	o.holders = append(o.holders, h)
	o.Flags &^= Reported
	if !h.Group {
		o.Flags &^= Crashed
	}
	m.move(o, Held, nil, 0)
	return true
}

// Died ends all of h's holds, and passes none on.
func (m *Machine[T, H]) Died(h *Holder[T, H], now Time) {
	for o, ended := range h.objects {
		m.unlist(o, h, ended.index, now)
	}
	h.objects = nil
}

// Release ends one hold of a holder that lives on, and does not pass it on.
func (m *Machine[T, H]) Release(o *Object[T, H], h *Holder[T, H], now Time) {
	if ended, holds := h.objects[o]; holds {
		m.unlist(o, h, ended.index, now)
		delete(h.objects, o)
	}
}

// unlist takes h, which is at index, out of the holders of o.
func (m *Machine[T, H]) unlist(o *Object[T, H], h *Holder[T, H], index int32, now Time) {
	last := len(o.holders) - 1
	if moved := o.holders[last]; moved != h {
		moved.objects[o] = hold{index, moved.objects[o].role}
		o.holders[index] = moved
	}
	o.holders[last] = nil
	o.holders = o.holders[:last]
	if last == 0 {
		o.holders, o.Last = nil, h.Value
		m.unheld(o, now)
	}
}

// Drop ends the tracking of o, because it is gone.
func (m *Machine[T, H]) Drop(o *Object[T, H]) {
	for _, h := range o.holders {
		delete(h.objects, o)
	}
	o.holders = nil
	m.move(o, Untracked, nil, 0)
}

// Changed says that o was closed, renamed or had its flags changed. If no
// holder lives it is checked again, and its grace starts anew.
func (m *Machine[T, H]) Changed(o *Object[T, H], now Time) {
	if o.state != Held && o.state != Untracked {
		m.unheld(o, now)
	}
}

// Emptied says that the last name in a directory was collected. The time that it
// was kept for being Occupied counts toward its grace.
func (m *Machine[T, H]) Emptied(o *Object[T, H]) {
	if o.state == Kept && o.queue == &m.parked {
		m.move(o, Orphan, &m.orphans, o.at)
	}
}

// Reconsider is Changed for every object that was spared.
func (m *Machine[T, H]) Reconsider(now Time) {
	for len(m.parked) > 0 {
		m.unheld(m.parked.last(), now)
	}
}

func (m *Machine[T, H]) unheld(o *Object[T, H], now Time) {
	o.tries = 0
	if o.Flags&forGood != 0 || o.Flags&(Dataless|MakerExited) == Dataless|MakerExited {
		m.move(o, Kept, nil, 0)
	} else {
		m.move(o, Unchecked, &m.checks, now)
	}
}

// Deadline returns when Next will next have an object, if ever.
func (m *Machine[T, H]) Deadline() (at Time, ok bool) {
	o, at := m.first()
	return at, o != nil
}

// Next returns an object that is due for Judge or Drop, or nil.
func (m *Machine[T, H]) Next(now Time) *Object[T, H] {
	if o, at := m.first(); at <= now {
		return o
	}
	return nil
}

// NextUnchecked returns an object that has been Unchecked since then, or nil.
func (m *Machine[T, H]) NextUnchecked(since Time) *Object[T, H] {
	if len(m.checks) > 0 && m.checks[0].at <= since {
		return m.checks[0].object
	}
	return nil
}

// Postpone lets the other objects go first, since o takes many checks to look at.
func (m *Machine[T, H]) Postpone(o *Object[T, H], now Time) {
	if o.state == Unchecked || o.state == Busy {
		m.move(o, Busy, &m.busy, now)
	}
}

// RecheckBusy is Changed for every Busy object.
func (m *Machine[T, H]) RecheckBusy(now Time) {
	for len(m.busy) > 0 {
		m.unheld(m.busy.last(), now)
	}
}

func (m *Machine[T, H]) first() (o *Object[T, H], at Time) {
	at = math.MaxInt64
	if len(m.checks) > 0 {
		o, at = m.checks[0].object, m.checks[0].at
	}
	if len(m.busy) > 0 && m.busy[0].at < at {
		o, at = m.busy[0].object, m.busy[0].at
	}
	if len(m.orphans) > 0 && m.policy.Grace < at-m.orphans[0].at {
		o, at = m.orphans[0].object, m.orphans[0].at+m.policy.Grace
	}
	return o, at
}

// Verdict is what to do with an object.
type Verdict uint8

// The verdicts of Judge.
const (
	Leave  Verdict = iota
	Remove         // remove it, then call Drop; if that fails, Judge it as Unconfirmed
	Report         // a dry run: say, once, that it would have been removed
)

// Judge decides on o, given what is true of it now. With inTheWay, somebody
// wants its name or its space, and the grace is waived.
func (m *Machine[T, H]) Judge(o *Object[T, H], f Facts, now Time, inTheWay bool) Verdict {
	switch {
	case o.state == Held || o.state == Untracked:
		return Leave
	case m.policy.Keeps(o.Flags, f) != "":
		m.move(o, Kept, &m.parked, min(o.at, now))
		return Leave
	case f.Use != Unused:
		m.move(o, Busy, &m.busy, now+m.backOff(o, f.Use))
		return Leave
	}
	since := now
	if o.state == Orphan && o.queue == &m.orphans {
		since = o.at
	}
	due := inTheWay || now-since >= m.policy.Grace
	if m.policy.DryRun && (due || o.Flags&Reported != 0) {
		m.move(o, Orphan, &m.parked, 0)
		if o.Flags&Reported != 0 {
			return Leave
		}
		o.Flags |= Reported
		return Report
	}
	m.move(o, Orphan, &m.orphans, since)
	o.bytes = f.Bytes
	m.spare += f.Bytes
	if due {
		return Remove
	}
	return Leave
}

// announcedPauses are for a use whose end is announced. The announcement comes
// just before the kernel lets go, so the first check may be too early.
var announcedPauses = [...]Time{4 * time.Millisecond, 500 * time.Millisecond}

// backOff spaces the checks of a busy object: from 4 ms to a second, and further
// when so many are busy that checking them each second would be a load. Where the
// end of its use is announced, later checks are only for an announcement that is lost.
func (m *Machine[T, H]) backOff(o *Object[T, H], use Use) Time {
	o.tries = min(o.tries+1, 20)
	switch {
	case use != Announced:
		return min(2*time.Millisecond<<o.tries, max(time.Second, Time(len(m.busy))*200*time.Microsecond))
	case int(o.tries) <= len(announcedPauses):
		return announcedPauses[o.tries-1]
	}
	return max(time.Second, Time(len(m.busy))*10*time.Millisecond)
}

// Undecided yields the objects that a check now might show to be orphans.
func (m *Machine[T, H]) Undecided() iter.Seq[*Object[T, H]] {
	return func(yield func(*Object[T, H]) bool) {
		for _, q := range [...]queue[T, H]{m.checks, m.busy} {
			for _, e := range q {
				if !yield(e.object) {
					return
				}
			}
		}
	}
}

// Orphans yields the objects that are only waiting out their grace.
func (m *Machine[T, H]) Orphans() iter.Seq[*Object[T, H]] { return m.orphans.all }

// Spare returns the sum of Facts.Bytes over the orphans, and their number:
// what a reclaim could free.
func (m *Machine[T, H]) Spare() (bytes int64, count int) {
	if m.policy.DryRun {
		return 0, 0
	}
	return m.spare, len(m.orphans)
}

func (m *Machine[T, H]) move(o *Object[T, H], s State, q *queue[T, H], at Time) {
	changesPlace := q != o.queue || at != o.at
	if changesPlace && o.queue != nil {
		o.queue.remove(o)
	}
	m.spare -= o.bytes
	o.state, o.queue, o.at, o.bytes = s, q, at, 0
	if changesPlace && q != nil {
		q.push(o)
	}
}
