package proc

import (
	"errors"
	"os"
	"strings"
	"unsafe"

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

// Open is Find, with the uid and cgroups as far as they can be read.
func Open(pid int) (Process, error) {
	p, err := Find(pid)
	if err == nil {
		_, p.UID, _ = readStatus(pid)
		p.Cgroups, _ = ReadCgroups(pid)
	}
	return p, err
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

const maxFamily = 256

var errFamily = errors.New("the process it was forked from cannot be seen")

// Family returns the process that pid was forked from if pid has not exec'd
// since, and so on upward. After an error the list is incomplete, and its
// pidfds must still be closed. It may wait; see ReadStat.
func Family(pid int, s Stat) (family []Process, err error) {
	if !s.Forked {
		return nil, nil
	}
	exe, _, exeErr := Link(pid, "exe")
	for s.Forked {
		if s.Parent == 0 || len(family) == maxFamily {
			return family, errFamily
		}
		parent, err := Open(s.Parent)
		if Vanished(err) {
			break
		} else if err != nil {
			return family, err
		}
		// An orphan's parent is not its forker, and runs some other program.
		// Where that cannot be told, the parent counts.
		other, _, err := Link(parent.PID, "exe")
		if parent.Start > s.Start || err == nil && exeErr == nil && program(other) != program(exe) {
			unix.Close(parent.FD)
			break
		}
		family, s = append(family, parent), parent.Stat
	}
	return family, nil
}

func program(exe string) string { return strings.TrimSuffix(exe, " (deleted)") }

// WaitStatus returns how a dead process ended, where the kernel tells.
func WaitStatus(pidfd, pid int, start uint64) (status int, ok bool) {
	status, ok = reapedStatus(pidfd)
	if ok {
		return status, true
	}
	// Signal 0 reaches a zombie, so the pid has not passed to a process in exec.
	if unix.PidfdSendSignal(pidfd, 0, nil, 0) == nil {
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
