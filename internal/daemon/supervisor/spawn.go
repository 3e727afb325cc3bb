package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/proc"
)

const (
	startTimeout = 20 * time.Second
	exitTimeout  = 30 * time.Second

	// FlushStage is the first argument of the process that runs Flush.
	FlushStage = "__flush"
)

// worker is one worker process.
type worker struct {
	pid      int
	started  time.Time
	messages chan link.Message // closed when its socket is
	exited   chan struct{}     // closed once it can be reaped, which is left to await

	ready         link.Ready // zero until it serves
	complaint     string     // why it could not start
	noPassthrough bool       // that is why
	hung          bool
	upgradeTo     int // the program that is to replace it, or -1
	reaped        bool
	status        unix.WaitStatus

	mu     sync.Mutex // keeps quit from a closed socket
	socket link.Socket
}

// start starts a worker and waits until it serves. Even after an error there is
// an s.worker to await.
func (s *Supervisor) start() error {
	w := &worker{started: time.Now(), messages: make(chan link.Message, 64), exited: make(chan struct{}), upgradeTo: -1}
	s.worker = w
	if err := s.spawn(w); err != nil {
		w.reaped, w.status, w.complaint = true, 1<<8, "cannot start a worker: "+err.Error()
		return errors.New(w.complaint)
	}
	if s.config.LeaveCgroup {
		if err := leaveCgroup(w.pid); err != nil {
			s.log.Warn("leave_cgroup: the worker may be killed with its container", "error", err)
		}
	}
	timeout := time.AfterFunc(startTimeout, func() { _ = unix.Kill(w.pid, unix.SIGKILL) })
	defer timeout.Stop()
	err := w.socket.SendJSON(link.KindHello, s.nextHello(w.pid))
	for node, fd := range s.kept {
		err = errors.Join(err, w.socket.SendKeep(node, fd))
	}
	if err != nil {
		w.kill()
	}
	for m := range w.messages {
		s.receive(w, m)
		if w.ready.Version != "" {
			s.hello.NewOptions = false
			if !s.hello.Lingering {
				s.hello.Absence = nil
			}
			return nil
		}
	}
	timeout.Stop()
	s.await(w)
	if w.noPassthrough {
		return NoPassthroughError{errors.New(w.end())}
	}
	return errors.New(w.end())
}

// maxWorkersNamed bounds link.Absence.Workers.
const maxWorkersNamed = 64

// nextHello returns the Hello for a worker that has just been started.
func (s *Supervisor) nextHello(pid int) link.Hello {
	if absence := s.hello.Absence; absence != nil && len(absence.Workers) < maxWorkersNamed {
		absence.Workers = append(absence.Workers, pid)
	}
	hello := s.hello
	hello.Kept, hello.Program, hello.Optional = len(s.kept), s.program, nil
	for _, number := range []int{link.FDTree, link.FDOpens} {
		if s.files[number] >= 0 {
			hello.Optional = append(hello.Optional, number)
		}
	}
	s.hello.Restarts++
	s.hello.Drop = ""
	if !s.hello.Lingering {
		s.closeFile(link.FDOpens) // this worker takes its events, so no later one could rely on it
	}
	return hello
}

// NoPassthroughError says that a mount failed because it demanded passthrough.
type NoPassthroughError struct{ error }

