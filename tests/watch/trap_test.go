package watch_test

import (
	"bytes"
	"os"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// trap holds a daemon at a step of a removal, which a test could otherwise only hit
// by luck. It is a seccomp filter, which all that the test starts from now on inherits.
type trap struct {
	e        *Env
	listener uintptr
	armedFor atomic.Int32
	caught   chan trappedCall
}

// The steps are the system calls that name an alias.
const (
	beforeSetAside = unix.SYS_RENAMEAT2
	beforeUnlink   = unix.SYS_UNLINKAT
	noStep         = -1
)

// trappedCall is the kernel's struct seccomp_notif.
type trappedCall struct {
	id            uint64
	thread, flags uint32
	number, arch  int32
	address       uint64
	args          [6]uint64
}

func setTrap(e *Env) *trap {
	e.NeedRoot()
	runtime.LockOSThread() // the filter is this thread's
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: beforeSetAside, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: beforeUnlink, Jt: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	if errno != 0 {
		e.Lacks("seccomp notifications: " + errno.Error())
	}
	t := &trap{e: e, listener: listener, caught: make(chan trappedCall, 1)}
	t.armedFor.Store(noStep)
	go t.serve()
	return t
}

func (t *trap) serve() {
	for {
		var call trappedCall
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, t.listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call)))
		switch {
		case errno != 0: // the caller was interrupted
		case isAlias(call.name()) && t.armedFor.CompareAndSwap(call.number, noStep):
			t.caught <- call
		default:
			t.release(call)
		}
	}
}

// name returns the name that a call gives, or unlinks.
func (c trappedCall) name() string {
	address := c.args[1]
	if c.number == beforeSetAside {
		address = c.args[3]
	}
	memory, err := os.Open(proc.Path(int(c.thread), "mem"))
	if err != nil {
		return ""
	}
	defer memory.Close()
	text := make([]byte, unix.NAME_MAX+1)
	_, _ = memory.ReadAt(text, int64(address)) // it may end with its page
	name, _, _ := bytes.Cut(text, []byte{0})
	return string(name)
}

// catch runs cause, and returns when a daemon has come to step.
func (t *trap) catch(step int32, cause func()) (call trappedCall) {
	t.e.Helper()
	t.armedFor.Store(step)
	cause()
	select {
	case call = <-t.caught:
	case <-time.After(Slow(30 * time.Second)):
		t.e.Fatal("no removal came to the step")
	}
	return call
}

// release lets a call go on, unless its caller has been killed.
func (t *trap) release(call trappedCall) {
	response := struct {
		id, value    uint64
		errno, flags uint32
	}{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, t.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&response)))
}
