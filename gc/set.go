package gc

import "slices"

// A set is plain files that go together or not at all. Two are in one set if
//
//   - one process made them or opened them for writing: see HoldAs;
//   - they are below the same top-level directory: see Join; or
//   - one was renamed over the other: see Replaced.
//
// Sets that share a file are one, and no set is ever split. Directories and scratch
// are among the members, so as to join others. But only the rest, the set's files,
// keep it and go with it. An empty directory stays until they have gone.
type set[T, H any] struct {
	store uint32
	into  *set[T, H] // that it has become a part of, which leaves it empty
	// INVARIANT: each member points back to the set, and has its index as its place.
	members []*Object[T, H]
	// INVARIANT: tally counts the files by their standing, and bytes is the sum of theirs.
	tally [standings]int
	bytes int64
	used  Time // the latest Used of its files
	// changes counts what ends a Round: a new member, or a file that is no orphan any more.
	changes uint64
	keeper  *Object[T, H]          // the last answer of Keeper
	spared  map[*Object[T, H]]bool // the directories that were kept for its files
}

// standing is what an object means to its set.
type standing uint8

const (
	alone     standing = iota // it is no file of any set
	staying                   // held or kept
	unsettled                 // the kernel has not confirmed it unused
	expiring                  // kept until Policy.Expire is over
	waiting                   // an orphan in its grace
	ripe                      // an orphan that only waits for the others
	standings
)

func (m *Machine[T, H]) standingOf(o *Object[T, H]) standing {
	switch {
	case o.set == nil || !o.Flags.IsPlain() || o.Flags&(Scratch|Condemned) != 0:
		return alone
	case o.queue == &m.expiring:
		return expiring
	case o.queue == &m.orphans:
		return waiting
	case o.state == Orphan:
		return ripe
	case o.state == Unchecked || o.state == Busy:
		return unsettled
	}
	return staying
}

func (s *set[T, H]) files() int {
	return s.tally[staying] + s.tally[unsettled] + s.tally[expiring] + s.tally[waiting] + s.tally[ripe]
}

// isOrphaned reports whether all of its files are orphans.
func (s *set[T, H]) isOrphaned() bool { return s.tally[waiting]+s.tally[ripe] == s.files() }

// InSet reports whether o goes only in a Round.
func (o *Object[T, H]) InSet() bool { return o.standing != alone && len(o.set.members) > 1 }

// SetFiles returns how many files the set of o has, or 0 if o is no file of a set.
func (o *Object[T, H]) SetFiles() int {
	if o.standing == alone {
		return 0
	}
	return o.set.files()
}

// SetUsed returns when o, or any file of its set, was last held or in use.
func (o *Object[T, H]) SetUsed() Time {
	if o.set == nil {
		return o.Used
	}
	return max(o.Used, o.set.used)
}

// FramesASet reports whether o is a directory that stays for the files of its set.
func (o *Object[T, H]) FramesASet() bool {
	return o.Flags&(Dataless|Scratch) == Dataless && o.set != nil && o.set.files() > 0
}

func (s *set[T, H]) spare(o *Object[T, H]) {
	if s.spared == nil {
		s.spared = map[*Object[T, H]]bool{}
	}
	s.spared[o] = true
}

// Fellow returns a member of the set of o, which is the same for all of them, or nil.
func (o *Object[T, H]) Fellow() *Object[T, H] {
	if o.set == nil || len(o.set.members) == 1 {
		return nil
	}
	return o.set.members[0]
}

// Keeper returns a file that keeps the set of o, or nil. It may be o.
func (o *Object[T, H]) Keeper() *Object[T, H] {
	for wanted := staying; o.standing != alone && wanted <= expiring; wanted++ {
		s := o.set
		if s.tally[wanted] == 0 {
			continue
		}
		if s.keeper == nil || s.keeper.set != s || s.keeper.standing != wanted {
			s.keeper = s.find(wanted)
		}
		return s.keeper
	}
	return nil
}

func (s *set[T, H]) find(wanted standing) *Object[T, H] {
	return s.members[slices.IndexFunc(s.members, func(o *Object[T, H]) bool { return o.standing == wanted })]
}

// Expiry returns when o will go unless it is used before, if only that time is missing.
func (m *Machine[T, H]) Expiry(o *Object[T, H]) (at Time, ok bool) {
	if o.standing == alone {
		return after(o.Used, m.PolicyOf(o).Expire), o.queue == &m.expiring
	}
	s := o.set
	return after(s.used, m.PolicyOf(o).Expire), s.tally[expiring] > 0 && s.tally[staying]+s.tally[unsettled] == 0
}

