package job

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// step is a system call for the child to make.
type step struct {
	trap, a, b, c, d uintptr
	what             string // for the error; a step without it may fail
}

// plan is all that the child does, prepared by the parent.
type plan struct {
	steps  []step
	parent uintptr
	report uintptr // a pipe, on which a failure sends result
	result [2]uintptr

	shell           *byte
	programs        []*byte // the first that exists is run; the last is nil
	argv, envp      []*byte // argv[0] is spare, for running a script
	ignore, restore action
	mask            unix.Sigset_t
	memory          []any // that steps point to
}

func (p *plan) add(what string, trap uintptr, args ...uintptr) {
	args = append(args, 0, 0, 0, 0)
	p.steps = append(p.steps, step{trap, args[0], args[1], args[2], args[3], what})
}

func (p *plan) text(s string) uintptr {
	bytes := append([]byte(s), 0)
	p.memory = append(p.memory, bytes)
	return uintptr(unsafe.Pointer(&bytes[0]))
}

// start forks and execs by hand, because only a process with one thread can
// enter a user namespace, and package syscall has no step for that.
func (j *Job) start(place Place) (pid int, err error) {
	var report [2]int
	if err := unix.Pipe2(report[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	failures := os.NewFile(uintptr(report[0]), "report")
	defer failures.Close()
	here, _ := unix.Open(".", unix.O_PATH|unix.O_CLOEXEC, 0)
	defer unix.Close(here)

	p := &plan{parent: uintptr(os.Getpid()), report: uintptr(report[1]), ignore: action{handler: sigIgnore}}
	if place != Here {
		p.enter(place, here)
	}
	p.add("tie the command to shmgc", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
	p.restoreInherited(j.inherited, j.ignored)
	p.shell, _ = syscall.BytePtrFromString("/bin/sh")
	p.programs, _ = syscall.SlicePtrFromStrings(append(j.staged, j.Path)) // these came from the kernel, so have no NUL
	p.argv, _ = syscall.SlicePtrFromStrings(slices.Concat([]string{"sh"}, j.argv))
	p.envp, _ = syscall.SlicePtrFromStrings(os.Environ())

	// Go has raised the limit on open files. An exec puts it back, even one that fails.
	_ = syscall.Exec("", nil, nil)
	pid, err = proc.Fork(p.forkAndExec)
	unix.Close(report[1])
	if err != nil {
		return 0, fmt.Errorf("start a process: %w", err)
	}
	if n, _ := failures.Read(unsafe.Slice((*byte)(unsafe.Pointer(&p.result)), unsafe.Sizeof(p.result))); n == 0 {
		return pid, nil
	}
	_, _ = unix.Wait4(pid, nil, 0, nil)
	if failed, errno := int(p.result[0]), syscall.Errno(p.result[1]); failed < len(p.steps) {
		return 0, errors.New(p.steps[failed].what + ": " + errno.Error())
	}
	return 0, ExecError{j.argv[0], syscall.Errno(p.result[1])}
}

func (p *plan) enter(place Place, here int) {
	if !sameFile(place.User, "/proc/self/ns/user") {
		p.add("enter the sandbox's user namespace", unix.SYS_SETNS, uintptr(place.User), unix.CLONE_NEWUSER)
	}
	if !sameFile(place.IPC, "/proc/self/ns/ipc") {
		p.add("enter the sandbox's IPC namespace", unix.SYS_SETNS, uintptr(place.IPC), unix.CLONE_NEWIPC)
	}
	if !sameFile(place.Mount, "/proc/self/ns/mnt") {
		p.add("enter the sandbox's mount namespace", unix.SYS_SETNS, uintptr(place.Mount), unix.CLONE_NEWNS)
		// That has left any chroot, and the working directory.
		p.add("enter the sandbox's root", unix.SYS_FCHDIR, uintptr(place.Root))
		p.add("enter the sandbox's root", unix.SYS_CHROOT, p.text("."))
		p.add("", unix.SYS_FCHDIR, uintptr(here)) // stays if the directory has no path any more
		if dir, err := unix.Getwd(); err == nil {
			p.add("", unix.SYS_CHDIR, p.text(dir))
		}
	}
}

func sameFile(fd int, path string) bool {
	a, errA := os.Stat(proc.FDPath(fd))
	b, errB := os.Stat(path)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

func (p *plan) restoreInherited(fds []int, ignored uint64) {
	for _, fd := range fds {
		p.add("pass on a descriptor", unix.SYS_FCNTL, uintptr(fd), unix.F_SETFD, 0)
	}
	p.memory = append(p.memory, p) // which puts p where it cannot move
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		wanted := &p.restore
		if ignored&bit(syscall.Signal(sig)) != 0 {
			wanted = &p.ignore
		}
		p.add("", unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(wanted)), 0, 8)
	}
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, nil, &p.mask) // only reads
	p.add("", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&p.mask)), 0, 8)
}

// forkAndExec returns only in the parent. The child may not allocate, grow its
// stack or write a pointer: it makes raw system calls and nothing else.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (p *plan) forkAndExec() (pid uintptr, errno syscall.Errno) {
	pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		return pid, errno
	}
	i := 0
	for ; i < len(p.steps); i++ {
		s := &p.steps[i]
		if _, _, errno = syscall.RawSyscall6(s.trap, s.a, s.b, s.c, s.d, 0, 0); errno != 0 && s.what != "" {
			break
		}
	}
	// If the parent died before the tie was made, nobody wants the command.
	if parent, _, _ := syscall.RawSyscall6(unix.SYS_GETPPID, 0, 0, 0, 0, 0, 0); i == len(p.steps) && parent == p.parent {
		argv, envp := uintptr(unsafe.Pointer(&p.argv[0])), uintptr(unsafe.Pointer(&p.envp[0]))
		var program uintptr
		errno = unix.ENOENT
		for next := 0; next < len(p.programs)-1 && (errno == unix.ENOENT || errno == unix.ENOTDIR); next++ {
			program = uintptr(unsafe.Pointer(p.programs[next]))
			_, _, errno = syscall.RawSyscall6(unix.SYS_EXECVE, program, argv+8, envp, 0, 0, 0)
		}
		if errno == unix.ENOEXEC { // a script without #!, as for execvp
			*(*uintptr)(unsafe.Pointer(&p.argv[1])) = program
			_, _, _ = syscall.RawSyscall6(unix.SYS_EXECVE, uintptr(unsafe.Pointer(p.shell)), argv, envp, 0, 0, 0)
		}
	}
	p.result = [2]uintptr{uintptr(i), uintptr(errno)}
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, p.report, uintptr(unsafe.Pointer(&p.result)), unsafe.Sizeof(p.result), 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 1, 0, 0, 0, 0, 0)
	}
}
