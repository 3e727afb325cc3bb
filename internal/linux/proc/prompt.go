package proc

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// Much of /proc waits while the process in question is inside execve, and a read
// of its memory waits while that is paged out. Either can last for ever, if the
// process depends on a filesystem that has stalled.
const (
	patience = 2 * time.Second
	maxStuck = 512 // each keeps a thread
)

// ErrStuck says that a process could not be asked about in time.
var ErrStuck = errors.New("the process does not answer")

// wait is a read of a process, and how long its caller waits for it.
type wait struct {
	pid   int
	limit time.Duration
}

// stuck has the reads that were given up and have not returned.
var stuck = struct {
	sync.Mutex
	waits map[wait]bool
}{waits: map[wait]bool{}}

var timeouts atomic.Uint64

// Timeouts counts the reads that were given up.
func Timeouts() uint64 { return timeouts.Load() }

func setStuck(w wait, is bool) {
	stuck.Lock()
	defer stuck.Unlock()
	if is {
		stuck.waits[w] = true
	} else {
		delete(stuck.waits, w)
	}
}

// isHopeless reports whether the process has outlasted as long a wait already. A shorter
// one proves nothing: a process with many mappings, or a busy machine, is only slow.
func (w wait) isHopeless() bool {
	stuck.Lock()
	defer stuck.Unlock()
	return stuck.waits[w] || stuck.waits[wait{w.pid, patience}] || len(stuck.waits) >= maxStuck
}

// Promptly returns what read finds out about a process, or ErrStuck. If the
// result comes too late, discard gets it, unless that is nil.
func Promptly[T any](pid int, read func() (T, error), discard func(T)) (T, error) {
	return within(wait{pid, patience}, read, discard)
}

// AtOnce is Promptly for a caller that holds up every request meanwhile.
func AtOnce[T any](pid int, read func() (T, error), discard func(T)) (T, error) {
	return within(wait{pid, patience / 20}, read, discard)
}

func within[T any](w wait, read func() (T, error), discard func(T)) (result T, err error) {
	if w.isHopeless() {
		return result, ErrStuck
	}
	type answer struct {
		result T
		err    error
	}
	answers := make(chan answer, 1)
	go func() {
		result, err := read()
		answers <- answer{result, err}
	}()
	timeout := time.NewTimer(w.limit)
	defer timeout.Stop()
	select {
	case a := <-answers:
		return a.result, a.err
	case <-timeout.C:
	}
	timeouts.Add(1)
	setStuck(w, true)
	go func() {
		if late := <-answers; late.err == nil && discard != nil {
			discard(late.result)
		}
		setStuck(w, false)
	}()
	return result, ErrStuck
}
