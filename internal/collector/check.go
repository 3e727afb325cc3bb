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
	// Facts.Use is gc.Unused, unless the object is for a Stager to remove.
	Remove func() error
	// Close ends the inspection. It may be nil.
	Close func()
}

// SetSource says where the objects of one kind come from, or with nil that there are no more.
func (c *Collector) SetSource(id SourceID, source Source) {
	if source == nil {
		delete(c.sources, id)
		delete(c.policies, id)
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

// CheckOverdue repeats the last check of o, which its source could not answer.
func (c *Collector) CheckOverdue(o *Object) {
	if o.Unheld() {
		c.check(o, occasion{urgency: overdue})
	}
}

// occasion is why objects are checked.
type occasion struct {
	urgency
	by *holders.Holder // the process that they are inTheWay of
}

// inspect asks the kernel about o. If there is no answer, it has dealt with o.
func (c *Collector) inspect(o *Object) (seen Inspection, err error) {
	c.state.Step()
	source := c.sources[o.Source]
	seen, err = source.Inspect(o.ID)
	switch {
	case errors.Is(err, ErrGone):
		source.Forget(o.ID)
	case errors.Is(err, ErrUnfinished):
		c.machine.Postpone(&o.Object, state.Now())
	case err != nil:
		c.machine.Retry(&o.Object, state.Now())
	default:
		c.Mark(o, seen.Lasting)
	}
	return seen, err
}

func (seen Inspection) close() {
	if seen.Close != nil {
		seen.Close()
	}
}

// check applies the rule to o. If that is in a set, it is left for checkSet.
func (c *Collector) check(o *Object, why occasion) Outcome {
	if c.paused && o.Flags&gc.Condemned == 0 {
		return Wanted
	}
	seen, err := c.inspect(o)
	if err != nil {
		return outcomeOf(err)
	}
	defer seen.close()
	used := o.Used
	verdict := c.machine.Judge(&o.Object, seen.Facts, state.Now(), why.urgency != routine)
	switch {
	case verdict == gc.Remove:
		return c.removeAlone(o, seen, why)
	case verdict == gc.Report:
		c.report(o, c.eventOf(o, seen, why), seen.Facts.Key)
	case o.Flags&gc.Condemned != 0: // it has come into use behind the mount
		c.reprieve(o)
	case c.PolicyOf(o).Expire > 0 && (o.Used != used || o.State() == gc.Kept):
		c.saveFacts(o)
	}
	return Wanted
}

// Settle checks o if the last word on it may be out of date.
func (c *Collector) Settle(o *Object) {
	if s := o.State(); s == gc.Unchecked || s == gc.Busy {
		c.check(o, occasion{})
	}
}
