package store

import (
	"errors"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

var errCannotJoin = errors.New("cannot start a process in the caller's cgroup")

// exitCannotJoin is the child's exit code for errCannotJoin; others are errnos.
const exitCannotJoin = 255

// childPlan is all that the child needs, prepared by the parent.
type childPlan struct {
	clone            cloneArgs
	parent, join, fd uintptr
	r                Range
	scoreFile        [32]byte
	score, self      [4]byte
}

// cloneArgs is struct clone_args.
type cloneArgs struct {
	flags, pidfd, childTID, parentTID, exitSignal, stack, stackSize, tls, setTID, setTIDSize, cgroup uint64
}

// allocateInChild forks a child that calls fallocate and exits. It starts in the
// cgroup directory into, or moves by writing to join, unless they are -1.
//
// The child does not exec, which would cost several milliseconds for each
// fallocate, and it cannot be a thread or a vfork, which share an account with
// the daemon.
func allocateInChild(into, join, fd int, r Range) error {
	plan := &childPlan{parent: uintptr(unix.Getpid()), join: uintptr(join), fd: uintptr(fd), r: r}
	copy(plan.scoreFile[:], "/proc/self/oom_score_adj")
	copy(plan.score[:], "1000")
	copy(plan.self[:], "0")
	plan.clone.exitSignal = uint64(unix.SIGCHLD)
	if into >= 0 {
		plan.clone.flags, plan.clone.cgroup = unix.CLONE_INTO_CGROUP, uint64(into)
	}

	// The thread stays locked because its end would kill the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	pid, err := proc.Fork(func() (uintptr, syscall.Errno) { return forkAndAllocate(plan) })
	if err != nil {
		return errCannotJoin
	}
	abandoned := killIfAbandoned(pid, r)
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(pid, &status, 0, nil); err == nil {
			break
		} else if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	switch {
	case status.Signaled() && abandoned:
		return unix.EINTR
	case status.Signaled():
		return unix.ENOMEM
	case status.ExitStatus() == exitCannotJoin:
		return errCannotJoin
	case status.ExitStatus() != 0:
		return unix.Errno(status.ExitStatus())
	}
	return nil
}

// killIfAbandoned returns once the child has ended, or has been killed.
func killIfAbandoned(child int, r Range) (killed bool) {
	pidfd, err := unix.PidfdOpen(child, 0)
	if err != nil {
		return false
	}
	defer unix.Close(pidfd)
	const everyMilliseconds = 10
	for {
		if ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, everyMilliseconds); ended > 0 {
			return false
		}
		if r.Abandoned() {
			return unix.Kill(child, unix.SIGKILL) == nil
		}
	}
}

// forkAndAllocate returns only in the parent. The child may not allocate, grow
// its stack or write a pointer: it makes raw system calls and nothing else.
//
//go:nosplit
//go:norace
//go:nocheckptr
func forkAndAllocate(p *childPlan) (pid uintptr, errno syscall.Errno) {
	if p.clone.flags != 0 {
		pid, _, errno = syscall.RawSyscall(unix.SYS_CLONE3, uintptr(unsafe.Pointer(&p.clone)), unsafe.Sizeof(p.clone), 0)
	} else {
		pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	}
	if pid != 0 || errno != 0 {
		return pid, errno
	}

	// A child that outlived the worker could extend a file that the successor
	// has truncated since, and would keep the FUSE device open.
	_, _, _ = syscall.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0)
	parent, _, _ := syscall.RawSyscall(unix.SYS_GETPPID, 0, 0, 0)
	cwd := unix.AT_FDCWD
	score, _, _ := syscall.RawSyscall(unix.SYS_OPENAT, uintptr(cwd), uintptr(unsafe.Pointer(&p.scoreFile)), unix.O_WRONLY)
	_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, score, uintptr(unsafe.Pointer(&p.score)), 4)
	if int(p.join) >= 0 {
		_, _, errno = syscall.RawSyscall(unix.SYS_WRITE, p.join, uintptr(unsafe.Pointer(&p.self)), 1)
	}
	code := uintptr(exitCannotJoin)
	if errno == 0 && parent == p.parent {
		_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE_RANGE, 0, p.fd-1, 0)
		_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE_RANGE, p.fd+1, 1<<31, 0)
		_, _, errno = syscall.RawSyscall6(unix.SYS_FALLOCATE, p.fd, uintptr(p.r.Mode), uintptr(p.r.Offset), uintptr(p.r.Length), 0, 0)
		code = uintptr(errno)
	}
	for {
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, code, 0, 0)
	}
}
