// Package collector runs the rule of package gc against the real world: it
// identifies callers, hears of their deaths, has objects examined when they are
// due, records events, and saves all of it for the next worker.
//
// The Collector is the worker's one lock. Every method, and every method of a
// Thing or Source, runs with it held unless it says otherwise. Nothing waits
// for another process with the lock held, and background work holds it for one
// object at a time. Unlock commits what was saved, so a successor sees whole
// operations only.
package collector

import (
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/quota"
	"shmgc/internal/control"
	"shmgc/internal/state/journal"
	"shmgc/mountopts"
)

// MaxHolds bounds the pairs of a holder and an object. Past a user's share of
// it, objects are kept.
const MaxHolds = 8 << 20

// Collector is the state that files and segments share.
type Collector struct {
	Journal *journal.Journal
	FDs     *quota.Quota // descriptors that stay open on a user's behalf
	Log     *slog.Logger

	mu      sync.Mutex
	waiting atomic.Int32 // goroutines that found mu locked

	aside    func(func()) bool
	config   mountopts.Config
	machine  gc.Machine[Thing, *Who]
	removed  gc.Memory[uint64, Removed]
	sources  []Source
	holders  holders
	history  history
	warnings []string

	timer   *time.Timer
	armed   gc.Time // when timer fires; 0 if it does not
	working bool    // a goroutine is in work, or Start has not been called
}

// New returns a Collector with nothing tracked. aside is fusedev.Conn.Aside.
func New(config mountopts.Config, j *journal.Journal, log *slog.Logger, fds int, aside func(func()) bool) (*Collector, error) {
	c := &Collector{Journal: j, FDs: quota.New(fds), Log: log, aside: aside, working: true}
	c.SetConfig(config)
	return c, c.holders.init()
}

// Close frees a Collector that was never started.
func (c *Collector) Close() { unix.Close(c.holders.epoll) }

// handOff is how long a goroutine spins for the lock. That is about one
// object's check, and less than it costs to fall asleep and be woken.
const handOff = 60 * time.Microsecond

func spinUntil(done func() bool) bool {
	for end := now() + handOff; !done(); {
		if now() > end {
			return false
		}
	}
	return true
}

// Lock takes the worker's lock.
func (c *Collector) Lock() {
	if !c.mu.TryLock() {
		c.waiting.Add(1)
		if !spinUntil(c.mu.TryLock) {
			c.mu.Lock()
		}
		c.waiting.Add(-1)
	}
}

// Unlock commits, sees to it that due objects get examined, and unlocks.
func (c *Collector) Unlock() {
	if c.Journal.Commit() {
		c.Journal.Rewrite(c.save)
	}
	if at, ok := c.machine.Deadline(); ok && !c.working && (c.armed == 0 || at < c.armed) {
		c.armed = max(at, 1)
		c.timer.Reset(at - now())
	}
	c.mu.Unlock()
}

// Yield lets waiting requests go first. It is for long work in the background.
func (c *Collector) Yield() {
	c.Unlock()
	if served := func() bool { return c.waiting.Load() == 0 }; !served() && !spinUntil(served) {
		for i := 0; i < 100 && !served(); i++ {
			runtime.Gosched()
		}
	}
	c.Lock()
}

// Start begins to collect. It is called without the lock.
func (c *Collector) Start() {
	c.Lock()
	defer c.Unlock()
	c.timer, c.working = time.AfterFunc(time.Hour, c.work), false
	c.timer.Stop()
	go c.holders.await(c.work)
}

func (c *Collector) work() {
	c.Lock()
	defer c.Unlock()
	c.reap()
	if c.working {
		return
	}
	c.working = true
	for o := c.machine.Next(now()); o != nil; o = c.machine.Next(now()) {
		c.check(o.Value, false, nil)
		c.Yield()
	}
	c.timer.Stop()
	c.working, c.armed = false, 0
}

// clockBase makes now read CLOCK_MONOTONIC, which every worker shares, at the
// price of Go's own clock.
var clockBase = func() time.Time {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts) // cannot fail for this clock
	return time.Now().Add(-time.Duration(ts.Nano()))
}()

func now() gc.Time { return time.Since(clockBase) }

// Config returns the options in force.
func (c *Collector) Config() *mountopts.Config { return &c.config }

// SetConfig puts options in force.
func (c *Collector) SetConfig(config mountopts.Config) {
	c.config = config
	c.removed.Window = config.UnlinkWindow
	c.machine.SetPolicy(gc.Policy{
		Grace: config.Grace, Keep: config.Keep, KeepKeys: config.KeepKeys,
		KeepPlain: config.KeepPlain, DefaultKeep: config.DefaultKeep, DryRun: config.DryRun,
	}, now())
	c.Journal.Begin(journal.Options).Text(config.String()).End()
}

// Totals returns the sums of the events so far.
func (c *Collector) Totals() control.Totals { return c.history.totals }

// Warn logs a lasting problem, and has shmgc status show it from now on.
func (c *Collector) Warn(text string) {
	if !slices.Contains(c.warnings, text) {
		c.warnings = append(c.warnings, text)
		c.Log.Warn(text)
		c.Journal.Begin(journal.Warning).Text(text).End()
	}
}

// Report fills in the part of a status that the collector knows.
func (c *Collector) Report(s *control.Status, viewer Viewer) {
	s.Options, s.DryRun = c.config.String(), c.config.DryRun
	s.Holders = len(c.holders.byKey)
	s.Totals, s.Leakers = c.history.totals, c.history.topLeakers(viewer)
	s.Warnings = append([]string{}, c.warnings...)
}

// Viewer is a user who asks about objects.
type Viewer uint32

var daemonUID = Viewer(unix.Geteuid())

// Admin reports whether v is root, or the user whose daemon this is.
func (v Viewer) Admin() bool { return v == 0 || v == daemonUID }

// Owns reports whether v may pin, and see the holders of, what owner owns.
func (v Viewer) Owns(owner uint32) bool { return v.Admin() || uint32(v) == owner }
