package collector

import (
	"fmt"
	"iter"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/state/journal"
	"shmgc/mountopts"
)

// Item is the collector's record of a Thing, embedded in it.
type Item struct {
	gc.Object[Thing, *Who]
	maker *Who
}

// Record makes an embedded Item part of the Thing interface.
func (i *Item) Record() *Item { return i }

// Thing is a file or a segment.
type Thing interface {
	Record() *Item
	// Ref names the thing to the next worker.
	Ref() (source, key uint64)
	// Examine asks the kernel about the thing and tells judge. If judge returns
	// true it removes the thing, and reports whether that worked. A thing that
	// was removed, or is found gone, must be given to Drop.
	Examine(judge func(Sighting) bool) (removed bool)
}

// Sighting is what Examine saw.
type Sighting struct {
	gc.Facts
	Kind, Name      string
	Size, Allocated int64
	Owner           uint32
}

// Track starts to track t. A maker holds it, and may be nil if unknown.
func (c *Collector) Track(t Thing, flags gc.Flags, maker *Holder) {
	item := t.Record()
	item.Value, item.Flags, item.maker = t, flags, nil
	if maker != nil {
		item.maker = maker.Value
	}
	c.machine.Add(&item.Object, now())
	c.saveItem(item)
}

// Attribute names the maker of t, if it has none.
func (c *Collector) Attribute(t Thing, maker *Who) {
	if item := t.Record(); item.maker == nil {
		item.maker = maker
		c.saveItem(item)
	}
}

// Drop ends the tracking of t.
func (c *Collector) Drop(t Thing) {
	item := t.Record()
	if item.State() == gc.Untracked {
		return
	}
	for _, h := range item.Holders() {
		c.holders.holds.Give(h.Value.UID, 1)
	}
	c.machine.Drop(&item.Object)
	source, key := t.Ref()
	c.Journal.Put(journal.ItemGone, source, key)
}

// Mark sets or clears flags of t.
func (c *Collector) Mark(t Thing, flags gc.Flags, set bool) {
	item := t.Record()
	next := item.Flags &^ flags
	if set {
		next |= flags
	}
	if next != item.Flags && item.State() != gc.Untracked {
		item.Flags = next
		c.machine.Changed(&item.Object, now())
		c.saveItem(item)
	}
}

// Changed has t looked at again, because it was closed or renamed.
func (c *Collector) Changed(t Thing) {
	if o := &t.Record().Object; o.State() != gc.Held {
		c.machine.Changed(o, now())
	}
}

// Reconsider has all that is kept looked at again, because a directory changed.
func (c *Collector) Reconsider() { c.machine.Reconsider(now()) }

// check applies the rule to t, and reports whether it was removed.
func (c *Collector) check(t Thing, inTheWay bool, by *Who) bool {
	item := t.Record()
	var seen Sighting
	judged, verdict := false, gc.Leave
	removed := t.Examine(func(s Sighting) bool {
		seen, judged, verdict = s, true, c.machine.Judge(&item.Object, s.Facts, now(), inTheWay)
		return verdict == gc.Remove
	})
	if !removed && (!judged || verdict == gc.Remove) {
		c.machine.Judge(&item.Object, gc.Facts{Use: gc.Unconfirmed}, now(), false)
	}
	if verdict == gc.Report {
		c.saveItem(item)
	}
	if removed || verdict == gc.Report {
		e := newEvent(control.EventCollect, seen, item.maker, item.Last, by)
		if e.dryRun = !removed; inTheWay {
			e.what = control.EventReclaim
		}
		c.emit(e)
	}
	return removed
}

// Refresh takes in the deaths that the kernel has queued, so that whatever is
// decided next holds from the moment a holder was reaped. Just after a handover
// it steps aside until all holders are watched again, and says so.
func (c *Collector) Refresh() (steppedAside bool) {
	if done := c.holders.recovering; done != nil {
		steppedAside = c.aside(func() { <-done })
	}
	c.reap()
	return steppedAside
}

// Unheld reports whether t might be only waiting out its grace.
func Unheld(t Thing) bool {
	s := t.Record().State()
	return s == gc.Unchecked || s == gc.Busy || s == gc.Orphan
}

// Reclaim removes t for the caller's sake if it is only waiting out its grace.
func (c *Collector) Reclaim(t Thing, tid, uid uint32) bool {
	return Unheld(t) && c.check(t, true, c.Who(tid, uid))
}

// Idle reports whether there is nothing that a reclaim might remove.
func (c *Collector) Idle() bool {
	for range c.machine.Undecided() {
		return false
	}
	_, orphans := c.machine.Spare()
	return orphans == 0
}

// Spare returns the space and the number of objects that a reclaim could free.
func (c *Collector) Spare() (bytes int64, count int) {
	for _, t := range first(c.machine.Undecided(), 256) {
		c.check(t, false, nil)
	}
	return c.machine.Spare()
}

// Candidates returns up to n things that a reclaim might remove, orphans first.
func (c *Collector) Candidates(n int) []Thing {
	things := first(c.machine.Orphans(), n)
	return append(things, first(c.machine.Undecided(), n-len(things))...)
}

func first(objects iter.Seq[*gc.Object[Thing, *Who]], n int) (things []Thing) {
	for o := range objects {
		if len(things) == n {
			break
		}
		things = append(things, o.Value)
	}
	return things
}

// Settle examines t if the last word on it may be out of date.
func (c *Collector) Settle(t Thing) {
	if s := t.Record().State(); s == gc.Unchecked || s == gc.Busy {
		c.check(t, false, nil)
	}
}

// Standing returns t's state for people, and why it is still there. A nil t is
// something that was never tracked. facts.Use is not looked at.
func (c *Collector) Standing(t Thing, facts gc.Facts) (state, reason string) {
	item := &Item{}
	if t != nil {
		item = t.Record()
	}
	if item.State() == gc.Untracked && facts.Flags&gc.Special == 0 {
		facts.Flags |= gc.Foreign
	}
	if reason := c.machine.Policy().Keeps(item.Flags, facts); reason != "" {
		return control.StateKept, reason
	}
	switch {
	case item.State() == gc.Held:
		return control.StateHeld, "a holder is alive"
	case item.State() != gc.Orphan:
		return control.StateHeld, "holders are dead, but the kernel has not confirmed it unused"
	case c.config.DryRun:
		return control.StateOrphan, "would be collected (dry_run)"
	case c.config.Grace == mountopts.Never:
		return control.StateOrphan, "stays until it is in the way (grace=never)"
	}
	return control.StateOrphan, fmt.Sprintf("waiting out its grace of %v", c.config.Grace)
}

// Describe fills in an entry whose owner is set already.
func (c *Collector) Describe(e *control.Entry, t Thing, facts gc.Facts, viewer Viewer) {
	e.State, e.Reason = c.Standing(t, facts)
	e.Holders = []control.Process{}
	if t == nil || !viewer.Owns(e.UID) {
		return
	}
	item := t.Record()
	e.Maker, e.Holding = item.maker.describe(), len(item.Holders())
	for _, h := range item.Holders()[:min(e.Holding, control.MaxHoldersShown)] {
		p := h.Value.describe()
		if p.PID != 0 {
			p.Cgroup = "" // too long to repeat for each
		}
		e.Holders = append(e.Holders, *p)
	}
}
