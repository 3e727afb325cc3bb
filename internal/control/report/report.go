// Package report puts what the daemon knows into the messages of package
// control, and leaves out what the user who asks may not see.
//
// Everything here runs with the lock of package state held.
package report

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
	"shmgc/internal/collector"
	"shmgc/internal/control"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/mountopts"
)

// Viewer is a user who asks about objects.
type Viewer uint32

var daemonUID = Viewer(unix.Geteuid())

// Admin reports whether v is root, or the user whose daemon this is.
func (v Viewer) Admin() bool { return v == 0 || v == daemonUID }

// Owns reports whether v may pin, and see the holders of, what owner owns.
func (v Viewer) Owns(owner uint32) bool { return v.Admin() || uint32(v) == owner }

func process(h *holders.Holder) *control.Process {
	if h == nil {
		return nil
	}
	return &control.Process{PID: h.PID, UID: h.UID, Comm: text.Valid(h.Comm), Cgroup: text.Valid(h.Cgroup), Ended: h.Ending()}
}

// Standing returns o's state for people, and why it is still there. A nil o is
// something that was never tracked. facts.Use is not looked at.
func Standing(c *collector.Collector, o *collector.Object, facts gc.Facts) (state, reason string) {
	if o == nil {
		o = &collector.Object{}
	}
	policy := c.PolicyOf(o)
	if !o.Tracked() && facts.Flags&gc.Special == 0 {
		facts.Flags |= gc.Foreign
	}
	if reason := policy.Keeps(o.Flags, facts); reason != "" && (o.State() != gc.Orphan || policy.Expire == 0) {
		return control.StateKept, reason
	}
	keeper := keeperOf(o)
	switch {
	case o.State() == gc.Held:
		return control.StateHeld, "a holder is alive"
	case o.FramesASet():
		return control.StateKept, "stays with the files of its set"
	case o.State() == gc.Kept:
		return control.StateKept, "another of its names is kept"
	case c.Failure(o) != nil:
		return control.StateKept, c.Failure(o).Error()
	case o.State() != gc.Orphan:
		return control.StateHeld, "holders are dead, but the kernel has not confirmed it unused"
	case keeper != nil && (keeper.State() == gc.Kept || c.Failure(keeper) != nil):
		return control.StateKept, "another file of its set is kept"
	case keeper != nil:
		return control.StateHeld, "another file of its set is held"
	case policy.DryRun:
		return control.StateOrphan, "would be collected (dry_run)"
	case policy.Grace == mountopts.Never:
		return control.StateOrphan, "stays until it is in the way (grace=never)"
	}
	return control.StateOrphan, fmt.Sprintf("waiting out its grace of %v", policy.Grace)
}

// keeperOf returns another file that keeps the set of o, or nil.
func keeperOf(o *collector.Object) *collector.Object {
	if keeper := o.Keeper(); keeper != nil && keeper.Value != o {
		return keeper.Value
	}
	return nil
}

// describeFate fills in what an entry says of scratch, expiry and its set.
func describeFate(e *control.Entry, c *collector.Collector, o *collector.Object, facts gc.Facts, viewer Viewer) {
	e.Scratch = c.PolicyOf(o).WithScratch(o.Flags, facts)&gc.Scratch != 0
	if at, ok := c.Expiry(o); ok {
		e.Expires = at.Round(time.Millisecond)
	}
	if o.SetFiles() < 2 {
		return
	}
	e.Set = &control.Set{Files: o.SetFiles()}
	if keeper := keeperOf(o); keeper != nil && o.State() == gc.Orphan {
		if name, owner := c.Describe(keeper); viewer.Owns(owner) && len(name) <= unix.PathMax {
			e.Set.KeptBy = new(control.NameOf(name))
		}
	}
}

// Describe completes an entry whose owner is set already. o may be nil.
func Describe(e *control.Entry, c *collector.Collector, o *collector.Object, facts gc.Facts, viewer Viewer) {
	e.State, e.Reason = Standing(c, o, facts)
	e.Holders = []control.Process{}
	if o != nil {
		e.Class = o.Class()
		describeFate(e, c, o, facts, viewer)
	}
	if o == nil || !viewer.Owns(e.UID) {
		return
	}
	e.Maker, e.Heir, e.Holding = process(o.Maker), process(o.Heir), len(o.Holders())
	for _, held := range o.Holders()[:min(e.Holding, control.MaxHoldersShown)] {
		p := process(held.Value)
		p.Inherited = held.Role(&o.Object) == gc.Heir
		if !held.Value.IsCgroup() {
			p.Cgroup = "" // too long to repeat for each
		}
		e.Holders = append(e.Holders, *p)
	}
}

// Events returns a page of the viewer's events after cursor, and unless at is
// zero, only those of that tmpfs.
func Events(past *history.History, cursor uint64, viewer Viewer, at place.Place) []byte {
	var page control.PageWriter
	dropped, newest := past.Span()
	if cursor < dropped {
		page.Add(control.Event{Seq: dropped, Time: time.Now(), Type: control.EventLost, Lost: dropped - cursor}, dropped)
	}
	for e := range past.After(cursor) {
		if viewer.Owns(e.Owner) && isOn(e, at) && !page.Add(event(e), e.Seq) {
			return page.Bytes()
		}
	}
	page.Finish(newest)
	return page.Bytes()
}

func isOn(e history.Event, at place.Place) bool {
	if e.Tmpfs == "" { // as in the events of an earlier release
		return at.Tmpfs == "" || e.Where == at.Where
	}
	return at.Tmpfs == "" || e.Tmpfs == at.Tmpfs
}

func event(e history.Event) control.Event {
	var set *control.Set
	if e.SetFiles > 0 {
		set = &control.Set{Files: e.SetFiles}
	}
	if e.SetOldest != "" {
		set.Oldest = new(control.NameOf(e.SetOldest))
	}
	return control.Event{
		Seq: e.Seq, Time: time.Unix(0, e.At), Type: e.Type, Kind: e.Kind, Name: control.NameOf(e.Name),
		Size: e.Size, Allocated: e.Allocated, UID: e.Owner, DryRun: e.DryRun, Place: e.Place,
		Maker: process(e.Maker), LastHolder: process(e.Last), By: process(e.By), Class: e.Class, Heir: process(e.Heir),
		Set: set, Scratch: e.Scratch, Expired: e.Expired,
	}
}

// Totals returns the sums of the events so far.
func Totals(past *history.History) control.Totals { return totals(past.Totals()) }

// TotalsOf is Totals for one tmpfs of shmgc watch --all.
func TotalsOf(past *history.History, tmpfs string) control.Totals {
	return totals(past.TotalsOf(tmpfs))
}

func totals(t history.Totals) control.Totals {
	return control.Totals{
		CollectedFiles: control.Usage(t.CollectedFiles), CollectedSegments: control.Usage(t.CollectedSegments),
		Reclaimed: control.Usage(t.Reclaimed), WouldCollect: control.Usage(t.WouldCollect),
		Forgiven: t.Forgiven, UnlinkedWhileHeld: t.UnlinkedWhileHeld, Refused: t.Refused,
		CollectedDirectories: t.CollectedDirectories, CollectedSockets: t.CollectedSockets,
		Reopened: t.Reopened, Swept: control.Usage(t.Swept),
	}
}
