// Package state is a worker's one lock, and the transaction that goes with it.
//
// All that a worker knows is divided among parts: the process table, the names,
// the collector and so on. A part is used only with the lock held, and appends
// each change to the journal. Unlock commits, so a successor sees what was done
// under one holding of the lock either whole or not at all.
//
// On a mount nothing waits for another process while it has the lock, with two exceptions
// that give up after 100 ms: sending the supervisor a descriptor, and looking for a process
// in another IPC namespace. A watcher holds up no program, and waits as proc.Promptly does.
// Background work calls Yield after each object, 128 files of a set, or 256 names of one file.
//
// Only a holder's death, the start and the end of a round, and a rewrite of the journal go
// through many objects in one turn.
package state

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/checked"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
)

// Part is a piece of what a worker knows.
type Part interface {
	// Save appends the records from which Restore rebuilds the part as it is now.
	Save()
	// Restore applies a record, or returns errors.ErrUnsupported for another part's kind.
	Restore(r journal.Record) error
	// Check verifies the invariants that the part's struct states.
	Check() error
}

// Upgrader is a Part that has something to make up for after a journal of an older format.
type Upgrader interface {
	// Upgrade follows the last Restore. It errs on the side of keeping.
	Upgrade(format int)
}

// State is the lock, the journal and the parts.
type State struct {
	Journal *journal.Journal

	mu      sync.Mutex
	waiting atomic.Int32  // goroutines that found mu locked
	steps   atomic.Uint64 // see Step

	// Guarded by mu.
	parts        []Part
	beforeUnlock []func()
	nextCheck    time.Duration
}

// New returns a State without parts.
func New(j *journal.Journal) *State { return &State{Journal: j} }

// Add adds a part. Its records may refer to those of the parts added before it.
func (s *State) Add(p Part) { s.parts = append(s.parts, p) }

// BeforeUnlock has fn called at the end of every transaction.
func (s *State) BeforeUnlock(fn func()) { s.beforeUnlock = append(s.beforeUnlock, fn) }

// handOff is how long a goroutine spins for the lock. That is about one
// object's check, and less than it costs to fall asleep and be woken.
const handOff = 60 * time.Microsecond

func spinUntil(done func() bool) bool {
	for end := Now() + handOff; !done(); {
		if Now() > end {
			return false
		}
	}
	return true
}

// Lock takes the lock.
func (s *State) Lock() {
	if s.mu.TryLock() {
		return
	}
	s.waiting.Add(1)
	if !spinUntil(s.mu.TryLock) {
		s.mu.Lock()
	}
	s.waiting.Add(-1)
}

// Unlock commits and unlocks.
func (s *State) Unlock() {
	if checked.Enabled {
		s.assertInvariants()
	}
	rewriteDue := s.Journal.Commit()
	if rewriteDue {
		s.Rewrite()
	}
	for _, fn := range s.beforeUnlock {
		fn()
	}
	s.mu.Unlock()
}

// Commit makes what was done so far count, and keeps the lock.
func (s *State) Commit() { s.Journal.Commit() }

// Do runs fn with the lock.
func (s *State) Do(fn func()) {
	s.Lock()
	defer s.Unlock()
	fn()
}

// Yield lets waiting requests go first. It is for long work in the background.
func (s *State) Yield() {
	s.Unlock()
	s.LetOthersIn()
	s.Lock()
}

// LetOthersIn gives those who wait for the lock a moment to take it. It is called without the lock.
func (s *State) LetOthersIn() {
	served := func() bool { return s.waiting.Load() == 0 }
	if !served() && !spinUntil(served) {
		for i := 0; i < 100 && !served(); i++ {
			runtime.Gosched()
		}
	}
}

// Step says that long work which cannot Yield has got further.
func (s *State) Step() { s.steps.Add(1) }

// AwaitSignOfLife returns once the lock could be had, or whoever has it has made
// a Step, or has given up on a process that is stuck. It is called without the lock.
func (s *State) AwaitSignOfLife() {
	progress := func() uint64 { return s.steps.Load() + proc.Timeouts() }
	before := progress()
	had := make(chan struct{})
	go s.Do(func() { close(had) })
	for progress() == before {
		select {
		case <-had:
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Rewrite starts a new journal from the parts as they are.
func (s *State) Rewrite() {
	s.Journal.Rewrite(func() {
		for _, p := range s.parts {
			p.Save()
		}
	})
}

// Restore replays an earlier worker's records, or only those that every version
// shares. After an error a holder may be missing, so the parts must not be started.
func (s *State) Restore(log []byte, frozenOnly bool) error {
	var owners [256]Part // by kind of record
	err := journal.Replay(log, frozenOnly, func(r journal.Record) error {
		owner := &owners[journal.KindOf(r)]
		if *owner != nil {
			return (*owner).Restore(r)
		}
		for _, p := range s.parts {
			if err := p.Restore(r); !errors.Is(err, errors.ErrUnsupported) {
				*owner = p
				return err
			}
		}
		return errors.ErrUnsupported
	})
	if err != nil || frozenOnly || journal.VersionOf(log) == journal.Version {
		return err
	}
	for _, p := range s.parts {
		if outdated, ok := p.(Upgrader); ok {
			outdated.Upgrade(journal.VersionOf(log))
		}
	}
	return nil
}

// Check verifies the invariants of every part.
func (s *State) Check() error {
	for _, p := range s.parts {
		if err := p.Check(); err != nil {
			return fmt.Errorf("an invariant of %T is broken: %w", p, err)
		}
	}
	return nil
}

// assertInvariants checks after every transaction, unless the state is so large
// that doing so would take most of the time.
func (s *State) assertInvariants() {
	start := Now()
	if start < s.nextCheck {
		return
	}
	if err := s.Check(); err != nil {
		panic(err)
	}
	if took := Now() - start; took > time.Millisecond {
		s.nextCheck = Now() + 4*took
	}
}

// clockBase makes Now read CLOCK_MONOTONIC at the price of Go's own clock.
var clockBase = func() time.Time {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts) // cannot fail for this clock
	return time.Now().Add(-time.Duration(ts.Nano()))
}()

// Now reads a clock that all workers share, so that its readings can be saved.
func Now() time.Duration { return time.Since(clockBase) }
