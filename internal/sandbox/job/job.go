// Package job runs a command in other namespaces so that neither the command
// nor whoever started this process can tell that something stands between them.
//
// The command stays in this process's group, so the terminal's signals reach it
// directly. A signal that was sent to this process alone is passed on; a witness
// tells the two apart. Its stops and its end are repeated here, for the shell.
package job

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/text"
	"shmgc/internal/linux/proc"
)

// ExecError says that the command itself could not be run.
type ExecError struct {
	Name string
	Err  syscall.Errno
}

func (e ExecError) Error() string {
	if e.NotFound() && !strings.Contains(e.Name, "/") {
		return text.Escape(e.Name) + ": command not found"
	}
	return text.Escape(e.Name) + ": " + e.Err.Error()
}

// NotFound tells a missing command from one that is not executable.
func (e ExecError) NotFound() bool { return e.Err == unix.ENOENT || e.Err == unix.ENOTDIR }

// Job is a command to run.
type Job struct {
	Path string // of the program, or "" if only the sandbox may have it
	argv []string
	// staged are the paths to try first. They are in the sandbox's own directory.
	staged []string

	inherited []int  // descriptors above stderr that are the command's
	ignored   uint64 // signals, likewise
	signals   chan os.Signal
	catching  sync.WaitGroup
}

// Place is where a job runs: descriptors of namespaces and of a root directory.
type Place struct {
	User, Mount, IPC, Root int
}

// Here is the Place that this process is in.
var Here = Place{-1, -1, -1, -1}

// New finds the command as a shell would, where the directory private will be the
// sandbox's own. From now on signals are held for the command, and no other child
// gets the descriptors that this process was started with.
func New(argv []string, private string) (*Job, error) {
	j := &Job{argv: argv, ignored: ignoredSignals(), signals: make(chan os.Signal, 64)}
	j.find(argv[0], private)
	if j.Path == "" && len(j.staged) == 0 {
		return nil, ExecError{argv[0], unix.ENOENT}
	}
	// Each signal takes a round trip to a thread of the runtime, so do it meanwhile.
	j.catching.Go(func() { signal.Notify(j.signals, forwardable()...) })
	inherited, err := Inherited()
	for _, fd := range inherited {
		unix.CloseOnExec(fd)
	}
	j.inherited = inherited
	return j, err
}

// Inherited returns the descriptors above stderr that a child of this process would get.
func Inherited() (fds []int, err error) {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds, err
}

// find takes the first executable of that name in PATH, else the first file.
func (j *Job) find(name, private string) {
	if strings.Contains(name, "/") || name == "" {
		j.Path = name
		return
	}
	for dir := range strings.SplitSeq(cmp.Or(os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin"), ":") {
		path := filepath.Join(dir, name)
		if strings.HasPrefix(path, private+"/") {
			j.staged = append(j.staged, path)
		} else if info, err := os.Stat(path); err == nil && !info.IsDir() {
			if unix.Access(path, unix.X_OK) == nil {
				j.Path = path
				return
			}
			j.Path = cmp.Or(j.Path, path)
		}
	}
}

// Run runs the command and returns how it ended. It gives up this process's
// descriptors except stderr, so that a reader sees when the command closes one.
// The calling goroutine keeps its thread, whose end would kill the command.
func (j *Job) Run(place Place) (unix.WaitStatus, error) {
	runtime.LockOSThread()
	j.catching.Wait()
	pid, err := j.start(place)
	if err != nil {
		return 0, err
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		_ = unix.Kill(pid, unix.SIGKILL) // it is our child, and not reaped
		return 0, fmt.Errorf("watch the command: %w", err)
	}
	w := startWitness(pidfd)
	defer w.stop()
	j.letGo()
	go forward(j.signals, pid, pidfd, w)
	for {
		var status unix.WaitStatus
		switch _, err := unix.Wait4(pid, &status, unix.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, fmt.Errorf("wait for the command: %w", err)
		case !status.Stopped():
			return status, nil
		case !proc.Exited(pidfd):
			Raise(status.StopSignal())
		}
	}
}

func (j *Job) letGo() {
	for _, fd := range j.inherited {
		unix.Close(fd)
	}
	if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Dup3(null, 0, 0), unix.Dup3(null, 1, 0)
		unix.Close(null)
	}
}
