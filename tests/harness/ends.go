package harness

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

var pidfdTellsStatus = sync.OnceValue(proc.PidfdTellsStatus)

// EachPathKnowingEnds is EachPath for a test in which the daemon must learn how
// processes end. Before Linux 6.15 that takes the proc connector, so the test then
// stays in the machine's pid, network and user namespaces.
// A job's watcher cannot count on that connector, and Job is then left out.
func EachPathKnowingEnds(t *testing.T, test func(*Env), ways ...string) {
	if pidfdTellsStatus() {
		EachPath(t, test, ways...)
		return
	}
	t.Parallel()
	for _, way := range []string{Passthrough, Cached} {
		t.Run(way, func(t *testing.T) {
			isolated(t, way, true, func(e *Env) {
				connector, err := proc.OpenConnector(proc.Exits)
				if err != nil {
					e.Lacks("Linux 6.15, or " + err.Error())
				}
				connector.Close()
				test(e)
			})
		})
	}
}

// EachEngineKnowingEnds is EachPathKnowingEnds with Watch as one more way.
func EachEngineKnowingEnds(t *testing.T, test func(*Env), ways ...string) {
	EachPathKnowingEnds(t, test, ways...)
	t.Run(Watch, func(t *testing.T) { Watched(t, test) })
}

// endDescendants stands in for the end of a pid namespace, in a subreaper.
func endDescendants() {
	for {
		lists, _ := filepath.Glob("/proc/self/task/*/children")
		for _, list := range lists {
			children, _ := os.ReadFile(list)
			for child := range strings.FieldsSeq(string(children)) {
				pid, _ := strconv.Atoi(child)
				_ = unix.Kill(pid, unix.SIGKILL) // it is our child, and not reaped
			}
		}
		if _, err := unix.Wait4(-1, nil, 0, nil); err == unix.ECHILD {
			return
		}
	}
}
