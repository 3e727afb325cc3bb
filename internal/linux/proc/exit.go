package proc

import (
	"errors"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// WaitStatus returns how a dead process ended. Any kernel tells while it is a
// zombie, and one for which PidfdTellsStatus holds also afterwards.
func WaitStatus(pidfd, pid int, start uint64) (status int, ok bool) {
	if status, ok := reapedStatus(pidfd); ok {
		return status, true
	}
	// Signal 0 reaches a zombie, so the pid has not passed to a process in exec. Being refused shows as much.
	if err := unix.PidfdSendSignal(pidfd, 0, nil, 0); err == nil || errors.Is(err, unix.EPERM) {
		if s, err := ReadStat(pid); err == nil && s.Start == start && s.Zombie {
			return s.Status, true
		}
	}
	return reapedStatus(pidfd)
}

// reapedStatus uses PIDFD_GET_INFO, which tells the status from Linux 6.15 on,
// and only once the process has been reaped.
func reapedStatus(pidfd int) (status int, ok bool) {
	const getInfo, wantExit = 0xc040ff0b, 1 << 3
	info := struct {
		mask   uint64
		_      [52]byte
		status int32
	}{mask: wantExit}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(pidfd), getInfo, uintptr(unsafe.Pointer(&info)))
	return int(info.status), errno == 0 && info.mask&wantExit != 0
}

// PidfdTellsStatus reports whether a pidfd tells how its process ended after
// that has been reaped. It tries it on a child.
func PidfdTellsStatus() bool {
	runtime.LockOSThread()
	pid, err := Fork(forkAndExit)
	runtime.UnlockOSThread()
	if err != nil {
		return false
	}
	pidfd, openErr := unix.PidfdOpen(pid, 0)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(pid, nil, 0, nil)
	}
	if openErr != nil {
		return false
	}
	defer unix.Close(pidfd)
	_, ok := reapedStatus(pidfd)
	return ok
}

// forkAndExit returns only in the parent. The child shares the table of
// descriptors, so that it holds no copy of one that the parent has closed.
//
//go:nosplit
//go:norace
func forkAndExit() (pid uintptr, errno syscall.Errno) {
	pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, unix.CLONE_FILES|uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	for pid == 0 && errno == 0 {
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, 0, 0, 0)
	}
	return pid, errno
}
