package collector

import (
	"shmgc/gc"
	"shmgc/internal/history"
	"shmgc/internal/holders"
)

// Describer is a Source that can say what an object is without disturbing it.
type Describer interface {
	// Describe returns what an event says of the object, and the key of a segment.
	Describe(id uint64) (subject history.Subject, key uint32)
}

// report records that o would have gone. One that is left again after an open
// has another event, but is still one leak.
func (c *Collector) report(o *Object, event history.Event, key uint32) {
	c.saveFacts(o)
	event.DryRun, event.Counted = true, o.Flags&gc.Reopened != 0
	c.history.Add(event)
	if !event.Counted {
		c.history.Summarize(event, o.Flags, key)
	}
}

// reportSet is report for the files of a set, as far as they were not reported before.
func (c *Collector) reportSet(r *Removal, yield func()) {
	for i, o := range r.Objects {
		if o.Unheld() && o.Spared() == gc.Report {
			c.report(o, r.event(o), 0)
		}
		if i%filesAtOnce == filesAtOnce-1 {
			yield()
		}
	}
}

// NoteUse comes before a process uses o. If a dry run has reported o, that process
// would have missed it, and this records so. by is nil for an unknown process.
func (c *Collector) NoteUse(o *Object, by *holders.Holder) {
	if o.Flags&gc.Reported == 0 || !o.Tracked() {
		return
	}
	subject, key := c.sources[o.Source].Describe(o.ID)
	event := history.Event{
		Type: history.Reopen, DryRun: true, Subject: subject, Class: o.Class(), Maker: o.Maker, Heir: o.Heir, Last: o.Last, By: by,
		Expired: c.goesByExpiry(o, gc.Facts{}),
		Scratch: o.Flags&gc.Scratch != 0,
	}
	c.history.Add(event)
	c.history.Summarize(event, o.Flags, key)
	c.SetFlags(o, o.Flags&^gc.Reported|gc.Reopened)
}
