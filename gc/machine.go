// Package gc is the rule by which shmgc removes shared memory, as a pure state
// machine: events in, verdicts out. It reads no clock, takes no lock and makes
// no system call, and it does not know whether an object is a file or a segment.
//
// An object is removed when
//
//  1. every holder is dead,
//  2. the kernel confirms that nobody has it open or mapped,
//  3. both have been true for the grace,
//  4. it is not kept (see Policy.Keeps), and
//  5. the same is true of every file in its set.
//
// act.go says what follows from the facts that an engine reports, and kind.go which
// files are plain. end.go says how holds pass on, and set.go what goes together.
//
// The caller reports who holds what (Hold) and who died (Ended). It asks Next
// which object to look at, asks the kernel about that object, and hands the
// answer to Judge. Only that says Remove, and only a Round lets a set go.
//
//	         last holder dies            unused             grace over, still unused
//	Held ----------------------> Unchecked ------> Orphan ---------------------------> Remove
//	 ^                              |   ^            |
//	 |                       in use v   | back-off   | in use after all
//	 +--- Hold, from any state      Busy <-----------+
package gc

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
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
	Last  H      // the holder that died last
	Heir  H      // the holder to which a hold passed last
	Flags Flags  // once added, changed through SetFlags
	Store uint32 // objects of two stores are never in one set
	Used  Time   // when it was last held or in use

	policy   *Policy // its own, or nil
	state    State
	standing standing        // as counted in set
	tries    uint8           // checks that found it busy, for the back-off
	wasInUse bool            // at the last check that the kernel answered
	index    int32           // in queue
	place    int32           // in set
	queue    *queue[T, H]    // nil when no check can change anything
	set      *set[T, H]      // or nil
	holders  []*Holder[T, H] // living; not empty exactly in state Held
	at       Time            // Orphan: unused since; Kept: unheld since; otherwise: due for a check
	serial   uint64          // counts the Adds
	bytes    int64           // of an Orphan, as of its last check
}

// State returns where o stands.
func (o *Object[T, H]) State() State { return o.state }

// WasInUse reports what the kernel said of o when it last answered.
func (o *Object[T, H]) WasInUse() bool { return o.wasInUse }

// Bytes returns the space that removing an orphan would free, with its set, as of the last checks.
func (o *Object[T, H]) Bytes() int64 {
	switch {
	case o.standing == alone:
		return o.bytes
	case o.set.isOrphaned():
		return o.set.bytes
	}
	return 0
}

// Holders returns the living holders. The slice is valid until the next event.
func (o *Object[T, H]) Holders() []*Holder[T, H] { return o.holders }

// Holder is anything that can hold objects and die: a process or a cgroup.
type Holder[T, H any] struct {
	Value H
	Group bool // it is a cgroup
	// INVARIANT: each object is Held, and has this holder at that index of its holders.
	objects map[*Object[T, H]]hold
	ties    []*set[T, H] // one for each store in which it has written a plain file
}

type hold struct {
	index int32
	role  Role
}

// Role returns the main reason why h holds o: Maker, which includes Writer, Heir or Opener.
func (h *Holder[T, H]) Role(o *Object[T, H]) Role {
	if h.Roles(o).Writes() {
		return Maker
	}
	return h.Roles(o) & Heir
}

// Roles returns all the reasons why h holds o.
func (h *Holder[T, H]) Roles(o *Object[T, H]) Role { return h.objects[o].role }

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
	checks   queue[T, H] // Unchecked
	busy     queue[T, H]
	orphans  queue[T, H] // in their grace
	ripe     queue[T, H] // orphans that wait for their set, or are in a Round
	expiring queue[T, H] // kept until Policy.Expire is over
	parked   queue[T, H] // kept, or spared by a dry run, until the policy or a name changes
	// INVARIANT: spare sums the lone objects in orphans, and the sets whose files are all orphans.
	spare sum
	added uint64
}

type sum struct {
	bytes int64
	count int
}

func (s *sum) add(sign int, bytes int64, count int) {
	s.bytes += int64(sign) * bytes
	s.count += sign * count
}

