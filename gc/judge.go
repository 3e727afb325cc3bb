package gc

import "time"

// Verdict is what to do with an object.
type Verdict uint8

// The verdicts of Judge.
const (
	Leave  Verdict = iota
	Remove         // remove it, then call Drop; if that fails, call Retry
	Report         // a dry run: say, once, that it would have been removed
)

// Judge decides on o, given what is true of it now. With inTheWay, somebody wants
// its name or its space, and the grace is waived. What is InSet is left for a Round.
func (m *Machine[T, H]) Judge(o *Object[T, H], f Facts, now Time, inTheWay bool) Verdict {
	if o.Flags&Condemned != 0 && o.queue != nil && f.Use == Unused {
		return Remove
	}
	m.Named(o, f)
	due := m.assess(o, f, now, inTheWay)
	switch {
	case o.state != Orphan || o.InSet():
		return Leave
	case m.PolicyOf(o).DryRun && (due || o.Flags&Reported != 0):
		m.move(o, Orphan, &m.parked, 0)
		return o.Spared()
	case due:
		return Remove
	}
	return Leave
}

// Spared is for an object that a dry run would remove. It returns Report the first time.
func (o *Object[T, H]) Spared() Verdict {
	if o.Flags&Reported != 0 {
		return Leave
	}
	o.Flags |= Reported
	return Report
}

// assess moves o to where it stands by itself, and reports whether its time has come.
func (m *Machine[T, H]) assess(o *Object[T, H], f Facts, now Time, inTheWay bool) (due bool) {
	if o.state == Held || o.state == Untracked {
		return false
	}
	if f.Use != Unconfirmed {
		if o.wasInUse || f.Use != Unused {
			o.Used = now
		}
		o.wasInUse = f.Use != Unused
	}
	policy := m.PolicyOf(o)
	reason, expires := policy.keeps(o.Flags|f.Flags, f)
	switch {
	case reason == "" && o.FramesASet():
		o.set.spare(o)
		fallthrough
	case reason != "" && (!expires || policy.Expire == 0):
		m.move(o, Kept, &m.parked, min(o.at, now))
		return false
	case f.Use != Unused:
		m.move(o, Busy, &m.busy, now+m.backOff(o, f.Use))
		return false
	case reason != "" && now-o.Used < policy.Expire:
		m.move(o, Kept, &m.expiring, o.Used)
		return false
	}
	since := now
	if reason != "" {
		since = o.Used
	} else if o.queue == &m.orphans || o.queue == &m.ripe {
		since = o.at
	}
	m.moveOrphan(o, &m.orphans, since, f.Bytes)
	return inTheWay || now-since >= policy.Grace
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
