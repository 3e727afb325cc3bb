package collector

import (
	"slices"

	"shmgc/gc"
	"shmgc/internal/holders"
	"shmgc/internal/state"
)

// Hold makes h and its company holders of o. h is nil for a caller that could
// not be identified. If anybody is unknown or cannot be recorded, o is kept for good.
// One whose role Writes must have been given to holders.Table.Trace.
func (c *Collector) Hold(o *Object, h *holders.Holder, role gc.Role) {
	c.NoteUse(o, h)
	complete := c.hold(o, h, role) && h.Resolved()
	for other := range h.Company() {
		complete = c.hold(o, other, gc.Opener) && complete
	}
	if !complete {
		c.Mark(o, gc.Unidentified)
	}
	if h.Alive() && !c.Holds(o, h) && role.Writes() { // its user has too many holds
		c.tie(o, c.holdingsOf(h))
	}
}

// HoldSighted is Hold for a process that may have died since it used o. Then o
// is left as if it had been seen in time.
func (c *Collector) HoldSighted(o *Object, seen holders.Sighting, role gc.Role) {
	h := seen.Holder
	if !h.Alive() && seen.PID != 0 && role.Writes() {
		c.tie(o, c.departedWith(seen.PID))
	}
	switch {
	case h == nil || h.Alive():
		c.Hold(o, h, role)
		c.holdCompany(o, seen)
	case seen.Unsure && (h == o.Maker || h == o.Last):
		c.Changed(o)
	case seen.Unsure:
		c.NoteUse(o, nil)
		c.Mark(o, gc.Unidentified)
	default:
		c.NoteUse(o, h)
		c.holdLate(o, seen, role)
	}
}

func (c *Collector) holdCompany(o *Object, seen holders.Sighting) {
	for _, other := range seen.Company {
		if !c.hold(o, other, gc.Opener) {
			c.Mark(o, gc.Unidentified)
		}
	}
}

func (c *Collector) holdLate(o *Object, seen holders.Sighting, role gc.Role) {
	dead := []*holdings{{Value: seen.Holder}}
	c.machine.HoldAs(&o.Object, dead[0], role)
	c.holdCompany(o, seen)
	for _, other := range seen.Company {
		if !other.Alive() && !other.IsCgroup() {
			held := &holdings{Value: other}
			c.machine.HoldAs(&o.Object, held, gc.Opener)
			dead = append(dead, held)
		}
	}
	// Which of them died last is not known, so a clean exit of any one counts.
	anyExited := slices.ContainsFunc(dead, func(held *holdings) bool {
		return held.Value.End() == gc.Succeeded || held.Value.End() == gc.Unknown
	})
	for _, held := range dead {
		c.end(held)
	}
	if anyExited && o.State() != gc.Held {
		c.Mark(o, gc.LeftCleanly)
	}
	c.SaveObject(o)
}

// Holds reports whether h holds o.
func (c *Collector) Holds(o *Object, h *holders.Holder) bool {
	held := c.holdings[h]
	return held != nil && held.Holds(&o.Object)
}

// Made reports whether h is the maker of o, or has acted as one and still holds it.
func (c *Collector) Made(o *Object, h *holders.Holder) bool {
	held := c.holdings[h]
	return h != nil && h == o.Maker || held != nil && held.Roles(&o.Object)&gc.Maker != 0
}

// CopyHolders makes the holders of from holders of o too, and its maker o's.
func (c *Collector) CopyHolders(o, from *Object) {
	complete := from.Flags&gc.Unidentified == 0
	for _, held := range from.Holders() {
		complete = c.hold(o, held.Value, gc.Opener) && complete
	}
	c.Attribute(o, from.Maker)
	if !complete {
		c.Mark(o, gc.Unidentified)
	}
}

// hold records one hold. It returns false if the holder's user has too many.
func (c *Collector) hold(o *Object, h *holders.Holder, role gc.Role) bool {
	if !h.Alive() || !o.Tracked() {
		return true
	}
	if !c.Holds(o, h) && !c.holds.Take(h.UID) {
		return false
	}
	if held := c.holdingsOf(h); c.machine.HoldAs(&o.Object, held, role) {
		c.saveHold(o, held)
	}
	return true
}

func (c *Collector) holdingsOf(h *holders.Holder) *holdings {
	held := c.holdings[h]
	if held == nil {
		held = &holdings{Value: h, Group: h.IsCgroup()}
		c.holdings[h] = held
	}
	return held
}

// died ends the holds of h, or passes them on. A successor does the same from
// the record of the death, so nothing more is saved.
func (c *Collector) died(h *holders.Holder) {
	c.endTimedPins(h)
	held := c.holdings[h]
	if held == nil {
		return
	}
	delete(c.holdings, h)
	c.holds.Give(h.UID, held.Len())
	c.end(held)
	if held.IsTied() {
		c.departed.Set(h.PID, held)
	}
}

func (c *Collector) end(held *holdings) {
	h := held.Value
	if h.IsCgroup() {
		c.machine.Died(held, state.Now())
		return
	}
	heir, known := c.holders.Heir(h)
	death := gc.Death[*Object, *holders.Holder]{End: h.End(), HeirUnknown: !known}
	if heir == nil {
		c.machine.Ended(held, death, state.Now())
		return
	}
	death.Heir = c.holdingsOf(heir)
	before := death.Heir.Len()
	c.machine.Ended(held, death, state.Now())
	for range death.Heir.Len() - before {
		c.holds.Force(heir.UID)
	}
}
