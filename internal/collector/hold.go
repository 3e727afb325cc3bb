package collector

import (
	"shmgc/gc"
	"shmgc/internal/holders"
	"shmgc/internal/state"
)

// Hold makes h and its company holders of o. h is nil for a caller that could
// not be identified. If anybody is unknown or cannot be recorded, o is kept for good.
func (c *Collector) Hold(o *Object, h *holders.Holder) {
	complete := c.hold(o, h) && h.Resolved()
	for other := range h.Company() {
		complete = c.hold(o, other) && complete
	}
	if !complete {
		c.Mark(o, gc.Unidentified)
	}
}

// Holds reports whether h holds o.
func (c *Collector) Holds(o *Object, h *holders.Holder) bool {
	held := c.holdings[h]
	return held != nil && held.Holds(&o.Object)
}

// CopyHolders makes the holders of from holders of o too, and its maker o's.
func (c *Collector) CopyHolders(o, from *Object) {
	complete := from.Flags&gc.Unidentified == 0
	for _, held := range from.Holders() {
		complete = c.hold(o, held.Value) && complete
	}
	c.Attribute(o, from.Maker)
	if !complete {
		c.Mark(o, gc.Unidentified)
	}
}

// hold records one hold. It returns false if the holder's user has too many.
func (c *Collector) hold(o *Object, h *holders.Holder) bool {
	if !h.Alive() || !o.Tracked() || c.Holds(o, h) {
		return true
	}
	if !c.holds.Take(h.UID) {
		return false
	}
	c.machine.Hold(&o.Object, c.holdingsOf(h))
	c.saveHold(o, h)
	return true
}

func (c *Collector) holdingsOf(h *holders.Holder) *holdings {
	held := c.holdings[h]
	if held == nil {
		held = &holdings{Value: h}
		c.holdings[h] = held
	}
	return held
}

// died ends the holds of h.
func (c *Collector) died(h *holders.Holder) {
	held := c.holdings[h]
	if held == nil {
		return
	}
	delete(c.holdings, h)
	c.holds.Give(h.UID, held.Len())
	c.machine.Died(held, state.Now())
}
