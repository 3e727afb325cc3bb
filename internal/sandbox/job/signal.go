package job

import (
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const lastSignal = 64

// action is the kernel's struct sigaction. A handler of 0 is SIG_DFL.
type action struct{ handler, flags, restorer, mask uintptr }

const sigIgnore = 1

func bit(sig syscall.Signal) uint64 { return 1 << (sig - 1) }

// ignoredSignals returns the signals that this process was started with ignored,
// as by nohup. Go leaves the evidence only for SIGHUP, SIGINT, those of job
// control and the C library's own. A shell that ignores SIGINT for a background
// job does so for SIGQUIT too.
func ignoredSignals() (set uint64) {
	for sig := syscall.Signal(1); sig <= lastSignal; sig++ {
		var current action
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&current)), 8, 0, 0)
		if current.handler == sigIgnore {
			set |= bit(sig)
		}
	}
	if set&bit(unix.SIGINT) != 0 {
		set |= bit(unix.SIGQUIT)
	}
	return set
}

func forwardable() (all []os.Signal) {
	for sig := syscall.Signal(1); sig <= lastSignal; sig++ {
		// The runtime sends itself SIGURG, and C libraries reserve 32 and 33.
		if sig != unix.SIGKILL && sig != unix.SIGSTOP && sig != unix.SIGCHLD && sig != unix.SIGURG && sig != 32 && sig != 33 {
			all = append(all, sig)
		}
	}
	return all
}

// forward passes on each signal that the command has not got by itself.
func forward(signals <-chan os.Signal, pid, pidfd int, w *witness) {
	stopping := false
	for received := range signals {
		sig := received.(syscall.Signal)
		group, _ := unix.Getpgid(pid)
		// A SIGCONT erases a stop signal from the witness, which then looks as if
		// it was sent here alone. So a stop from here is always undone from here.
		if w.saw(sig) && group == unix.Getpgrp() && (sig != unix.SIGCONT || !stopping) {
			continue
		}
		_ = unix.PidfdSendSignal(pidfd, sig, nil, 0) // it has ended
		if sig == unix.SIGCONT || sig == unix.SIGTSTP || sig == unix.SIGTTIN || sig == unix.SIGTTOU {
			stopping = sig != unix.SIGCONT
		}
	}
}

// Raise lets sig have its default effect on this process, without a core dump.
// It returns once the process is continued, or if it is immune, as pid 1 is.
func Raise(sig syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var standard, ours action
	var only, mask unix.Sigset_t
	only.Val[0] = bit(sig)
	if sig < unix.SIGSTOP || sig > unix.SIGTTOU {
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&standard)), uintptr(unsafe.Pointer(&ours)), 8, 0, 0)
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &only, &mask)
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), sig)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil)
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&ours)), 0, 8, 0, 0)
}