// Join puts two objects in one set. Each is a plain file or a directory.
func (m *Machine[T, H]) Join(a, b *Object[T, H]) {
	m.merge(m.setOf(a), m.setOf(b))
	a.set.changes++
}

// Replaced says that the plain file o was renamed over old. It takes the place of
// old in a set, and these reasons to stay. The caller copies the holders.
func (f Flags) Replaced(old Flags) Flags {
	if old&Foreign != 0 {
		f |= Unplaced
	}
	return f | old&(Pinned|Unidentified|HiddenHeir|Unplaced)
}

// Replaced returns the role in which the holder of a file holds the one that is renamed over it.
func (r Role) Replaced() Role {
	if r == Opener {
		return Opener
	}
	if r.Writes() {
		return Heir | Writer | r&Unsure
	}
	return Heir | r&Unsure
}

// Tie puts o in the set of all else that h has made or opened for writing, and
// returns a member of that, or nil. h may have died.
func (m *Machine[T, H]) Tie(o *Object[T, H], h *Holder[T, H]) (fellow *Object[T, H]) {
	if !o.Flags.IsPlain() || o.state == Untracked {
		return nil
	}
	for i, s := range h.ties {
		if s.store != o.Store {
			continue
		}
		for s.into != nil {
			s = s.into
		}
		if len(s.members) > 0 {
			fellow = s.members[0]
		}
		if o.set == nil {
			m.enter(o, s)
		}
		h.ties[i] = m.merge(s, o.set)
		return fellow
	}
	h.ties = append(h.ties, m.setOf(o))
	return nil
}

// IsTied reports whether Tie was called for h.
func (h *Holder[T, H]) IsTied() bool { return len(h.ties) > 0 }

func (m *Machine[T, H]) setOf(o *Object[T, H]) *set[T, H] {
	if o.set == nil {
		m.enter(o, &set[T, H]{store: o.Store})
	}
	return o.set
}

// merge moves the members of the smaller set into the larger, and returns that.
func (m *Machine[T, H]) merge(a, b *set[T, H]) *set[T, H] {
	if a == b {
		return a
	}
	if len(a.members) < len(b.members) {
		a, b = b, a
	}
	for _, o := range b.members {
		m.count(o, -1)
		o.set, o.standing = nil, alone
		m.count(o, +1)
		m.enter(o, a)
	}
	for o := range b.spared {
		a.spare(o)
	}
	b.members, b.keeper, b.spared, b.into = nil, nil, nil, a
	b.changes++
	return a
}

func (m *Machine[T, H]) enter(o *Object[T, H], s *set[T, H]) {
	m.count(o, -1)
	o.set, o.place = s, int32(len(s.members))
	s.members = append(s.members, o)
	s.changes++
	m.count(o, +1)
}

// leave takes o out of its set, if it has one.
func (m *Machine[T, H]) leave(o *Object[T, H]) {
	s, was := o.set, o.standing
	if s == nil {
		return
	}
	m.count(o, -1)
	last := len(s.members) - 1
	s.members[o.place] = s.members[last]
	s.members[o.place].place = o.place
	s.members[last] = nil
	s.members = s.members[:last]
	if last == 0 {
		s.members, s.keeper = nil, nil
	}
	o.set = nil
	delete(s.spared, o)
	m.count(o, +1)
	if was != alone || o.Flags&Condemned != 0 {
		m.wake(s)
	}
}

// wake makes a set due if it has lost the last file that the others waited for.
func (m *Machine[T, H]) wake(s *set[T, H]) {
	if s.files() == 0 {
		for o := range s.spared {
			m.Emptied(o)
		}
		s.spared = nil
	}
	if s.tally[ripe] > 0 && s.tally[ripe] == s.files() {
		o := s.find(ripe)
		m.moveOrphan(o, &m.orphans, o.at, o.bytes)
	}
}

// count takes o out of all sums with sign -1, and with +1 puts it in as it is now.
func (m *Machine[T, H]) count(o *Object[T, H], sign int) {
	if sign > 0 {
		o.standing = m.standingOf(o)
	}
	if o.standing == alone {
		if o.queue == &m.orphans {
			m.spare.add(sign, o.bytes, 1)
		}
		return
	}
	s := o.set
	if s.isOrphaned() {
		m.spare.add(-1, s.bytes, s.files())
	}
	s.tally[o.standing] += sign
	s.bytes += int64(sign) * o.bytes
	s.used = max(s.used, o.Used)
	if s.isOrphaned() {
		m.spare.add(+1, s.bytes, s.files())
	} else if sign > 0 && o.standing < waiting {
		s.changes++
	}
}
