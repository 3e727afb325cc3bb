package collector

import (
	"cmp"
	"errors"

	"shmgc/gc"
	"shmgc/internal/state/journal"
)

func (o *Object) ref() journal.Ref { return journal.Ref{Source: uint64(o.Source), Key: o.ID} }

// saveFacts saves all but the holders of o.
func (c *Collector) saveFacts(o *Object) {
	ref := c.holders.Ref
	c.state.Journal.Append(&journal.Object{
		Ref: o.ref(), Flags: uint32(o.Flags), Maker: ref(o.Maker), Last: ref(o.Last), Heir: ref(o.Heir), Used: int64(o.Used),
	})
}

func (c *Collector) saveHold(o *Object, held *holdings) {
	c.state.Journal.Append(&journal.Hold{Ref: o.ref(), Holder: c.holders.Ref(held.Value), Role: uint8(held.Roles(&o.Object))})
}

// SaveObject saves all that the collector knows of o. A source's Save calls it
// after its own record of o.
func (c *Collector) SaveObject(o *Object) {
	if !o.Tracked() {
		return
	}
	c.saveFacts(o)
	for _, held := range o.Holders() {
		c.saveHold(o, held)
	}
	for _, h := range c.pins.byObject[o] {
		c.saveTimedPin(o, h)
	}
}

// Save implements state.Part. The sources have their objects saved.
func (c *Collector) Save() {}

// Restore implements state.Part.
func (c *Collector) Restore(record journal.Record) error {
	switch r := record.(type) {
	case *journal.Object:
		o := c.object(r.Ref)
		if o == nil {
			return journal.ErrInconsistent
		}
		c.restoreObject(o, r)
	case *journal.Joined:
		o, other := c.object(r.Ref), c.object(journal.Ref{Source: r.Ref.Source, Key: r.With})
		if o == nil || other == nil {
			return journal.ErrInconsistent
		}
		c.Join(o, other)
	case *journal.Condemned:
		for _, key := range r.Keys {
			o := c.object(journal.Ref{Source: r.Source, Key: key})
			if o == nil {
				return journal.ErrInconsistent
			}
			c.Mark(o, gc.Condemned)
			c.recallCondemned(o)
		}
	case *journal.ObjectGone:
		o := c.object(r.Ref)
		if o == nil {
			return journal.ErrInconsistent
		}
		c.Drop(o)
	case *journal.Hold:
		o, h := c.object(r.Ref), c.holders.Living(r.Holder)
		if o == nil || h == nil {
			return journal.ErrInconsistent
		}
		if o.Tracked() && !c.Holds(o, h) {
			c.holds.Force(h.UID)
		}
		held := c.holdingsOf(h)
		c.machine.HoldAs(&o.Object, held, gc.Role(r.Role))
		if held.IsTied() { // it may prove to be dead only after news of it is taken in
			c.departed.Set(h.PID, held)
		}
	case *journal.HoldEnded:
		o, h := c.object(r.Ref), c.holders.Living(r.Holder)
		if o == nil {
			return journal.ErrInconsistent
		}
		if c.Holds(o, h) { // or else an older release passed a hold on where this one does not
			c.release(o, c.holdings[h])
		}
	case *journal.Pin:
		o, h := c.object(r.Ref), c.holders.Living(r.Holder)
		if o == nil || h == nil || !o.Tracked() || o.Flags&gc.PinnedWhile == 0 || c.pins.byProcess[h][o] {
			return journal.ErrInconsistent
		}
		c.holds.Force(h.UID)
		c.addTimedPin(o, h)
	default:
		return errors.ErrUnsupported
	}
	return nil
}

func (c *Collector) restoreObject(o *Object, r *journal.Object) {
	if o.Tracked() {
		c.reflag(o, gc.Flags(r.Flags))
	} else {
		c.Track(o, gc.Flags(r.Flags), nil)
	}
	o.Maker, o.Last = c.holders.Described(r.Maker), c.holders.Described(r.Last)
	o.Heir = c.holders.Described(r.Heir)
	o.Used = cmp.Or(gc.Time(r.Used), o.Used)
	c.recallCondemned(o)
	if o.Flags&gc.PinnedWhile == 0 {
		c.dropTimedPins(o)
	}
}

func (c *Collector) recallCondemned(o *Object) {
	if o.Tracked() && o.Flags&gc.Condemned != 0 {
		c.condemned[o] = nil
	} else {
		delete(c.condemned, o)
	}
}

func (c *Collector) object(ref journal.Ref) *Object {
	source := c.sources[SourceID(ref.Source)]
	if source == nil {
		return nil
	}
	return source.Object(ref.Key)
}
