package collector

import (
	"slices"

	"shmgc/gc"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// Object is the collector's record of a file or a segment. Its source embeds it
// in a record of its own, and sets Source and ID.
type Object struct {
	gc.Object[*Object, *holders.Holder]
	Maker  *holders.Holder // nil if unknown
	ID     uint64          // within its source, and the same for every worker
	Source SourceID
}

// Tracked reports whether o has been given to Track, and not to Drop since.
func (o *Object) Tracked() bool { return o.State() != gc.Untracked }

// Unheld reports whether o might be only waiting out its grace.
func (o *Object) Unheld() bool {
	s := o.State()
	return s == gc.Unchecked || s == gc.Busy || s == gc.Orphan
}

// HeldByPID reports whether a process with this pid holds o.
func (o *Object) HeldByPID(pid int) bool {
	return pid != 0 && slices.ContainsFunc(o.Holders(), func(held *holdings) bool { return held.Value.PID == pid })
}

// WasLastHeldByPID reports whether the holder of o that died last had this pid.
func (o *Object) WasLastHeldByPID(pid int) bool {
	return pid != 0 && o.Last != nil && o.Last.PID == pid
}

// Class returns whether o is a segment or a plain file, or "" if the daemon did not see it made.
func (o *Object) Class() string {
	switch {
	case o.Source == Segments:
		return history.Segment
	case !o.Tracked() || o.Flags&(gc.Foreign|gc.Special|gc.Dataless) != 0:
		return ""
	case o.Flags&gc.Data != 0:
		return history.Plain
	}
	return history.Segment
}

// Track starts to track o. Unless a Hold follows, it is due for a check.
func (c *Collector) Track(o *Object, flags gc.Flags, maker *holders.Holder) {
	o.Value, o.Flags, o.Maker, o.Store = o, flags, maker, uint32(o.Source)
	c.Govern(o, c.policies[o.Source])
	c.machine.Add(&o.Object, state.Now())
	c.saveFacts(o)
}

// Attribute names the maker of o, if it has none.
func (c *Collector) Attribute(o *Object, maker *holders.Holder) {
	if o.Maker == nil {
		o.Maker = maker
		c.saveFacts(o)
	}
}

// Drop ends the tracking of o.
func (c *Collector) Drop(o *Object) {
	if !o.Tracked() {
		return
	}
	for _, held := range o.Holders() {
		c.holds.Give(held.Value.UID, 1)
	}
	c.dropTimedPins(o)
	delete(c.condemned, o)
	delete(c.failures, o)
	c.machine.Drop(&o.Object)
	c.state.Journal.Append(&journal.ObjectGone{Ref: o.ref()})
}

// Mark sets flags of o.
func (c *Collector) Mark(o *Object, flags gc.Flags) { c.SetFlags(o, o.Flags|flags) }

// Unmark clears flags of o.
func (c *Collector) Unmark(o *Object, flags gc.Flags) { c.SetFlags(o, o.Flags&^flags) }

// SetFlags replaces the flags of o.
func (c *Collector) SetFlags(o *Object, flags gc.Flags) {
	if flags != o.Flags && o.Tracked() {
		turnsPlain := flags.IsPlain() && !o.Flags.IsPlain()
		c.reflag(o, flags)
		c.saveFacts(o)
		if turnsPlain && o.Maker != nil && !o.Maker.Alive() {
			c.tie(o, c.departedWith(o.Maker.PID))
			c.Mark(o, gc.Unplaced) // it is too late for an heir
		}
	}
}

func (c *Collector) reflag(o *Object, flags gc.Flags) {
	for _, heir := range c.machine.SetFlags(&o.Object, flags, state.Now()) {
		c.holds.Give(heir.Value.UID, 1)
	}
}

// Changed has o looked at again, because it was closed or renamed.
func (c *Collector) Changed(o *Object) {
	if o.State() != gc.Held {
		c.machine.Changed(&o.Object, state.Now())
	}
}

// Emptied is Changed for a directory whose last name was collected.
func (c *Collector) Emptied(o *Object) { c.machine.Emptied(&o.Object) }

// Reconsider has all that is kept looked at again, because a directory changed.
func (c *Collector) Reconsider() {
	c.revision++
	c.machine.Reconsider(state.Now())
}

// Revision changes whenever a name may have come to be kept.
func (c *Collector) Revision() uint64 { return c.revision }

// Asked returns when the last reclaim or the last check of a set began. Neither may
// rely on a look at a directory that was taken before then for another object.
func (c *Collector) Asked() gc.Time { return c.asked }

// Closed is Changed for an object that was found in use, and may not be any more.
func (c *Collector) Closed(o *Object) {
	if o.State() == gc.Busy {
		c.Changed(o)
	}
}

// RecheckBusy is Closed for every object.
func (c *Collector) RecheckBusy() { c.machine.RecheckBusy(state.Now()) }
