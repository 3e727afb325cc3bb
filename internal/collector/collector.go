// Package collector runs the rule of package gc for a daemon's files and SysV
// segments. It records who holds what, has each object inspected when it is
// due, and has it removed when the rule says so.
//
// Everything here runs with the lock of package state held, unless it says otherwise.
package collector

import (
	"fmt"
	"time"

	"shmgc/gc"
	"shmgc/internal/base/quota"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/state"
)

// MaxHolds bounds the pairs of a holder and an object. Past a user's share of
// it, objects are kept.
const MaxHolds = 8 << 20

// tracked is the part of an Object that the rule knows.
type tracked = gc.Object[*Object, *holders.Holder]

// holdings is what one holder holds here.
type holdings = gc.Holder[*Object, *holders.Holder]

// Collector is the rule's machine, and all that drives it.
type Collector struct {
	state   *state.State
	holders *holders.Table
	history *history.History
	sources map[SourceID]Source
	// policies has those of the sources that have their own.
	policies map[SourceID]*gc.Policy

	// INVARIANT: machine.Check passes.
	machine gc.Machine[*Object, *holders.Holder]
	// INVARIANT: each key of holdings is alive, and is the Value of its entry.
	holdings map[*holders.Holder]*holdings
	// departed has those of the dead that have written a plain file, for facts that come late.
	departed holders.Recent[*holdings]
	pins     timedPins
	// INVARIANT: each hold and each of pins has taken one unit of holds.
	holds *quota.Quota

	// INVARIANT: each key of these two is tracked.
	condemned map[*Object]*Removal // nil for the predecessor's
	failures  map[*Object]error

	timer   *time.Timer // nil until Start
	armed   gc.Time     // when timer fires; 0 if it does not
	working bool        // a goroutine is in work
	paused  bool

	revision uint64
	asked    gc.Time
}

// New returns a Collector with nothing tracked, and adds it to the state.
func New(s *state.State, table *holders.Table, past *history.History) *Collector {
	c := &Collector{
		state: s, holders: table, history: past, sources: map[SourceID]Source{}, policies: map[SourceID]*gc.Policy{},
		holdings: map[*holders.Holder]*holdings{}, holds: quota.New(MaxHolds),
		condemned: map[*Object]*Removal{}, failures: map[*Object]error{},
		pins: timedPins{map[*Object][]*holders.Holder{}, map[*holders.Holder]map[*Object]bool{}},
	}
	s.Add(c)
	table.AfterDeath(c.died)
	return c
}

// SetPolicy puts a policy in force.
func (c *Collector) SetPolicy(p gc.Policy) {
	c.revision++
	c.machine.SetPolicy(p, state.Now())
}

// Policy returns the policy of the objects that have none of their own.
func (c *Collector) Policy() *gc.Policy { return c.machine.Policy() }

// PolicyOf returns the policy that is in force for o.
func (c *Collector) PolicyOf(o *Object) *gc.Policy { return c.machine.PolicyOf(&o.Object) }

// Govern gives o a policy of its own.
func (c *Collector) Govern(o *Object, p *gc.Policy) { c.machine.Govern(&o.Object, p, state.Now()) }

// GovernNew has Govern called for each object of a source that is tracked from now on.
func (c *Collector) GovernNew(source SourceID, p *gc.Policy) { c.policies[source] = p }

// Pause has holders recorded as ever, but no removal begun from now on.
func (c *Collector) Pause() {
	c.paused = true
	c.revision++
}

// Finish pauses, and removes the rest of each set that is half removed. It comes
// before programs can reach the store by themselves.
func (c *Collector) Finish() {
	c.Pause()
	for o := range c.condemned {
		c.Purge(o)
		c.state.Step()
	}
}

// Start begins to collect. It is called without the lock.
func (c *Collector) Start() {
	c.state.Lock()
	defer c.state.Unlock()
	if c.paused {
		c.Finish()
		return
	}
	c.timer = time.AfterFunc(time.Hour, c.work)
	c.timer.Stop()
	c.state.BeforeUnlock(c.arm)
}

// arm sees to it that work runs when the next object is due.
func (c *Collector) arm() {
	due, ok := c.machine.Deadline()
	if ok && !c.paused && !c.working && (c.armed == 0 || due < c.armed) {
		c.armed = max(due, 1)
		c.timer.Reset(due - state.Now())
	}
}

// work checks every object that is due. It is called without the lock.
func (c *Collector) work() {
	c.state.Lock()
	defer c.state.Unlock()
	if c.working {
		return
	}
	c.working = true
	for !c.paused {
		due := c.machine.Next(state.Now())
		if due == nil {
			break
		}
		if isDone, isDue := c.machine.Ripen(due); isDue {
			c.checkSet(due.Value, occasion{}, c.state.Yield)
		} else if !isDone {
			c.check(due.Value, occasion{})
		}
		c.state.Yield()
	}
	c.timer.Stop()
	c.working, c.armed = false, 0
}

// Check implements state.Part.
func (c *Collector) Check() error {
	holds := 0
	for h, held := range c.holdings {
		if !h.Alive() || held.Value != h {
			return fmt.Errorf("%+v holds as %+v", h, held.Value)
		}
		if err := held.Check(); err != nil {
			return err
		}
		holds += held.Len()
	}
	for o, processes := range c.pins.byObject {
		for _, h := range processes {
			if !h.Alive() || !c.pins.byProcess[h][o] || o.Flags&gc.PinnedWhile == 0 {
				return fmt.Errorf("the pin of %+v on object %d is out of place", h, o.ID)
			}
		}
		holds += len(processes)
	}
	if taken := MaxHolds - c.holds.Free(); taken != holds {
		return fmt.Errorf("%d holds have taken %d units", holds, taken)
	}
	return c.machine.Check()
}
