package gc

import "slices"

// Round is one attempt to remove a set, or a lone object whose removal takes time.
// Other events may happen between its steps:
//
//  1. Confirm is given what is true of each of Members, and may end the Round.
//  2. If it is Undisturbed after that, all of Files may go.
//  3. Condemn decides so. From then on each of them is judged Remove by itself.
type Round[T, H any] struct {
	Members []*Object[T, H]
	Files   []*Object[T, H] // those that are confirmed

	first    *Object[T, H]
	set      *set[T, H]
	changes  uint64 // of set, at the start
	inTheWay bool
}

// First returns the object for which the Round was begun.
func (r *Round[T, H]) First() *Object[T, H] { return r.first }

// Ripen is for an object that Next has returned. If that is an orphan InSet, its
// grace is over and it needs no check yet: it waits for the others. Then isDone
// is set, and if it was the last of them isDue too, which calls for a Round.
func (m *Machine[T, H]) Ripen(o *Object[T, H]) (isDone, isDue bool) {
	if !o.InSet() || o.standing != waiting {
		return false, false
	}
	m.moveOrphan(o, &m.ripe, o.at, o.bytes)
	return true, o.set.tally[ripe] == o.set.files()
}

// Begin starts a Round for the set of o, or returns nil if that has no chance. With
// inTheWay, somebody wants the name or the space of o, and all graces are waived.
func (m *Machine[T, H]) Begin(o *Object[T, H], inTheWay bool) *Round[T, H] {
	if o.set.tally[staying]+o.set.tally[expiring] > 0 {
		return nil
	}
	r := &Round[T, H]{Members: slices.Clone(o.set.members), first: o, set: o.set, changes: o.set.changes, inTheWay: inTheWay}
	if doubtful := o.Keeper(); doubtful != nil { // so that it ends at once if that is in use
		r.Members[0], r.Members[doubtful.place] = doubtful, r.Members[0]
	}
	return r
}

// BeginAlone starts a Round for an object that was judged Remove, and confirms it.
func (m *Machine[T, H]) BeginAlone(o *Object[T, H]) *Round[T, H] {
	m.moveOrphan(o, &m.ripe, o.at, o.bytes)
	r := &Round[T, H]{Files: []*Object[T, H]{o}, first: o}
	if o.standing != alone {
		r.set, r.changes = o.set, o.set.changes
	}
	return r
}

// Confirm takes what is true of a plain member now, and reports whether the Round goes on.
func (m *Machine[T, H]) Confirm(r *Round[T, H], o *Object[T, H], f Facts, now Time) bool {
	m.Named(o, f)
	if o.standing == alone {
		return true
	}
	if !m.assess(o, f, now, r.inTheWay) {
		return false
	}
	m.moveOrphan(o, &m.ripe, o.at, o.bytes)
	r.Files = append(r.Files, o)
	return true
}

// Disturb ends any Round for the set of o, because somebody is about to use o.
func (o *Object[T, H]) Disturb() {
	if o.set != nil {
		o.set.changes++
	}
}

// Undisturbed reports whether nothing has happened since the start that could keep the files.
func (m *Machine[T, H]) Undisturbed(r *Round[T, H]) bool {
	if r.set == nil {
		return r.first.queue == &m.ripe && r.first.standing == alone
	}
	return r.set.changes == r.changes
}

// Condemn decides that o goes, and all other files of its set.
func (m *Machine[T, H]) Condemn(o *Object[T, H]) {
	members := []*Object[T, H]{o}
	if o.standing != alone {
		members = o.set.members
		o.set.changes++
	}
	for _, member := range members {
		if member == o || member.standing != alone {
			m.count(member, -1)
			member.Flags |= Condemned
			m.count(member, +1)
		}
	}
}

// Abandon ends a Round that removes nothing. It is tried again after a pause and
// another grace, unless a file stays or waits, whose turn then brings that about.
func (m *Machine[T, H]) Abandon(r *Round[T, H], now Time) {
	for _, files := range [...][]*Object[T, H]{{r.first}, r.Files, r.Members} {
		for _, o := range files {
			if o.queue != &m.ripe || o.Flags&Condemned != 0 {
				continue
			}
			if o.standing == alone || o.set.tally[ripe] == o.set.files() {
				m.Retry(o, now)
			}
			return
		}
	}
}
