package fs

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// call returns the caller's system call, if it matches and base, unless empty,
// is the last part of its path.
func (f *filesystem) call(r *fusedev.Request, base string, matches func(proc.Call) bool) (call proc.Call, ok bool) {
	tid := r.Thread().ID
	if tid == 0 {
		return call, false
	}
	// The caller goes to sleep just after it has sent the request.
	err := proc.ErrRunning
	for try := 0; try < 16 && errors.Is(err, proc.ErrRunning); try++ {
		if try >= 4 {
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it may need this processor to get there
		}
		call, err = f.calls.Peek(tid)
	}
	if err == nil && !matches(call) || err != nil && !errors.Is(err, proc.ErrRunning) {
		return call, false
	}
	r.Aside(func() {
		if err != nil {
			call, err = proc.AwaitCall(tid)
		}
		ok = err == nil && matches(call)
		if ok && base != "" {
			// Without the path, go on only where a mistake removes nothing.
			full, err := call.Resolve()
			ok = err == nil && matches(call) && path.Base(full) == base || err != nil && call.Op == proc.OpUnlink
		}
	})
	return call, ok
}
