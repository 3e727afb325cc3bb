//go:build released

package faults_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// A step is one thing that happens to a daemon.
type step string

const (
	installSecond  step = "second"  // the release in between replaces the program, and nothing else happens
	installThis    step = "this"    // likewise this build
	reload         step = "reload"  // shmgc reload
	restart        step = "restart" // a stop and a start
	crash          step = "crash"   // the supervisor is killed, and the service manager starts another
	killSupervisor step = "orphan"  // and nobody starts another
	killWorker     step = "kill"
)

var disturbances = []step{restart, crash, killSupervisor, killWorker}

// chainsFrom returns the ways in which a daemon of a release comes to be this build's,
// with one disturbance or none under the second release, and all of them afterwards.
func chainsFrom(r release) (chains [][]step) {
	underSecond := [][]step{{}, {restart}, {crash}, {killSupervisor}, {killWorker}}
	var beginnings [][]step
	if r == first {
		// It can only be reloaded: any other end of its supervisor leaves nothing to take over.
		chains = endings([]step{installThis, reload})
		chains = append(chains, endings([]step{killWorker, installThis, reload})...)
		// The second release cannot itself start on a stopped mount of the first.
		beginnings = [][]step{{installSecond, reload}, {installSecond, reload, killSupervisor}, {installSecond, reload, crash}}
	} else {
		beginnings = underSecond
	}
	for _, beginning := range beginnings {
		for _, upgrade := range []step{reload, restart, crash} {
			chains = append(chains, endings(slices.Concat(beginning, []step{installThis, upgrade}))...)
		}
	}
	return chains
}

// endings adds every disturbance to a chain. A reload leaves the old supervisor, so
// after one each disturbance that can meet that supervisor takes a turn at coming first.
func endings(chain []step) (chains [][]step) {
	if chain[len(chain)-1] != reload {
		return [][]step{slices.Concat(chain, disturbances)}
	}
	for i := range disturbances {
		chains = append(chains, slices.Concat(chain, disturbances[i:], disturbances[:i]))
	}
	return chains
}

func nameOf(chain []step) string {
	var name strings.Builder
	for _, s := range chain {
		name.WriteString("-" + string(s))
	}
	return name.String()[1:]
}

// service is a daemon that runs from ./installed, as under a service manager.
type service struct {
	e *Env
	// supervisor is the release of the running one, and worker and installed likewise. This build is "".
	supervisor, worker, installed release
	// lostSight says that the daemon could not see the tmpfs for a while, and so keeps what is there.
	lostSight bool
	// forgot says that a watcher has started afresh.
	forgot bool
}

func (s *service) start() {
	argv := []string{"./installed", "mount", "-o", Quick + ",keep=by-*,log=" + LogFile}
	switch s.e.Way {
	case Watch:
		argv[1], argv[3] = "watch", argv[3]+",collect=dead"
	case Cached:
		argv[3] += ",passthrough=off"
	}
	s.e.Run(argv...)
	s.supervisor, s.worker = s.installed, s.installed
}

func (s *service) take(next step) {
	e, old := s.e, s.e.Status()
	switch next {
	case installSecond:
		install(e, second.shmgc())
		s.installed = second
	case installThis:
		install(e, thisBuild)
		s.installed = ""
	case reload:
		e.Run("./installed", "reload")
		s.worker = s.installed
	case killWorker:
		e.KillWorker()
	case killSupervisor:
		e.Must(unix.Kill(old.SupervisorPID, unix.SIGKILL))
		e.Dead(old.WorkerPID)
		s.supervisor = s.worker
	case restart:
		stop(e, Shm)
		e.Dead(old.WorkerPID)
		s.forgot = s.forgot || e.Way == Watch
		s.lostSight = s.lostSight || s.forgot || s.supervisor == first
		s.start()
	case crash:
		if e.Way == Watch { // its unit has the worker killed too
			e.Stop(old.WorkerPID)
			s.forgot, s.lostSight = true, true
		}
		e.Must(unix.Kill(old.SupervisorPID, unix.SIGKILL))
		if e.Way == Watch {
			e.Must(unix.Kill(old.WorkerPID, unix.SIGKILL))
		}
		e.Dead(old.SupervisorPID)
		e.Dead(old.WorkerPID)
		s.start()
	}
}