// SetPolicy replaces the policy, and has all that it spared looked at again.
func (m *Machine[T, H]) SetPolicy(p Policy, now Time) {
	m.policy = p
	for _, q := range [...]*queue[T, H]{&m.orphans, &m.ripe, &m.parked, &m.expiring} {
		for _, o := range slices.Backward(slices.Collect(q.all)) {
			m.Govern(o, o.policy, now)
		}
	}
}

// Govern gives o a policy of its own, or with nil the Machine's. That is never changed
// afterwards, only replaced. All members of a set have the same.
func (m *Machine[T, H]) Govern(o *Object[T, H], p *Policy, now Time) {
	o.policy = p
	switch {
	case o.queue == &m.orphans && !o.InSet(): // it is checked before it goes
		m.moveOrphan(o, &m.orphans, o.at, o.bytes)
	case o.queue != nil && o.queue != &m.checks && o.queue != &m.busy:
		m.unheld(o, now)
	}
}

// PolicyOf returns the policy that is in force for o.
func (m *Machine[T, H]) PolicyOf(o *Object[T, H]) *Policy { return cmp.Or(o.policy, &m.policy) }

// Policy returns the policy of the objects that have none of their own.
func (m *Machine[T, H]) Policy() *Policy { return &m.policy }

// Add starts to track o. Unless a Hold follows, it is due for a check.
func (m *Machine[T, H]) Add(o *Object[T, H], now Time) {
	m.added++
	o.serial, o.Used = m.added, max(o.Used, now)
	m.unheld(o, now)
}

// Hold makes h a holder of o until h dies, and reports whether that is news.
func (m *Machine[T, H]) Hold(o *Object[T, H], h *Holder[T, H]) bool { return m.HoldAs(o, h, Opener) }

// HoldAs is Hold with a role, which adds to those that h has. Whoever makes a
// plain file, or opens it for writing, ties it to the others that it has written.
func (m *Machine[T, H]) HoldAs(o *Object[T, H], h *Holder[T, H], role Role) bool {
	old, holds := h.objects[o]
	if holds {
		role = old.role.with(role)
	}
	if o.state == Untracked || holds && role == old.role {
		return false
	}
	if role.Writes() {
		m.Tie(o, h)
	}
	if !h.Group && !role.isOnlyInherited() {
		o.Flags &^= Crashed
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
	m.move(o, Held, nil, 0)
	return true
}

// Died ends all of h's holds, and passes none on.
func (m *Machine[T, H]) Died(h *Holder[T, H], now Time) {
	m.endHolds(h, now, func(*Object[T, H], Role) {})
}

// endHolds ends all of h's holds, and calls before just before each. It goes through
// them only once, since nothing else is served meanwhile.
func (m *Machine[T, H]) endHolds(h *Holder[T, H], now Time, before func(*Object[T, H], Role)) {
	for o, ended := range h.objects {
		before(o, ended.role)
		if len(o.holders) == 1 {
			o.Last = h.Value
			m.checks.reserve(len(h.objects))
		}
		m.unlist(o, h, ended.index, now)
	}
	h.objects = nil
}

// Release ends one hold of a holder that lives on, and does not pass it on.
func (m *Machine[T, H]) Release(o *Object[T, H], h *Holder[T, H], now Time) {
	ended, holds := h.objects[o]
	if !holds {
		return
	}
	wasMistaken := ended.role.isOnlyInherited() && !o.Flags.passesOn()
	if len(o.holders) == 1 && !wasMistaken {
		o.Last = h.Value
	}
	m.unlist(o, h, ended.index, now)
	delete(h.objects, o)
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
		o.holders, o.Used = nil, max(o.Used, now)
		m.unheld(o, now)
	}
}

// Drop ends the tracking of o, because it is gone.
func (m *Machine[T, H]) Drop(o *Object[T, H]) {
	for _, h := range o.holders {
		delete(h.objects, o)
	}
	o.holders = nil
	m.leave(o)
	m.move(o, Untracked, nil, 0)
}

