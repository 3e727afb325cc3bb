//go:build apps

package apps_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

var restarts = flag.Int("restarts", 400, "how many restarts of SQLite each test aims at a removal")

const (
	aimedGrace = 50 * time.Millisecond
	longestAim = time.Second
	atOnce     = 12 // databases
)

// The journal modes of SQLite, and the suffix of the file that it needs after a crash.
var journals = map[string]string{"wal": "-wal", "delete": "-journal"}

// A restarter runs tests/programs/sqlite_restart.c.
type restarter struct {
	program    string
	strictness string
	store      *os.File // the tmpfs, where a name is seen to go at once
}

// newRestarter must come before a mount covers the tmpfs.
func newRestarter(e *Env, s setup) restarter {
	store, err := os.Open(Shm)
	e.Must(err)
	e.Cleanup(func() { store.Close() })
	r := restarter{e.Compile("cc", "sqlite_restart", "tests/programs/sqlite_restart.c", "-static", "-lsqlite3", "-lm"), "strict", store}
	if s.command == "watch" { // which takes names away one by one
		r.strictness = "lenient"
	}
	return r
}

func (r restarter) crash(name, mode string) error {
	cmd := Session(Command(0, r.program, "crash", Path(name), mode))
	if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 128+int(unix.SIGKILL) {
		return errors.Join(fmt.Errorf("the maker of %s did not get to its crash: %s", name, out), err)
	}
	return nil
}

// restart returns "whole", "none", or what is wrong. It starts early once any of triggers is gone.
func (r restarter) restart(name string, delay time.Duration, triggers ...string) string {
	at := fmt.Sprint(time.Now().Add(delay).UnixNano())
	cmd := Session(Command(0, append([]string{r.program, "restart", Path(name), at, r.strictness}, triggers...)...))
	cmd.ExtraFiles = []*os.File{r.store}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Sprintf("%v: %s", err, out)
	}
	return strings.TrimSpace(string(out))
}

// An aim is the time from a crash to its restart. It grows when a restart was too
// early and shrinks when one was too late, so it stays near the moment of removal.
type aim struct {
	mu    sync.Mutex
	delay time.Duration
}

// next is off by up to 10 ms, 1 ms or 0.1 ms either way.
func (a *aim) next() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	spread := []time.Duration{10 * time.Millisecond, time.Millisecond, 100 * time.Microsecond}[rand.N(3)]
	return a.delay - spread + rand.N(2*spread)
}

func (a *aim) correct(found string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch step := a.delay / 30; found {
	case "whole":
		a.delay = min(a.delay+step, longestAim)
	case "none":
		a.delay -= step
	}
}

// aimRestarts crashes and restarts databases. Half of the restarts go by the clock,
// and so come just before or after the removal. The others come as its first name goes.
// It calls disturb every few restarts.
func aimRestarts(e *Env, r restarter, mode string, disturb func()) {
	a := aim{delay: aimedGrace}
	round := func(n int) string {
		name := fmt.Sprintf("service%d.db", n)
		if err := r.crash(name, mode); err != nil {
			return err.Error()
		}
		if n%2 == 1 {
			return r.restart(name, longestAim, name, name+journals[mode])
		}
		found := r.restart(name, a.next())
		a.correct(found)
		return found
	}
	rounds, results := make(chan int, *restarts), make(chan string)
	for n := range *restarts {
		rounds <- n
	}
	close(rounds)
	for range atOnce {
		go func() {
			for n := range rounds {
				results <- round(n)
			}
		}()
	}
	found := map[string]int{}
	for n := range *restarts {
		found[<-results]++
		if n%(2*atOnce) == 0 {
			disturb()
		}
	}
	e.Logf("the last aim was %v after the crash, and the restarts found %#v", a.delay, found)
	e.Equal("restarts that found their whole database or none", found["whole"]+found["none"], *restarts)
	e.Equal("restarts came on both sides of the removal", min(found["whole"], found["none"]) > *restarts/20, true)
}

