package fs

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// A request does not say which system call it is part of, so that is read from /proc.

// peek returns the call of a thread that has sent a request, or proc.ErrRunning.
func (f *filesystem) peek(tid int) (call proc.Call, err error) {
	// The caller goes to sleep just after it has sent the request.
	err = proc.ErrRunning
	for try := 0; try < 16 && errors.Is(err, proc.ErrRunning); try++ {
		if try >= 4 {
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it may need this processor to get there
		}
		call, err = f.calls.Peek(tid)
	}
	return call, err
}

// call returns the caller's system call, if it matches.
func (f *filesystem) call(r *fusedev.Request, matches func(proc.Call) bool) (call proc.Call, ok bool) {
	tid := r.Thread().ID
	call, err := f.peek(tid)
	if errors.Is(err, proc.ErrRunning) {
		r.Aside(func() { call, err = proc.AwaitCall(tid) })
	}
	return call, err == nil && matches(call)
}

// callWithPaths is call, and reads the paths too. They are empty if they cannot be read.
func (f *filesystem) callWithPaths(r *fusedev.Request, matches func(proc.Call) bool) (call proc.Call, ok bool) {
	call, ok = f.call(r, matches)
	if ok {
		r.Aside(func() { call = call.WithPaths() })
	}
	return call, ok && matches(call)
}
