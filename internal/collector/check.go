package collector

import (
	"errors"
	"time"

	"shmgc/gc"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/state"
)

// SourceID says where an object comes from. The numbers are saved.
type SourceID uint32

// The sources. Each tmpfs of a watcher has a higher number.
const (
	Files SourceID = iota // of a mount
	Segments
)

// Source is where objects come from.
type Source interface {
	// Object returns the object with this id, or nil.
	Object(id uint64) *Object
	// Inspect asks the kernel about an object. It returns ErrGone if that has ceased to exist.
	Inspect(id uint64) (Inspection, error)
	// Owner returns the user whose object it is, and when it last changed.
	Owner(id uint64) (uint32, time.Time, error)
	Describer
	// Forget drops an object that was removed, or found gone.
	Forget(id uint64)
}

// ErrGone says that somebody else has removed an object.
var ErrGone = errors.New("it is gone")

// ErrUnfinished says that an inspection or a removal has got further, and is to be repeated.
var ErrUnfinished = errors.New("it takes more than one go")

// Inspection is what the kernel says of an object. As far as the kernel allows,
// that stays true until Close.
type Inspection struct {
	Facts   gc.Facts
	Subject history.Subject
	// Lasting are flags that the object is to have from now on.
	Lasting gc.Flags
	// Remove removes the object, or fails if it has come into use. It is set if
	// Facts.Use is gc.Unused. It calls done once the object is gone, which may be
	// later and with the lock taken anew, or never.
	Remove func(done func()) error
	// Close ends the inspection. It may be nil.
	Close func()
}

// SetSource says where the objects of one kind come from, or with nil that there are no more.
func (c *Collector) SetSource(id SourceID, source Source) {
	if source == nil {
		delete(c.sources, id)
	} else {
		c.sources[id] = source
	}
}

// urgency says whether a check waives the grace, and why.
type urgency int

const (
	routine  urgency = iota
	overdue          // its grace was over when its source had to put the check off
	inTheWay         // somebody wants its name or its space
)

// outcome is what has come of a check.
type outcome int

const (
	stays outcome = iota
	removed
	unfinished
)

// CheckOverdue repeats the last check of o, which its source could not answer.
func (c *Collector) CheckOverdue(o *Object) {
	if o.Unheld() {
		c.check(o, overdue, nil)
	}
}

// check applies the rule to o. by is the process
// that it is inTheWay of. This is the only place where the daemon
// removes anything of its own accord.
func (c *Collector) check(o *Object, why urgency, by *holders.Holder) (result outcome) {
	if c.paused {
		return stays
	}
	c.state.Step()
	source := c.sources[o.Source]
	seen, err := source.Inspect(o.ID)
	if errors.Is(err, ErrGone) {
		source.Forget(o.ID)
		return stays
	}
	if err != nil {
		return c.putOff(o, err)
	}
	if seen.Close != nil {
		defer seen.Close()
	}
	c.Mark(o, seen.Lasting)

	verdict := c.machine.Judge(&o.Object, seen.Facts, state.Now(), why != routine)
	event := history.Event{Type: history.Collect, Subject: seen.Subject, Class: o.Class(), Maker: o.Maker, Heir: o.Heir, Last: o.Last, By: by}
	if why == inTheWay {
		event.Type = history.Reclaim
	}
	switch verdict {
	case gc.Leave:
		return stays
	case gc.Report:
		c.saveFacts(o)
		c.report(o, event, seen.Facts.Key)
		return stays
	}

	event.Counted = o.Flags&(gc.Reported|gc.Reopened) != 0
	err = seen.Remove(func() {
		source.Forget(o.ID)
		c.history.Add(event)
		result = removed
	})
	if result != removed {
		return c.putOff(o, err)
	}
	return removed
}

// putOff has o checked again: soon after ErrUnfinished, and otherwise after a
// pause, since the kernel gave no answer.
func (c *Collector) putOff(o *Object, err error) outcome {
	if errors.Is(err, ErrUnfinished) {
		c.machine.Postpone(&o.Object, state.Now())
		return unfinished
	}
	c.machine.Judge(&o.Object, gc.Facts{Use: gc.Unconfirmed}, state.Now(), false)
	return stays
}

// Settle checks o if the last word on it may be out of date.
func (c *Collector) Settle(o *Object) {
	if s := o.State(); s == gc.Unchecked || s == gc.Busy {
		c.check(o, routine, nil)
	}
}