// eachRemoval runs test for each journal mode, on both engines under the policy that removes databases.
func eachRemoval(t *testing.T, test func(e *Env, s setup, mode string)) {
	t.Parallel()
	for _, s := range setups {
		for mode := range journals {
			if s.policy == dead {
				t.Run(s.command+","+mode, func(t *testing.T) { s.run(t, func(e *Env, s setup) { test(e, s, mode) }) })
			}
		}
	}
}

func TestRestarterTellsWholeFromHalfAndNone(t *testing.T) {
	Isolated(t, func(e *Env) {
		r := newRestarter(e, bareTmpfs)
		for mode, suffix := range journals {
			without := func(suffixes ...string) string {
				name := fmt.Sprint(mode, rand.Int())
				e.Must(r.crash(name, mode))
				for _, suffix := range suffixes {
					e.Must(os.RemoveAll(Path(name + suffix)))
				}
				return r.restart(name, 0)
			}
			e.Equal(mode, without(), "whole")
			e.Equal(mode, without("", suffix, "-shm"), "none")
			e.Equal(mode, without(suffix), "at the restart: 0 of 4 rows are right")
			e.Equal(mode, without(""), "only this is left: "+suffix)
		}
	})
}

func TestRestartedSQLiteFindsItsWholeDatabaseOrNone(t *testing.T) {
	eachRemoval(t, func(e *Env, s setup, mode string) {
		r := newRestarter(e, s)
		s.start(e, fmt.Sprint("grace=", aimedGrace))
		aimRestarts(e, r, mode, func() {})
		awaitNoFile(e)
	})
}

func TestRestartedSQLiteFindsItsWholeDatabaseOrNoneWhileWorkersDie(t *testing.T) {
	eachRemoval(t, func(e *Env, s setup, mode string) {
		r := newRestarter(e, s)
		s.start(e, fmt.Sprint("grace=", aimedGrace))
		supervisor := e.Status().SupervisorPID
		aimRestarts(e, r, mode, func() { doom(e, onlyChild(supervisor), r.store) })
		_, err := unix.FcntlInt(r.store.Fd(), unix.F_NOTIFY, 0)
		e.Must(err)
		kills := strings.Count(e.Log(), "the worker got SIGKILL")
		e.Logf("%d workers were killed", kills)
		e.Equal("workers were killed", kills > *restarts/100, true)
		if s.command == "mount" {
			awaitNoFile(e)
		} else {
			awaitOnlyDoubtfulDatabases(e)
		}
	})
}

// awaitOnlyDoubtfulDatabases waits for all to go but the databases of processes that ended
// while a watcher had no worker. The next cannot tell who those were, and so keeps them.
func awaitOnlyDoubtfulDatabases(e *Env) {
	e.Await("only databases with an unknown holder are left, under their own names", func() bool {
		entries, err := control.List(Shm)
		e.Must(err)
		doubtful := map[string]bool{}
		for _, entry := range entries {
			database, _, _ := strings.Cut(entry.Exact(), "-")
			doubtful[database] = doubtful[database] || strings.Contains(entry.Reason, "could not be identified")
		}
		for database, isDoubtful := range doubtful {
			if !isDoubtful || !Exists(database) {
				return false
			}
		}
		e.Logf("%d databases are kept", len(doubtful))
		return true
	})
}

// doom has the kernel kill a worker from within the next call that takes a name from the
// store. So one that is removing a set dies between two of its names.
func doom(e *Env, worker int, store *os.File) {
	const deleted, renamed = 0x8, 0x10 // DN_DELETE and DN_RENAME
	if worker == 0 {                   // it is being replaced
		return
	}
	_, err := unix.FcntlInt(store.Fd(), unix.F_SETOWN, worker)
	if errors.Is(err, unix.ESRCH) {
		return
	}
	e.Must(err)
	_, err = unix.FcntlInt(store.Fd(), unix.F_SETSIG, int(unix.SIGKILL))
	e.Must(err)
	_, err = unix.FcntlInt(store.Fd(), unix.F_NOTIFY, []int{deleted, deleted | renamed}[rand.N(2)])
	e.Must(err)
}

// onlyChild returns 0 unless a process has just one.
func onlyChild(pid int) int {
	var children []string
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		children = append(children, strings.Fields(string(text))...)
	}
	child, _ := strconv.Atoi(strings.Join(children, " "))
	return child
}
