package collector

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"shmgc/gc"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// This file is the only place where the daemon removes anything of its own accord.
//
// Each file of a set waits after its grace for the others. Then checkSet confirms them all in
// a round, which any change meanwhile ends, and commits that they are condemned before it
// unlinks the first. From then on a request for one of them has it removed first, and so has a
// successor.

// Outcome is what has come of an attempt to remove something.
type Outcome int

// The outcomes.
const (
	Wanted  Outcome = iota // it stays, or at least for now
	Removed                // it is gone
	Pending                // its removal has begun
	Failed                 // the kernel has refused
)

// ErrWanted says that a removal was called off, or has to wait.
var ErrWanted = errors.New("it is needed after all")

func outcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return Removed
	case errors.Is(err, ErrUnfinished):
		return Pending
	case errors.Is(err, ErrWanted), errors.Is(err, ErrGone):
		return Wanted
	}
	return Failed
}

// Removal is objects of one source that are about to go together.
type Removal struct {
	Objects []*Object // oldest first

	round    *gc.Round[*Object, *holders.Holder]
	events   map[*Object]history.Event
	revision uint64
}

// Stager is a Source that programs reach without asking the daemon, so that its
// regular files go in two steps.
type Stager interface {
	// Stage takes the first step, or returns why not. After the second it calls Conclude.
	Stage(r *Removal) error
}

func (c *Collector) stagerOf(o *Object) Stager {
	stager, _ := c.sources[o.Source].(Stager)
	return stager
}

// Prober is a Source whose objects can be in sets.
type Prober interface {
	// Probe comes before the set of a file or a directory is removed. It fails if that
	// would stop halfway. It has unheard-of entries of a directory join the set.
	Probe(id uint64) error
}

// eventOf returns the event for the removal of o.
func (c *Collector) eventOf(o *Object, seen Inspection, why occasion) history.Event {
	event := history.Event{
		Type: history.Collect, Subject: seen.Subject, Class: o.Class(), Maker: o.Maker, Heir: o.Heir, Last: o.Last, By: why.by,
		Counted: o.Flags&(gc.Reported|gc.Reopened) != 0, Scratch: o.Flags&gc.Scratch != 0,
		Expired: c.goesByExpiry(o, seen.Facts),
	}
	if why.urgency == inTheWay {
		event.Type = history.Reclaim
	}
	return event
}

// goesByExpiry reports whether an object that may go would stay without expire=.
func (c *Collector) goesByExpiry(o *Object, facts gc.Facts) bool {
	return c.PolicyOf(o).Expire > 0 && c.PolicyOf(o).Keeps(o.Flags, facts) != ""
}

// removeAlone removes an object that was judged gc.Remove.
func (c *Collector) removeAlone(o *Object, seen Inspection, why occasion) Outcome {
	event := c.eventOf(o, seen, why)
	if set := c.condemned[o]; set != nil {
		event = set.event(o)
	}
	if seen.Remove == nil {
		round := c.machine.BeginAlone(&o.Object)
		return c.stage(&Removal{[]*Object{o}, round, map[*Object]history.Event{o: event}, c.revision})
	}
	err := seen.Remove()
	switch outcomeOf(err) {
	case Removed:
		c.sources[o.Source].Forget(o.ID)
		c.history.Add(event)
	case Pending:
		c.machine.Postpone(&o.Object, state.Now())
	case Wanted:
		c.reprieve(o)
		c.machine.Retry(&o.Object, state.Now())
	case Failed:
		c.failed(o, err)
	}
	return outcomeOf(err)
}

// filesAtOnce is how many files of a set are dealt with before others are let in.
const filesAtOnce = 128

// checkSet removes the set of o if all of its files may go. It calls yield now and then.
func (c *Collector) checkSet(o *Object, why occasion, yield func()) Outcome {
	round := c.machine.Begin(&o.Object, why.urgency == inTheWay)
	if round == nil || c.paused {
		return Wanted
	}
	c.asked = state.Now()
	r := &Removal{round: round, events: map[*Object]history.Event{}, revision: c.revision}
	if !c.confirm(r, why, yield) {
		c.machine.Abandon(round, state.Now())
		return Wanted
	}
	switch {
	case len(r.Objects) == 0: // somebody else has removed them
		return Wanted
	case c.PolicyOf(o).DryRun:
		c.reportSet(r, yield)
		return Wanted
	case c.stagerOf(o) != nil:
		return c.stage(r)
	}
	return c.condemn(r, yield)
}

