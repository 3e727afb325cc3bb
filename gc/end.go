package gc

// Role says why a holder holds an object. A holder can have several.
type Role uint8

// The roles. Their values are saved, and never change.
const (
	Opener Role = 0 // it opened the object, or holds along with a process that did
	Maker  Role = 1 // it made the object
	Heir   Role = 2 // the hold of a Maker, a Writer or another Heir has passed to it
	Writer Role = 4 // it opened the object for writing, or may have
	// Unsure goes with another role. Whoever started the holder may have had a hand in that.
	Unsure Role = 8

	notOnlyHeir Role = 16
)

func (r Role) with(more Role) Role {
	if (r^more)&Heir != 0 {
		more |= notOnlyHeir
	}
	return r | more
}

// Writes reports whether the holder has made the object, or may have written to it.
func (r Role) Writes() bool { return r&(Maker|Writer) != 0 }

func (r Role) isOnlyInherited() bool { return r&(Heir|notOnlyHeir) == Heir }

// End says how a process ended.
type End uint8

// The ways to end.
const (
	Unknown   End = iota // nothing told
	Succeeded            // it exited with status 0
	Failed               // it exited with another status
	Killed               // by a signal
)

// Death is the end of a process.
type Death[T, H any] struct {
	End End
	// Heir is the nearest living process among those that started it. It is nil
	// if there is none, or with HeirUnknown if there may be one that cannot be seen.
	Heir        *Holder[T, H]
	HeirUnknown bool
}

// Ended is Died for a process. Unless it was killed, its holds on what it wrote or inherited
// pass to its heir. Those on segments never do. If one is Unsure they pass all the same, and
// all together: a marker that outlasts the data of the same script would tell a lie.
func (m *Machine[T, H]) Ended(h *Holder[T, H], d Death[T, H], now Time) {
	exited := d.End != Killed
	passes := exited || h.hasUnsureHold()
	m.endHolds(h, now, func(o *Object[T, H], role Role) {
		if role&Maker != 0 && exited && o.Flags.passesOn() {
			o.Flags |= MakerExited
		}
		if role&Maker != 0 {
			o.Flags |= leftBy(d.End) & LeftCleanly
		}
		if !role.isOnlyInherited() && !o.heldByAnotherProcess(h) {
			o.Flags |= leftBy(d.End)
			o.Last = h.Value
		}
		if o.Flags.passesOn() && passes && role&(Maker|Writer|Heir|Unsure) != 0 {
			m.pass(o, d, Heir|role&Unsure)
		}
	})
}

func (h *Holder[T, H]) hasUnsureHold() bool {
	for o, held := range h.objects {
		if held.role&Unsure != 0 && o.Flags.passesOn() {
			return true
		}
	}
	return false
}

func (m *Machine[T, H]) pass(o *Object[T, H], d Death[T, H], role Role) {
	if d.HeirUnknown {
		o.Flags |= HiddenHeir
	}
	if d.Heir != nil {
		m.HoldAs(o, d.Heir, role)
		o.Heir = d.Heir.Value
	}
}

func (o *Object[T, H]) heldByAnotherProcess(than *Holder[T, H]) bool {
	for _, h := range o.holders {
		if h != than && !h.Group && !h.Roles(o).isOnlyInherited() {
			return true
		}
	}
	return false
}

// leftBy returns the flags of an object whose last process has ended like this.
func leftBy(end End) Flags {
	switch end {
	case Killed:
		return Crashed
	case Failed:
		return 0
	}
	return LeftCleanly
}
