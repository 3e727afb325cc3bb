package collector

import (
	"time"

	"shmgc/gc"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// Join puts two objects of one source in one set. Each is a plain file or a directory.
func (c *Collector) Join(a, b *Object) {
	if a == b || !a.Tracked() || !b.Tracked() {
		return
	}
	isNews := a.Fellow() == nil || a.Fellow() != b.Fellow()
	c.machine.Join(&a.Object, &b.Object)
	if isNews {
		c.state.Journal.Append(&journal.Joined{Ref: a.ref(), With: b.ID})
	}
}

// SaveSet saves which set o is in. A source's Save calls it once all of its objects are saved.
func (c *Collector) SaveSet(o *Object) {
	if fellow := o.Fellow(); fellow != nil && fellow.Value != o {
		c.state.Journal.Append(&journal.Joined{Ref: o.ref(), With: fellow.Value.ID})
	}
}

// tie puts o in the set of all else that a process has written, though that does not hold o.
func (c *Collector) tie(o *Object, held *holdings) {
	if other := c.machine.Tie(&o.Object, held); other != nil && other.Value != o {
		c.state.Journal.Append(&journal.Joined{Ref: o.ref(), With: other.Value.ID})
	}
}

// departedWith returns the holdings of the process that has lately died with this pid.
// It goes by the pid, since that may be all that is known of it.
func (c *Collector) departedWith(pid int) *holdings {
	held, ok := c.departed.Get(pid)
	if !ok {
		held = &holdings{}
	}
	c.departed.Set(pid, held)
	return held
}

// Replace says that o is renamed over old. If both are plain files, o takes the
// place of old in a set, its holders and its pins.
func (c *Collector) Replace(o, old *Object) {
	if !o.Tracked() || !old.Tracked() || !o.Flags.IsPlain() || !old.Flags.IsPlain() {
		return
	}
	c.Join(o, old)
	flags := o.Flags.Replaced(old.Flags)
	for _, held := range old.Holders() {
		if !c.hold(o, held.Value, held.Roles(&old.Object).Replaced()) {
			flags |= gc.Unidentified
		}
	}
	c.SetFlags(o, flags)
	for _, h := range c.pins.byObject[old] {
		if c.PinWhile(o, h) != nil {
			c.Mark(o, gc.Unidentified)
		}
	}
}

// Named notes whether o is scratch, given its names.
func (c *Collector) Named(o *Object, names gc.Facts) {
	c.SetFlags(o, c.PolicyOf(o).WithScratch(o.Flags, names))
}

// Expiry returns when o will go unless it is used before, if only that time is missing.
func (c *Collector) Expiry(o *Object) (at time.Time, ok bool) {
	due, ok := c.machine.Expiry(&o.Object)
	return time.Now().Add(due - state.Now()), ok
}

// Describe returns the name and the owner of o.
func (c *Collector) Describe(o *Object) (name string, owner uint32) {
	subject, _ := c.sources[o.Source].Describe(o.ID)
	return subject.Name, subject.Owner
}
