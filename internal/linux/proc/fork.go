package proc

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Fork calls fork with every signal blocked on this thread, so that
// none runs Go's handlers in a child that has no runtime. The caller has
// locked its thread.
func Fork(fork func() (uintptr, syscall.Errno)) (pid int, err error) {
	var all, saved unix.Sigset_t
	all.Val[0] = ^uint64(0)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &saved); err != nil {
		return 0, err
	}
	child, errno := fork()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &saved, nil) // worked a moment ago
	if errno != 0 {
		return 0, errno
	}
	return int(child), nil
}
