package harness

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// The programs built from tests/programs/actor.c.
const (
	ActorProgram = Bin + "/test/actor"
	StaticActor  = Bin + "/test/actor-static"
)

// Flags to open with.
const (
	Create    = unix.O_CREAT | unix.O_RDWR
	Exclusive = Create | unix.O_EXCL
)

// Actor is a process that makes the calls it is told to.
type Actor struct {
	PID int // in its own pid namespace
	Cmd *exec.Cmd
	e   *Env
	in  io.WriteCloser
	out *bufio.Reader
}

// Actor starts an actor of root's.
func (e *Env) Actor() *Actor { return e.ActorOf(0) }

// ActorOf starts an actor of a user's.
func (e *Env) ActorOf(uid int, env ...string) *Actor {
	if e.Helper(); uid != 0 {
		e.NeedRoot()
	}
	cmd := Command(uid, ActorProgram)
	cmd.Env = append(os.Environ(), env...)
	return e.Start(cmd)
}

// Shimmed starts an actor of a user's with the shim preloaded.
func (e *Env) Shimmed(uid int, env ...string) *Actor {
	return e.ActorOf(uid, append(env, "LD_PRELOAD="+Shim)...)
}

// Launch starts a command that runs an actor, and does not wait for its greeting.
func (e *Env) Launch(cmd *exec.Cmd) *Actor {
	e.Helper()
	// Unlike exec's own pipes these outlive a Wait, as a forked child needs.
	theirIn, in, err := os.Pipe()
	e.Must(err)
	out, theirOut, err := os.Pipe()
	e.Must(err)
	if cmd.Stdin, cmd.Stdout = theirIn, theirOut; cmd.Stderr == nil {
		cmd.Stderr = os.Stderr
	}
	e.Must(cmd.Start())
	theirIn.Close()
	theirOut.Close()
	a := &Actor{Cmd: cmd, e: e, in: in, out: bufio.NewReader(out)}
	e.Cleanup(func() { in.Close() }) // and till then it is not closed for being unreachable
	return a
}

// Start is Launch, and waits until the actor runs.
func (e *Env) Start(cmd *exec.Cmd) *Actor {
	e.Helper()
	a := e.Launch(cmd)
	a.PID, _ = a.Answer()
	return a
}

// Say sends a call without waiting for its answer.
func (a *Actor) Say(words ...any) {
	a.e.Helper()
	_, err := fmt.Fprintln(a.in, words...)
	a.e.Must(err)
}

// Answer waits for the result of a call.
func (a *Actor) Answer() (int, unix.Errno) {
	a.e.Helper()
	line, _ := a.out.ReadString('\n')
	n, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		a.e.Fatalf("the actor %v answered %q", a.Cmd.Args, line)
	} else if n < 0 {
		return -1, unix.Errno(-n)
	}
	return n, 0
}

// Try makes a call.
func (a *Actor) Try(words ...any) (int, unix.Errno) {
	a.e.Helper()
	if words[0] == "exec" || words[0] == "setsid" || words[0] == "raise" {
		a.e.AwaitHeard()
	}
	a.Say(words...)
	return a.Answer()
}

// Do makes a call that must succeed.
func (a *Actor) Do(words ...any) int {
	a.e.Helper()
	n, errno := a.Try(words...)
	if errno != 0 {
		a.e.Fatalf("%v: %v", words, errno)
	}
	return n
}

// Fails makes a call that must fail in one way.
func (a *Actor) Fails(want unix.Errno, words ...any) {
	a.e.Helper()
	if _, errno := a.Try(words...); errno != want {
		a.e.Fatalf("%v: got %q, want %q", words, errno, want)
	}
}

// Make creates a segment in /dev/shm, maps it and closes it, as nearly every
// program does, and returns the address. The first word is the actor's pid.
func (a *Actor) Make(name string, size int) int {
	a.e.Helper()
	fd := a.Do("open", Path(name), Exclusive|unix.O_NOFOLLOW, 0o600)
	a.Do("ftruncate", fd, size)
	address := a.Do("mmap", fd, size)
	a.AwaitSegment(name)
	a.Do("close", fd)
	a.Do("poke", address, a.PID)
	return address
}

// Attach maps the first page of a file that exists.
func (a *Actor) Attach(name string) int {
	a.e.Helper()
	fd := a.Do("open", Path(name), unix.O_RDWR)
	defer a.Do("close", fd)
	return a.Do("mmap", fd, 4096)
}

// Fork returns a child that takes over the conversation. The parent lives on.
func (a *Actor) Fork() *Actor {
	a.e.Helper()
	return &Actor{PID: a.Do("fork"), Cmd: &exec.Cmd{}, e: a.e, in: a.in, out: a.out}
}

// Kill kills the actor, and returns once it is reaped.
func (a *Actor) Kill() {
	a.e.AwaitHeard()
	if a.e.Helper(); a.Cmd.Process != nil {
		a.e.Must(a.Cmd.Process.Kill())
		_ = a.Cmd.Wait()
		return
	}
	a.e.Must(unix.Kill(a.PID, unix.SIGKILL))
	a.e.Dead(a.PID)
}

// Exit has the actor exit normally.
func (a *Actor) Exit() {
	a.e.Helper()
	a.e.AwaitHeard()
	if a.Say("exit", 0); a.Cmd.Process != nil {
		a.e.Must(a.Cmd.Wait())
	} else {
		a.e.Dead(a.PID)
	}
}

// Quit is Exit for an actor whose child has the conversation.
func (a *Actor) Quit() {
	a.e.Helper()
	a.e.AwaitHeard()
	a.e.Must(unix.Kill(a.PID, unix.SIGUSR1))
	if a.Cmd.Process != nil {
		a.e.Must(a.Cmd.Wait())
	} else {
		a.e.Dead(a.PID)
	}
}

// Stop stops a process, and waits until all its threads have stopped.
func (e *Env) Stop(pid int) {
	e.Helper()
	e.Must(unix.Kill(pid, unix.SIGSTOP))
	e.Await(fmt.Sprint("process ", pid, " has stopped"), func() bool {
		threads, _ := proc.Threads(pid)
		return !slices.ContainsFunc(threads, func(tid int) bool {
			stat, _ := os.ReadFile(proc.Path(tid, "stat"))
			return !strings.Contains(string(stat), ") T ")
		})
	})
}

// Dead waits until a process has exited.
func (e *Env) Dead(pid int) {
	e.Helper()
	e.Await(fmt.Sprint("process ", pid, " is dead"), func() bool { return !proc.Alive(pid) })
}