// SetFlags replaces the flags of o. If that makes it a segment, it turns out to
// have been in no set, and to have had no heirs: those are returned.
func (m *Machine[T, H]) SetFlags(o *Object[T, H], flags Flags, now Time) (released []*Holder[T, H]) {
	wasPlain := o.Flags.IsPlain()
	m.reflag(o, flags)
	switch {
	case wasPlain && !flags.IsPlain():
		m.leave(o)
		o.Flags &^= HiddenHeir
		o.Heir = *new(H)
		for _, h := range slices.Clone(o.holders) {
			if h.Roles(o).isOnlyInherited() {
				m.Release(o, h, now)
				released = append(released, h)
			}
		}
	case !wasPlain && flags.IsPlain():
		for _, h := range o.holders {
			if h.Roles(o).Writes() {
				m.Tie(o, h)
			}
		}
	}
	m.Changed(o, now)
	return released
}

// Named notes whether o is scratch, if f has its names.
func (m *Machine[T, H]) Named(o *Object[T, H], f Facts) {
	m.reflag(o, m.PolicyOf(o).WithScratch(o.Flags, f))
}

func (m *Machine[T, H]) reflag(o *Object[T, H], flags Flags) {
	if flags == o.Flags {
		return
	}
	was := o.standing
	m.count(o, -1)
	o.Flags = flags
	m.count(o, +1)
	switch {
	case was == alone && o.standing != alone:
		o.set.changes++
	case was != alone && o.standing == alone:
		if o.queue == &m.ripe { // it has nobody to wait for now
			m.moveOrphan(o, &m.orphans, o.at, o.bytes)
		}
		o.set.changes++
		m.wake(o.set)
	}
}

// Changed says that o was closed, renamed or had its flags changed. If no
// holder lives it is checked again, and its grace starts anew.
func (m *Machine[T, H]) Changed(o *Object[T, H], now Time) {
	if o.state != Held && o.state != Untracked {
		o.Used = max(o.Used, now)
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

// Reconsider has every object that was spared checked again.
func (m *Machine[T, H]) Reconsider(now Time) {
	m.recheck(&m.parked, now)
	m.recheck(&m.expiring, now)
}

func (m *Machine[T, H]) recheck(q *queue[T, H], now Time) {
	for len(*q) > 0 {
		m.unheld(q.last(), now)
	}
}

func (m *Machine[T, H]) unheld(o *Object[T, H], now Time) {
	o.tries = 0
	if o.Flags&forGood != 0 && o.Flags&Condemned == 0 {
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

// Next returns an object that is due for Ripen, Judge or Drop, or nil.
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

// Retry has o checked again after a pause, since the kernel gave no answer.
func (m *Machine[T, H]) Retry(o *Object[T, H], now Time) {
	if o.queue != nil {
		m.move(o, Busy, &m.busy, now+m.backOff(o, Unconfirmed))
	}
}

// RecheckBusy has every Busy object checked again.
func (m *Machine[T, H]) RecheckBusy(now Time) { m.recheck(&m.busy, now) }

func (m *Machine[T, H]) first() (o *Object[T, H], at Time) {
	at = math.MaxInt64
	for _, q := range [...]queue[T, H]{m.checks, m.busy, m.orphans, m.expiring} {
		if len(q) > 0 && q[0].due < at {
			o, at = q[0].object, q[0].due
		}
	}
	return o, at
}

// after returns so much later than at, or the end of time.
func after(at, wait Time) Time { return at + min(wait, math.MaxInt64-at) }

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

// Orphans yields objects that are only waiting out their grace, and whose sets are.
func (m *Machine[T, H]) Orphans() iter.Seq[*Object[T, H]] {
	return func(yield func(*Object[T, H]) bool) {
		for o := range m.orphans.all {
			if (o.standing == alone || o.set.isOrphaned()) && !yield(o) {
				return
			}
		}
	}
}

// Spare returns the sum of Facts.Bytes over what a reclaim could free, and its number.
func (m *Machine[T, H]) Spare() (bytes int64, count int) {
	if m.policy.DryRun {
		return 0, 0
	}
	return m.spare.bytes, m.spare.count
}

func (m *Machine[T, H]) move(o *Object[T, H], s State, q *queue[T, H], at Time) {
	m.count(o, -1)
	o.state, o.bytes = s, 0
	m.enqueue(o, q, at)
	m.count(o, +1)
}

func (m *Machine[T, H]) moveOrphan(o *Object[T, H], q *queue[T, H], since Time, bytes int64) {
	m.count(o, -1)
	o.state, o.bytes = Orphan, bytes
	m.enqueue(o, q, since)
	m.count(o, +1)
}
