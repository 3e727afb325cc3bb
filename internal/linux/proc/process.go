package proc

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Process is a process, with a pidfd that becomes readable once all its threads
// have exited. The receiver must close FD.
type Process struct {
	Stat
	PID     int
	FD      int
	UID     uint32
	Cgroups Cgroups
}

// Thread is a thread that has made a request, as the kernel names it.
type Thread struct {
	ID  int // 0 if it is outside this pid namespace
	UID uint32
}

// Caller returns the process of a thread that is blocked in a request to the
// daemon. Such a thread cannot go away, and its process cannot complete an
// exec, so this never waits.
func Caller(thread Thread) (Process, error) {
	tid := thread.ID
	p := Process{PID: tid, UID: thread.UID}
	var err error
	// Only a process's first thread has a pidfd of this kind. Kernels disagree
	// on the error for the others.
	p.FD, err = unix.PidfdOpen(tid, 0)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		p.PID, _, err = readStatus(tid)
		if err == nil {
			p.FD, err = unix.PidfdOpen(p.PID, 0)
		}
	}
	if err != nil {
		return Process{}, err
	}
	p.Stat, err = ReadStat(p.PID)
	if err == nil {
		p.Cgroups, err = ReadCgroups(tid)
	}
	if err != nil {
		unix.Close(p.FD)
		return Process{}, err
	}
	return p, nil
}

var errHidden = errors.New("the process lives, but /proc does not show it")

// Find returns a pidfd and the stat of the living process with this pid, or an
// error for which Vanished holds. It may wait; see ReadStat.
func Find(pid int) (p Process, err error) {
	p.PID = pid
	p.FD, err = unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.EINVAL) {
		err = unix.ESRCH // the pid is a thread's by now
	}
	if err != nil {
		return Process{}, err
	}
	// A process that still lives after the read is the one that was read.
	p.Stat, err = ReadStat(pid)
	if Exited(p.FD) {
		err = unix.ESRCH
	} else if Vanished(err) {
		err = errHidden // only the pidfd may say that it is dead
	}
	if err != nil {
		unix.Close(p.FD)
		return Process{}, err
	}
	return p, nil
}

// Open is Find, with the uid and cgroups as far as they can be read. It waits
// only for a moment, and then returns ErrStuck.
func Open(pid int) (Process, error) {
	return Promptly(pid, func() (Process, error) {
		p, err := Find(pid)
		if err == nil {
			_, p.UID, _ = readStatus(pid)
			p.Cgroups, _ = ReadCgroups(pid)
		}
		return p, err
	}, func(late Process) { unix.Close(late.FD) })
}

// Exited reports whether the process of a pidfd is dead. A zombie is.
func Exited(pidfd int) bool {
	fds := []unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}
	for {
		if n, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// Alive reports whether some living process may have this pid. It never waits.
func Alive(pid int) bool {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return !Vanished(err) && !errors.Is(err, unix.EINVAL)
	}
	defer unix.Close(fd)
	return !Exited(fd)
}

// MayMount reports whether a thread has CAP_SYS_ADMIN in this process's user
// namespace. An ordinary container's root has uid 0, but not that.
func MayMount(tid int) bool {
	var caps [2]unix.CapUserData
	if tid == 0 || unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(tid)}, &caps[0]) != nil {
		return false
	}
	theirs, err := os.Readlink(Path(tid, "ns/user"))
	ours, _ := os.Readlink("/proc/self/ns/user")
	// A kernel without user namespaces has neither link.
	return caps[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0 && theirs == ours && (err == nil || errors.Is(err, unix.ENOENT))
}
