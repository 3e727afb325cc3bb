package watch_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// A question makes a watcher catch up, which would hide its lateness. So nothing
// in this file asks the daemon anything, once that has started.

const playProgram = Bin + "/test/play"

// player is a session that tests/programs/play.c leads.
type player struct {
	e   *Env
	cmd *exec.Cmd
	out *bufio.Reader
}

// play starts a script, through the command in wrapper if there is one.
func play(e *Env, script string, wrapper ...string) *player {
	e.Helper()
	cmd := Session(Command(e.JobUser, slices.Concat(wrapper, []string{playProgram}, strings.Fields(script))...))
	out, err := cmd.StdoutPipe()
	e.Must(err)
	cmd.Stderr = os.Stderr
	e.Must(cmd.Start())
	return &player{e, cmd, bufio.NewReader(out)}
}

// paused waits until the next process of the script pauses, and returns its pid.
func (p *player) paused() int {
	p.e.Helper()
	line, _ := p.out.ReadString('\n')
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		p.e.Fatalf("a step failed: %q in: %s", line, strings.Join(p.cmd.Args, " "))
	}
	return pid
}

// kill kills the leader, and reaps it.
func (p *player) kill() {
	p.e.Must(p.cmd.Process.Kill())
	_ = p.cmd.Wait()
}

// playToPause is play, and waits for the first pause.
func playToPause(e *Env, script string, wrapper ...string) *player {
	e.Helper()
	p := play(e, script, wrapper...)
	p.paused()
	return p
}

// playToEnd lets a paused process take its remaining steps.
func playToEnd(e *Env, pid int) {
	e.Helper()
	e.Must(unix.Kill(pid, unix.SIGUSR1))
	e.Dead(pid)
}

// makeSegment has the steps by which nearly every program makes a segment.
func makeSegment(name string) string { return " open " + name + " rwcn size map touch close " }

// numbered returns so many names with one prefix.
func numbered(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

// missingOf returns those of names that are not in /dev/shm.
func missingOf(names []string) []string { return slices.DeleteFunc(slices.Clone(names), Exists) }

// holdsWithin reports whether a condition came to hold in time.
func holdsWithin(limit time.Duration, holds func() bool) bool {
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > Slow(limit) {
			return false
		}
	}
	return true
}

// outwait returns when every orphan of this moment has had a Quick grace twice.
// It leaks canaries, whose makers live longer and longer if a watcher misses them.
func outwait(e *Env) {
	e.Helper()
	for life, collected := 20, 0; collected < 2; {
		maker := play(e, fmt.Sprint("remove canary", makeSegment("canary"), "sleep ", life, " die")).cmd
		e.Dead(maker.Process.Pid)
		if holdsWithin(time.Second, func() bool { return !Exists("canary") }) {
			collected++
		} else if life *= 3; life > 10_000 {
			e.Fatal("nothing is collected any more")
		}
		_ = maker.Wait() // only now, since an older kernel tells how a process ended only until then
	}
	e.Await("no name is set aside", func() bool { return len(aliasesLeft(e)) == 0 })
}

// allStay fails the test unless each name outlasts the collector.
func allStay(e *Env, names ...string) {
	e.Helper()
	outwait(e)
	if missing := missingOf(names); len(missing) > 0 {
		e.Fatalf("%d of %d were removed: %v", len(missing), len(names), missing)
	}
}

// allGo fails the test unless each name is collected, and says why one was not.
func allGo(e *Env, names ...string) {
	e.Helper()
	if !holdsWithin(15*time.Second, func() bool { return !slices.ContainsFunc(names, Exists) }) {
		left := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !Exists(name) })
		e.Fatalf("%d of %d stay: %v; the first: %s", len(left), len(names), left, e.Entry(left[0]).Reason)
	}
}

// isAlias reports whether a name is one that a watcher gives a file which it sets aside.
func isAlias(name string) bool { return strings.HasPrefix(name, ".shmgc-removing-") }

func aliasesLeft(e *Env) []string {
	return slices.DeleteFunc(e.Names(), func(name string) bool { return !isAlias(name) })
}

// watchWithFeed watches /dev/shm, with or without the process feed. The test is Watched.
func watchWithFeed(e *Env, feed bool, options ...string) {
	e.Helper()
	e.Unhurried = true
	if feed {
		e.Watch(Shm, options...)
	} else { // the kernel gives the feed only to the host's network namespace
		e.NeedRoot()
		e.Run("unshare", "--net", Shmgc, "watch", "-o", strings.Join(append(options, "log="+LogFile), ","))
		e.Cleanup(func() { e.Equal("the worker has panicked", strings.Contains(e.Log(), "panic"), false) })
	}
	e.Equal("the feed", e.Status().ProcessFeed, feed)
}

// withAndWithoutFeed runs test twice.
func withAndWithoutFeed(t *testing.T, test func(e *Env, feed bool)) {
	t.Parallel()
	t.Run("feed", func(t *testing.T) { Watched(t, func(e *Env) { test(e, true) }) })
	t.Run("no_feed", func(t *testing.T) { Watched(t, func(e *Env) { test(e, false) }) })
}
