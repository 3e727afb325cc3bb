//go:build apps

package apps_test

import (
	"slices"
	"strings"
	"testing"

	. "shmgc/tests/harness"
)

// The policies, as their options spell them.
const (
	dead      = "collect=dead"
	keepPlain = "keep_plain"
	crashed   = "collect=crashed"
)

// A setup is what serves /dev/shm in one run of a test.
type setup struct {
	command string // mount or watch, or tmpfs for no daemon
	policy  string
	options string // what a user types to get that policy from that command
}

// bareTmpfs shows what a test's programs do by themselves.
var bareTmpfs = setup{command: "tmpfs"}

var setups = []setup{
	{"mount", dead, ""},
	{"mount", keepPlain, "keep_plain"},
	{"mount", crashed, "collect=crashed"},
	{"watch", dead, "collect=dead"},
	{"watch", keepPlain, "collect=dead,keep_plain"},
	{"watch", crashed, ""},
}

// eachPolicy runs test on a bare tmpfs, and on both engines under each of policies, by default all.
func eachPolicy(t *testing.T, test func(*Env, setup), policies ...string) {
	t.Parallel()
	t.Run("tmpfs", func(t *testing.T) { Isolated(t, func(e *Env) { test(e, bareTmpfs) }) })
	for _, s := range setups {
		if len(policies) == 0 || slices.Contains(policies, s.policy) {
			t.Run(s.command+","+s.policy, func(t *testing.T) { s.run(t, test) })
		}
	}
}

func (s setup) run(t *testing.T, test func(*Env, setup)) {
	if s.command == "watch" {
		Watched(t, func(e *Env) { test(e, s) })
	} else {
		Isolated(t, func(e *Env) { test(e, s) })
	}
}

// start starts the daemon with a short grace. Nothing then asks it anything, which might hurry it.
func (s setup) start(e *Env, options ...string) {
	e.Helper()
	e.Unhurried = true
	all := strings.Join(append([]string{Quick, s.options}, options...), ",")
	switch s.command {
	case "mount":
		e.Mount(all)
	case "watch":
		e.Watch(Shm, all)
	}
}

// outlastGrace returns once the daemon has had time to remove what it would remove now. It
// is Env.Kept with canaries that have no page, which a watcher knows for segments however late it is.
func (s setup) outlastGrace(e *Env) {
	if e.Helper(); s == bareTmpfs {
		return
	}
	for range 2 {
		canary := e.Start(Session(Command(0, ActorProgram)))
		canary.Do("ftruncate", canary.Do("shm_open", "canary", Exclusive, 0o600), 4096)
		canary.Kill()
		e.Collected("canary")
	}
}

// keeps shows that each of names outlasts the grace.
func (s setup) keeps(e *Env, names ...string) {
	e.Helper()
	s.outlastGrace(e)
	e.Equal("what was removed", missing(names), []string{})
}

// leavesNothing shows that a daemon empties /dev/shm, and that without one a name like glob is left.
func (s setup) leavesNothing(e *Env, glob string) {
	if e.Helper(); s == bareTmpfs {
		e.Contains(e.Run("find", Shm, "-name", glob), Shm)
		return
	}
	awaitNoFile(e)
}

// awaitNoFile waits until /dev/shm is empty, and says what is left if it never is.
func awaitNoFile(e *Env) {
	e.Helper()
	e.Cleanup(func() {
		if e.Failed() {
			listing := e.Try(Command(0, Shmgc, "ls")).Out
			e.Logf("what is left:\n%s", listing[:min(len(listing), 4000)])
		}
	})
	e.Await("no file is left", func() bool { return len(e.Names()) == 0 })
}

// missing returns those of names that are not in /dev/shm.
func missing(names []string) []string { return slices.DeleteFunc(slices.Clone(names), Exists) }

// namesBelow lists all that is below a directory of /dev/shm, and opens no file.
func namesBelow(e *Env, dir string) []string {
	e.Helper()
	found := e.Output(Session(Command(0, "find", Path(dir), "-mindepth", "1", "-printf", dir+"/%P\n")))
	return strings.FieldsFunc(found, func(r rune) bool { return r == '\n' })
}