// runChain shows after each step that no client is harmed and nothing is forgotten.
func runChain(e *Env, from release, chain []step) {
	const store = "store" // what a mount with ACLs calls the directory that it shows
	e.Must(os.Mkdir(Path(store), 0o755))
	install(e, from.shmgc())
	s := &service{e: e, installed: from}
	s.start()
	container := bind(e, Shm)
	holder, gone := e.Actor(), e.Actor()
	makeAlone(e, holder, "held")
	unlinked := holder.Do("shm_open", "unlinked", Exclusive, 0o600)
	holder.Do("shm_unlink", "unlinked")
	gone.Make("pinned", 4096)
	gone.Make("by-option", 4096)
	e.Run(Shmgc, "pin", Path("pinned"))
	gone.Kill()

	names := []string{"by-option", "held", "pinned", store}
	for i, next := range chain {
		s.take(next)
		after := " after " + nameOf(chain[:i+1])
		e.Equal("names"+after, strings.Fields(e.Run("ls", Shm)), names)
		e.Equal("a container's names"+after, strings.Fields(e.Run("ls", container)), names)
		holder.Do("ftruncate", unlinked, i+1)
		e.Equal("size of an open file"+after, holder.Do("size", unlinked), i+1)
		if !s.forgot {
			e.Equal("the pin"+after, e.Entry("pinned").Reason, "pinned")
			e.Equal("the holder"+after, pidsOf(e.Entry("held").Holders), []int{holder.PID})
		}
	}
	e.Equal("the program", "shmgc "+e.Status().Version+"\n", e.Run(thisBuild, "version"))
	e.Kept(names...)
	holder.Kill()
	if s.lostSight {
		e.Kept("held")
	} else {
		e.Collected("held")
	}
	for _, bad := range []string{"panic", "cannot be read"} {
		if strings.Contains(e.Log(), bad) {
			e.Fatal(e.Log())
		}
	}
}

// makeAlone makes a segment that only its maker holds. A released watcher that is late adds the starter.
func makeAlone(e *Env, maker *Actor, name string) {
	e.Await("only its maker holds "+name, func() bool {
		_ = os.Remove(Path(name))
		maker.Do("munmap", maker.Make(name, 4096), 4096)
		return len(e.Entry(name).Holders) == 1
	})
}

func pidsOf(processes []control.Process) (pids []int) {
	for _, p := range processes {
		pids = append(pids, p.PID)
	}
	return pids
}

func TestReleasedMountSurvivesEveryChain(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		t.Parallel()
		for i, chain := range chainsFrom(r) {
			way := []string{Passthrough, Cached}[i%2]
			t.Run(nameOf(chain), func(t *testing.T) {
				EachPath(t, func(e *Env) { runChain(e, r, chain) }, way)
			})
		}
	})
}

func TestReleasedWatcherSurvivesEveryChain(t *testing.T) {
	t.Parallel()
	for _, chain := range chainsFrom(second) {
		if chain[0] == restart || chain[0] == crash {
			continue // a watcher that starts afresh is where it began
		}
		t.Run(nameOf(chain), func(t *testing.T) {
			Watched(t, func(e *Env) { runChain(e, second, chain) })
		})
	}
}

// The first release leaves no stand-in, so a start after its end is a new mount.
func TestReleasedMountThatEndedLeavesItsFiles(t *testing.T) {
	t.Parallel()
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL} {
		t.Run(unix.SignalName(signal), func(t *testing.T) {
			Isolated(t, func(e *Env) {
				mountReleased(e, first, Quick)
				a := e.Actor()
				a.Do("munmap", a.Make("held", 4096), 4096)
				old := e.Status()
				if signal == unix.SIGKILL {
					e.Stop(old.SupervisorPID)
					e.Must(unix.Kill(old.WorkerPID, signal))
				}
				e.Must(unix.Kill(old.SupervisorPID, signal))
				e.Dead(old.SupervisorPID)
				e.Dead(old.WorkerPID)
				e.Mount(Quick)
				a.Kill()
				e.Kept("held")
			})
		})
	}
}
