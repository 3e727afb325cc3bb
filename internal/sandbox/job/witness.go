package job

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// witness is a process in the command's group that nobody signals by pid. So if
// it has a signal pending, that was sent to the whole group or job, and the
// command has it too. Nothing else tells kill(pid) from kill(-pgid).
//
// Being there, it also kills the command if this process is killed, which a
// command that changed its uid would otherwise survive, and wakes this process
// if the command ends while it is stopped.
type witness struct {
	pid    int
	socket int // ours; -1 if there is no witness

	parent   uintptr
	watched  [2]unix.PollFd // its end of the socket, and the command
	asked    uint64         // a signal set
	patience unix.Timespec
	name     [16]byte
	argv     []byte
}

// patience covers a launcher that signals a job's processes one by one.
const patience = 10 * time.Millisecond

// startWitness never fails: without a witness every signal is passed on.
func startWitness(command int) *witness {
	w := &witness{socket: -1, parent: uintptr(os.Getpid()), patience: unix.NsecToTimespec(int64(patience))}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return w
	}
	defer unix.Close(ends[1])
	w.watched = [2]unix.PollFd{{Fd: int32(ends[1]), Events: unix.POLLIN}, {Fd: int32(command), Events: unix.POLLIN}}
	// It takes another name, or pkill shmgc would look like a signal to the group.
	// The strings in os.Args are the kernel's own copy, one after the other.
	copy(w.name[:], "(witness)")
	size := 0
	for _, arg := range os.Args {
		size += len(arg) + 1
	}
	w.argv = unsafe.Slice(unsafe.StringData(os.Args[0]), size)
	w.pid, err = proc.Fork(w.forkAndWatch)
	if err != nil {
		unix.Close(ends[0])
	} else {
		w.socket = ends[0]
	}
	return w
}

// saw reports whether the witness got sig, and makes it forget that.
func (w *witness) saw(sig syscall.Signal) bool {
	set := bit(sig)
	message := unsafe.Slice((*byte)(unsafe.Pointer(&set)), 8)
	if unix.Send(w.socket, message, unix.MSG_NOSIGNAL) != nil {
		return false
	}
	n, _ := unix.Read(w.socket, message)
	return n == len(message) && set == uint64(sig)
}

func (w *witness) stop() {
	if w.socket >= 0 {
		_ = unix.Kill(w.pid, unix.SIGKILL) // it is our child, and not reaped
		_, _ = unix.Wait4(w.pid, nil, 0, nil)
	}
}

// forkAndWatch returns only in the parent. The child keeps every signal blocked,
// and is bound as that of forkAndExec is.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (w *witness) forkAndWatch() (pid uintptr, errno syscall.Errno) {
	pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		return pid, errno
	}
	socket, command := uintptr(w.watched[0].Fd), uintptr(w.watched[1].Fd)
	low, high := min(socket, command), max(socket, command)
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, 0, low-1, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, low+1, high-1, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, high+1, 1<<31, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&w.name)), 0, 0, 0, 0)
	for i := range len(w.argv) - 1 {
		w.argv[i] = w.name[min(i, len(w.name)-1)]
	}
	asked := uintptr(unsafe.Pointer(&w.asked))
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&w.watched)), 2, 0, 0, 0, 0)
		if w.watched[0].Revents != 0 {
			if n, _, _ := syscall.RawSyscall6(unix.SYS_READ, socket, asked, 8, 0, 0, 0); n != 8 {
				_, _, _ = syscall.RawSyscall6(unix.SYS_PIDFD_SEND_SIGNAL, command, uintptr(unix.SIGKILL), 0, 0, 0, 0)
				_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
			}
			sig, _, _ := syscall.RawSyscall6(unix.SYS_RT_SIGTIMEDWAIT, asked, 0, uintptr(unsafe.Pointer(&w.patience)), 8, 0, 0)
			w.asked = uint64(sig)
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, socket, asked, 8, 0, 0, 0)
		} else if parent, _, _ := syscall.RawSyscall6(unix.SYS_GETPPID, 0, 0, 0, 0, 0, 0); w.watched[1].Revents != 0 && parent == w.parent {
			// Again and again, since the parent may be just about to stop.
			_, _, _ = syscall.RawSyscall6(unix.SYS_KILL, parent, uintptr(unix.SIGCONT), 0, 0, 0, 0)
			_, _, _ = syscall.RawSyscall6(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&w.patience)), 0, 0, 0, 0, 0)
		}
	}
}