func (s *Supervisor) spawn(w *worker) error {
	ours, theirs, err := link.Pair()
	if err != nil {
		return err
	}
	defer unix.Close(theirs)
	null, err := os.Open(os.DevNull)
	if err != nil {
		ours.Close()
		return err
	}
	defer null.Close()
	files := []uintptr{null.Fd(), s.logFile.Fd(), s.logFile.Fd(), uintptr(theirs)}
	for _, fd := range s.files[link.FDSocket+1:] {
		files = append(files, uintptr(fd)) // -1 is left closed
	}
	withoutSetuidFixup(func() {
		w.pid, err = syscall.ForkExec(proc.FDPath(link.FDProgram), []string{"shmgc", link.Stage, s.hello.Dir, s.program},
			&syscall.ProcAttr{Dir: "/", Env: os.Environ(), Files: files, Sys: &syscall.SysProcAttr{Setsid: true}})
	})
	if err != nil {
		ours.Close()
		return err
	}
	w.socket = ours
	go func() {
		for m, err := ours.Receive(); err == nil; m, err = ours.Receive() {
			w.messages <- m
		}
		close(w.messages)
		// The pid stays the worker's until await reaps it, so kill is always safe.
		for errors.Is(unix.Waitid(unix.P_PID, w.pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		}
		close(w.exited)
	}()
	return nil
}

// withoutSetuidFixup runs fn on a thread whose children keep their capabilities
// when they change their filesystem uid, as store.As needs.
func withoutSetuidFixup(fn func()) {
	const noSetuidFixup = 1 << 2
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	bits, _ := unix.PrctlRetInt(unix.PR_GET_SECUREBITS, 0, 0, 0, 0)
	if unix.Prctl(unix.PR_SET_SECUREBITS, uintptr(bits|noSetuidFixup), 0, 0, 0) == nil {
		defer func() { _ = unix.Prctl(unix.PR_SET_SECUREBITS, uintptr(bits), 0, 0, 0) }()
	}
	fn()
}

func (s *Supervisor) receive(w *worker, m link.Message) {
	switch m.Kind {
	case link.KindReady:
		_ = json.Unmarshal(m.Body, &w.ready) // if unreadable, it never counts as ready
	case link.KindError:
		w.complaint = string(m.Body)
	case link.KindNoPassthrough:
		w.noPassthrough = true
	case link.KindMadeWay:
		reason := string(m.Body)
		s.MadeWay.Store(&reason)
	case link.KindQuit:
		s.Stop()
	case link.KindKeep:
		if fd, ok := s.kept[m.Node()]; ok {
			unix.Close(fd)
			delete(s.kept, m.Node())
		}
		if m.FD >= 0 {
			s.kept[m.Node()] = m.FD
			s.depot.put(keptName(m.Node()), m.FD)
		}
	}
}

// await takes in w's last messages and reaps it. No successor may start before,
// since a dying worker could still read a request or write the journal.
func (s *Supervisor) await(w *worker) (exited bool) {
	timeout := time.NewTimer(exitTimeout)
	defer timeout.Stop()
	for messages := w.messages; !w.reaped; {
		select {
		case m, ok := <-messages:
			s.receive(w, m)
			if !ok {
				messages = nil
			}
		case <-w.exited:
			for m := range w.messages {
				s.receive(w, m)
			}
			_, _ = unix.Wait4(w.pid, &w.status, 0, nil) // it is a zombie, so this does not wait
			w.mu.Lock()
			w.socket.Close()
			w.reaped = true
			w.mu.Unlock()
		case <-timeout.C:
			return false
		}
	}
	return true
}

func (w *worker) kill() {
	if !w.reaped {
		_ = unix.Kill(w.pid, unix.SIGKILL) // it is our child, and not reaped
	}
}

// quit tells w to exit, and gives it descriptors for its stand-in.
func (w *worker) quit(how link.Quit, files map[int]int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reaped {
		return
	}
	for number, fd := range files {
		_ = w.socket.SendFile(number, fd) // or else it has exited already
	}
	_ = w.socket.Send(link.KindQuit, []byte(how))
}

// failed reports whether w's end counts as a failure. Being killed while it
// serves does not: that is somebody's decision, and the successor will serve too.
func (w *worker) failed() bool {
	killed := w.status.Signaled() && w.status.Signal() == unix.SIGKILL && !w.hung
	return w.ready.Version == "" || !killed && time.Since(w.started) < healthyAfter
}

func (w *worker) end() string {
	switch {
	case w.complaint != "":
		return w.complaint
	case w.hung:
		return "the worker hung"
	case w.status.Signaled():
		return "the worker got " + unix.SignalName(w.status.Signal())
	}
	return fmt.Sprintf("the worker exited with status %d", w.status.ExitStatus())
}

// runProgram runs an open shmgc program briefly, without the FUSE device.
func runProgram(program int, timeout time.Duration, args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	fd, err := unix.FcntlInt(uintptr(program), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "shmgc")
	defer file.Close()
	cmd := exec.CommandContext(ctx, proc.FDPath(3), args...)
	cmd.Args[0], cmd.ExtraFiles = "shmgc", []*os.File{file}
	return cmd.Run()
}

// prepareUpgrade reports whether the program at the supervisor's path can replace w.
func (s *Supervisor) prepareUpgrade(w *worker) bool {
	program, err := unix.Open(s.program, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil {
		if err = runProgram(program, link.CheckTime, link.Stage, link.CheckArg); err != nil {
			unix.Close(program)
		}
	}
	if err != nil {
		s.log.Error("not upgrading: the program cannot be a worker", "program", s.program, "error", err)
		return false
	}
	w.upgradeTo = program
	return true
}

// upgrade starts a worker from program, or failing that from the one before.
func (s *Supervisor) upgrade(program int) {
	previous := s.files[link.FDProgram]
	s.files[link.FDProgram] = program
	if err := s.start(); err != nil {
		s.log.Error("the upgrade failed; going back to the previous program", "program", s.program, "error", err)
		s.files[link.FDProgram], previous = previous, program
	} else {
		s.log.Info("upgraded", "program", s.program, "version", s.worker.ready.Version)
	}
	unix.Close(previous)
}

// flush has the cached path write back its dirty pages. Another process does
// it: one that waits on the mount while it holds the device might never exit.
func (s *Supervisor) flush() {
	if err := runProgram(s.files[link.FDProgram], time.Minute, FlushStage, s.hello.Dir); err != nil {
		s.log.Warn("cannot write back mapped pages", "error", err)
	}
}

// Flush writes back the dirty pages of the filesystem that dir is on.
func Flush(dir string) error {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Syncfs(fd)
}
