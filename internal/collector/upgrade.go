package collector

import "shmgc/gc"

// A journal before format 4 has no sets, and goes by the last holder alone. One of
// format 1 has no roles, no starters, and no flags for how an object was left
// either. These fill in what can be told, on the side of keeping.

// RecallMaker flags o if its maker has ended, and not by a crash.
func (c *Collector) RecallMaker(o *Object) {
	if o.Maker != nil && !o.Maker.Alive() && (o.Maker.End() == gc.Succeeded || o.Maker.End() == gc.Unknown) {
		c.Mark(o, gc.LeftCleanly)
	}
}

// GuessEnding flags o if it has lost its holders to anything but a crash.
func (c *Collector) GuessEnding(o *Object) {
	if o.State() != gc.Held && (o.Last == nil || o.Last.End() == gc.Unknown || o.Last.End() == gc.Succeeded) {
		c.Mark(o, gc.LeftCleanly)
	}
}

// AssumePlain makes o a plain file. Each process that holds it counts as a maker.
// If there is none, and its maker was not killed, its heir is unknown.
func (c *Collector) AssumePlain(o *Object) {
	flags := o.Flags | gc.Data | gc.Unplaced
	if o.Maker != nil && !o.Maker.Alive() && o.Maker.End() != gc.Killed {
		flags |= gc.MakerExited
	}
	passesOn := false
	for _, held := range o.Holders() {
		if !held.Group {
			passesOn = true
			c.machine.HoldAs(&o.Object, held, gc.Maker)
			c.holders.TraceOnResume(held.Value)
		}
	}
	if !passesOn && flags&gc.MakerExited != 0 && c.holders.Mode != "opener" {
		flags |= gc.Unidentified
	}
	c.SetFlags(o, flags)
}