// confirm asks the kernel about each member of the set, and reports whether all may go.
func (c *Collector) confirm(r *Removal, why occasion, yield func()) bool {
	for i, member := range r.round.Members {
		if i%filesAtOnce == filesAtOnce-1 {
			yield()
		}
		if !c.Undisturbed(r) || member.Value.Tracked() && !c.confirmOne(r, member.Value, why, yield) {
			return false
		}
	}
	r.Objects = slices.DeleteFunc(r.Objects, func(o *Object) bool { return !o.Tracked() })
	// tmpfs counts its inode numbers up, and they are the lower half of an id.
	slices.SortFunc(r.Objects, func(a, b *Object) int { return cmp.Compare(uint32(a.ID), uint32(b.ID)) })
	return c.Undisturbed(r)
}

func (c *Collector) confirmOne(r *Removal, o *Object, why occasion, yield func()) bool {
	if err := c.sources[o.Source].(Prober).Probe(o.ID); err != nil {
		c.failed(r.round.First().Value, err)
		return false
	}
	if !o.Flags.IsPlain() {
		return true
	}
	seen, err := c.inspect(o)
	for ; errors.Is(err, ErrUnfinished); seen, err = c.inspect(o) {
		yield()
		if !o.Tracked() {
			return true
		}
	}
	if err != nil {
		return errors.Is(err, ErrGone)
	}
	defer seen.close()
	if !c.machine.Confirm(r.round, &o.Object, seen.Facts, state.Now()) {
		return false
	}
	if o.SetFiles() > 0 { // or else it is scratch
		r.Objects = append(r.Objects, o)
		r.events[o] = c.eventOf(o, seen, why)
	}
	return true
}

// Undisturbed reports whether nothing that could keep the objects has happened since they were first looked at.
func (c *Collector) Undisturbed(r *Removal) bool {
	return c.machine.Undisturbed(r.round) && c.revision == r.revision
}

// event returns the event for one of the objects.
func (r *Removal) event(o *Object) history.Event {
	event, oldest := r.events[o], r.events[r.Objects[0]]
	if len(r.Objects) > 1 {
		event.SetFiles = len(r.Objects)
	}
	if len(r.Objects) > 1 && oldest.Owner == event.Owner { // who may see the event
		event.SetOldest = oldest.Name
	}
	return event
}

// condemn decides that a set goes, and then removes its files. Whoever asks for one
// of them meanwhile has it removed first, and so has a successor: see Purge.
func (c *Collector) condemn(r *Removal, yield func()) Outcome {
	record := &journal.Condemned{Source: uint64(r.Objects[0].Source)}
	for _, o := range r.Objects {
		record.Keys = append(record.Keys, o.ID)
		c.condemned[o] = r
	}
	c.machine.Condemn(&r.Objects[0].Object)
	c.state.Journal.Append(record)
	c.state.Commit()
	for i, o := range slices.Backward(r.Objects) {
		c.Purge(o)
		if i%filesAtOnce == 0 && i > 0 {
			yield()
		}
	}
	return Removed
}

// Purge removes o now if its set is being removed.
func (c *Collector) Purge(o *Object) {
	for o.Flags&gc.Condemned != 0 && o.Tracked() {
		if c.check(o, occasion{}) != Pending {
			c.reprieve(o)
		}
	}
}

// reprieve ends the removal of a condemned object, which has proved impossible.
func (c *Collector) reprieve(o *Object) {
	delete(c.condemned, o)
	c.Unmark(o, gc.Condemned)
}

// stage has a Stager begin a removal.
func (c *Collector) stage(r *Removal) Outcome {
	if err := c.stagerOf(r.Objects[0]).Stage(r); err != nil {
		c.Conclude(r, err)
		return outcomeOf(err)
	}
	return Pending
}

// Conclude ends a removal that was staged. Unless there is an error, the objects are gone.
func (c *Collector) Conclude(r *Removal, err error) {
	switch outcomeOf(err) {
	case Removed:
		for _, o := range r.Objects {
			if source := c.sources[o.Source]; source != nil {
				source.Forget(o.ID)
			}
			c.history.Add(r.event(o))
		}
	case Failed:
		c.failed(r.Objects[0], err)
	default:
		c.machine.Abandon(r.round, state.Now())
	}
}

// failed records why o could not be removed, logs that once, and has it tried again.
func (c *Collector) failed(o *Object, err error) {
	if !o.Tracked() {
		return
	}
	if c.failures[o] == nil {
		subject, _ := c.sources[o.Source].Describe(o.ID)
		c.history.LogFailure(subject, err)
	}
	c.failures[o] = fmt.Errorf("cannot be removed: %w", err)
	c.machine.Retry(&o.Object, state.Now())
}

// Failure returns why the last attempt to remove o has failed, or nil.
func (c *Collector) Failure(o *Object) error { return c.failures[o] }
