package gc

// Role says why a holder holds an object.
type Role uint8

// The roles. Their values are saved, and never change.
const (
	Opener Role = iota // it opened the object, or holds along with a process that did
	Maker              // it made the object, or opened a plain file for writing
	Heir               // the hold of a Maker or another Heir has passed to it
)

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

// Ended is Died for a process. Unless it was killed, its holds on the plain files
// that it made or inherited pass to its heir.
func (m *Machine[T, H]) Ended(h *Holder[T, H], d Death[T, H], now Time) {
	for o, hold := range h.objects {
		if o.Flags&Data != 0 && hold.role != Opener && d.End != Killed {
			m.pass(o, d)
		}
		if o.Flags&Dataless != 0 && hold.role == Maker && d.End != Killed {
			o.Flags |= MakerExited
		}
		if !o.heldByAnotherProcess(h) {
			o.Flags |= leftBy(d.End)
		}
	}
	m.Died(h, now)
}

func (m *Machine[T, H]) pass(o *Object[T, H], d Death[T, H]) {
	o.Flags |= MakerExited
	if d.HeirUnknown {
		o.Flags |= Unidentified
	}
	if d.Heir != nil {
		m.HoldAs(o, d.Heir, Heir)
		o.Heir = d.Heir.Value
	}
}

func (o *Object[T, H]) heldByAnotherProcess(than *Holder[T, H]) bool {
	for _, h := range o.holders {
		if h != than && !h.Group {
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
