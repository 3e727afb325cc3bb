package watch_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// tmpfsValues returns, sorted, the values of shmgc_tmpfs_NAME whose label where is written like this.
func tmpfsValues(e *Env, name, where string) (values []string) {
	series := regexp.MustCompile(`(?m)^shmgc_tmpfs_` + name + `\{.*where="` + regexp.QuoteMeta(where) + `"\} (.*)$`)
	for _, m := range series.FindAllStringSubmatch(e.Scrape("9478"), -1) {
		values = append(values, m[1])
	}
	slices.Sort(values)
	return values
}

func awaitTmpfsValues(e *Env, name, where string, want ...string) {
	e.Helper()
	e.Await(fmt.Sprint(name, " of ", where, " is ", want), func() bool { return slices.Equal(tmpfsValues(e, name, where), want) })
}

func TestFleetMetricsTellTwoOfOneNameApartAndEndWithThem(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "metrics=9478")
		const name, label = "web \"0\"\\\n\x1b", `web \"0\"\\\\n\\x1b`
		leaking, holding := startContainer(e, name, ownShm), startContainer(e, name, ownShm)
		awaitTmpfsValues(e, "size_bytes", label, "6.7108864e+07", "6.7108864e+07")
		holding.Make("held", 4096)
		leaking.leak("leaked")
		awaitTmpfsValues(e, "collected_bytes_total", label, "0", "4096")
		awaitTmpfsValues(e, "held_bytes", label, "0", "4096")
		awaitTmpfsValues(e, "used_bytes", label, "0", "4096")
		e.KillWorker()
		awaitTmpfsValues(e, "collections_total", label, "0", "1")
		leaking.Kill()
		awaitTmpfsValues(e, "collections_total", label, "0")
	})
}

func TestFleetMetricsOfADryRun(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "metrics=9478", "dry_run")
		c := watchedContainer(e, "pod")
		c.leak("cache")
		awaitTmpfsValues(e, "dry_run_bytes_total", "pod", "4096")
		awaitTmpfsValues(e, "orphaned_bytes", "pod", "4096")
		awaitTmpfsValues(e, "dry_run", "pod", "1")
		c.Attach("cache")
		awaitTmpfsValues(e, "reopened_total", "pod", "1")
		e.Equal("of the host", tmpfsValues(e, "reopened_total", "host"), []string{"0"})
		e.Equal("collected", tmpfsValues(e, "collections_total", "pod"), []string{"0"})
	})
}

// A scrape does not reach a tmpfs that seems unchanged. These are the changes that raise no event.
func TestFleetMetricsFollowAnIdleTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "metrics=9478")
		c := watchedContainer(e, "pod")
		address := c.Make("file", 3*4096)
		for _, pages := range []int{1, 2, 3} {
			c.Do("touch", address, pages*4096)
			awaitTmpfsValues(e, "held_bytes", "pod", fmt.Sprint(pages*4096))
		}
		e.Remount("keep=file")
		awaitTmpfsValues(e, "kept_bytes", "pod", "12288")
		e.Run("nsenter", "--mount", "-t", fmt.Sprint(c.PID), "mount", "-o", "remount,size=512k", Shm)
		awaitTmpfsValues(e, "size_bytes", "pod", "524288")
	})
}

// awaitHealth waits for an answer of /healthz, and returns its text.
func awaitHealth(e *Env, code int) (text string) {
	e.Helper()
	e.Await(fmt.Sprint("/healthz answers ", code), func() bool {
		reply, err := http.Get("http://127.0.0.1:9478/healthz")
		if err != nil {
			return false
		}
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		text = string(body)
		return err == nil && reply.StatusCode == code
	})
	return text
}

func TestFleetHealthOutlastsATenantsTrouble(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "metrics=9478")
		noisy := watchedContainer(e, "noisy")
		whileStopped(e, func() { flood(e, noisy.shm()) })
		e.Await("there is a warning", func() bool { return len(e.Status().Warnings) > 0 })
		e.Equal("answer", awaitHealth(e, http.StatusOK), "ok\n")
		e.Contains(e.Scrape("9478"), "shmgc_blind 0")
	})
}

func TestFleetWatcherWithoutTheNodesPIDsIsBlind(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Background(Command(0, "unshare", "--pid", "--fork", "--mount-proc", Shmgc, "watch", "--all", "-f", "-o", "metrics=9478"))
		e.Contains(awaitHealth(e, http.StatusServiceUnavailable), "hostPID")
		e.Contains(e.Scrape("9478"), "shmgc_blind 1")
	})
}

// confine keeps what this goroutine starts from looking at other processes, as a
// security profile may. Any Landlock domain does that.
func confine(e *Env) {
	runtime.LockOSThread() // for good
	rules := unix.LandlockRulesetAttr{Handled_access_net: unix.LANDLOCK_ACCESS_NET_CONNECT_TCP}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&rules)), unsafe.Sizeof(rules), 0)
	if errno == 0 {
		_, _, errno = unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0)
	}
	if errno != 0 {
		e.Lacks("Landlock for networks: " + errno.Error())
	}
}

func TestFleetWatcherThatMayNotLookAtProcessesIsBlind(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		startContainer(e, "unseen", ownShm)
		started := make(chan struct{})
		go func() {
			defer close(started)
			confine(e)
			watchAll(e, "metrics=9478")
		}()
		<-started
		if e.Skipped() || e.Failed() {
			return
		}
		e.Contains(awaitHealth(e, http.StatusServiceUnavailable), "may not look at the node's processes")
		e.Contains(e.Scrape("9478"), "shmgc_blind 1")
	})
}

type logLine struct {
	Msg, Name, Where string
	Tmpfs            string `json:"tmpfs_id"`
	Count, Bytes     int
}

// jsonLog fails the test unless each whole line of the log is JSON.
func jsonLog(e *Env) (lines []logLine) {
	for text := range strings.Lines(e.Log()) {
		var line logLine
		if err := json.Unmarshal([]byte(text), &line); err != nil && strings.HasSuffix(text, "\n") {
			e.Fatalf("%q: %v", text, err)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestFleetLogIsJSONAndAccountsForABurst(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(os.Unsetenv("HOSTNAME"))
		e.Watch("--all", "log_format=json", "collect=dead", "grace=1h")
		loud, quiet := watchedContainer(e, "loud"), watchedContainer(e, "quiet")
		const burst = 300
		maker := loud.enter()
		e.Unhurried = true
		for i := range burst {
			maker.Make(fmt.Sprint(i), 4096)
		}
		e.Unhurried = false
		watched(e)
		maker.Kill()
		quiet.leak("one")
		e.Remount(Quick)
		e.Await("each event is logged or summed up", func() bool {
			bytes := map[string]int{}
			for _, line := range jsonLog(e) {
				if line.Msg == control.EventCollect && line.Tmpfs != "" {
					bytes[line.Where] += 4096
				} else if line.Where == "loud" {
					bytes[line.Where] += line.Bytes
				}
			}
			return bytes["loud"] == burst*4096 && bytes["quiet"] == 4096
		})

		e.Must(unix.Kill(e.Status().SupervisorPID, unix.SIGKILL))
		for _, msg := range []string{"started", "replacing the supervisor"} {
			e.Await("the log says "+msg, func() bool {
				return slices.ContainsFunc(jsonLog(e), func(line logLine) bool { return line.Msg == msg })
			})
		}
	})
}
