package proc

import (
	"errors"
	"sync"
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

// stuck has the processes for which a read was given up and has not returned.
var stuck = struct {
	sync.Mutex
	pids map[int]bool
}{pids: map[int]bool{}}

func setStuck(pid int, is bool) {
	stuck.Lock()
	defer stuck.Unlock()
	if is {
		stuck.pids[pid] = true
	} else {
		delete(stuck.pids, pid)
	}
}

// Promptly returns what read finds out about a process, or ErrStuck. If the
// result comes too late, discard gets it, unless that is nil.
func Promptly[T any](pid int, read func() (T, error), discard func(T)) (T, error) {
	return within(patience, pid, read, discard)
}

// AtOnce is Promptly for a caller that holds up every request meanwhile.
func AtOnce[T any](pid int, read func() (T, error), discard func(T)) (T, error) {
	return within(patience/20, pid, read, discard)
}

func within[T any](limit time.Duration, pid int, read func() (T, error), discard func(T)) (result T, err error) {
	stuck.Lock()
	hopeless := stuck.pids[pid] || len(stuck.pids) >= maxStuck
	stuck.Unlock()
	if hopeless {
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
	timeout := time.NewTimer(limit)
	defer timeout.Stop()
	select {
	case a := <-answers:
		return a.result, a.err
	case <-timeout.C:
	}
	setStuck(pid, true)
	go func() {
		if late := <-answers; late.err == nil && discard != nil {
			discard(late.result)
		}
		setStuck(pid, false)
	}()
	return result, ErrStuck
}
