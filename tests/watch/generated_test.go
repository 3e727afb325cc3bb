package watch_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

var (
	seed  = flag.Uint64("seed", 1, "the first seed of the generated jobs")
	seeds = flag.Uint64("seeds", 1, "how many seeds the engines are compared with")
)

// contender is a daemon that runs the same jobs as an undisturbed mount.
type contender struct {
	watch, feed, kills bool
	shim               bool // the jobs have it preloaded
	inPlace            bool // the watcher is that of Alice's shmgc run --in-place, and the jobs are hers
}

var contenders = []contender{
	{},
	{kills: true},
	{watch: true, feed: true},
	{watch: true, feed: true, kills: true},
	{watch: true},
	{watch: true, kills: true},
	{watch: true, shim: true, feed: true},
	{watch: true, shim: true, kills: true},
	{watch: true, shim: true, inPlace: true},
	{watch: true, shim: true, inPlace: true, kills: true},
}

// guesses reports whether the daemon may take a doubtfulFile for a segment.
// Root's watcher does so too for the shim's files, once a worker has died.
func (c contender) guesses() bool { return c.watch && !c.inPlace && (!c.shim || c.kills) }

// moment is a name, at one of the stages at which the engines are compared.
type moment struct {
	stage int
	name  string
}

func TestWatcherRemovesNothingThatAMountKeeps(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"collect=dead", "keep_plain", "collect=crashed"} {
		t.Run(policy, func(t *testing.T) {
			Watched(t, func(e *Env) {
				e.NeedRoot()
				for n := uint64(0); n < *seeds && !e.Failed(); n++ {
					compareEngines(e, *seed+n, policy)
				}
			})
		})
	}
}

func compareEngines(e *Env, seed uint64, policy string) {
	mountKeeps := map[moment]string{} // with the reason
	var removals []int
	for _, c := range contenders {
		stop := c.start(e, policy)
		isReference, complained, removed := c == contender{}, map[*job]bool{}, 0
		c.runJobs(e, seed, func(stage int, j *job, reasons map[string]string) {
			complain := func(f *jobFile, what string) {
				if !complained[j] {
					e.Errorf("seed %d, %+v, stage %d: %s is gone, although %s\nplay %s\n%s", seed, c, stage, f.name, what, j, logAbout(e, f.name))
				}
				complained[j] = true
			}
			allMustGo := isReference && stage == lastStage && policy == "collect=dead"
			for _, f := range j.files {
				_, isSure := j.setOf(f)
				switch now := (moment{stage, f.name}); {
				case allMustGo && !holdsWithin(5*time.Second, func() bool { return !Exists(f.name) }):
					e.Errorf("seed %d: a mount leaves %s: %s\nplay %s", seed, f.name, e.Entry(f.name).Reason, j)
				case Exists(f.name) && isReference:
					mountKeeps[now] = "a mount keeps it: " + reasons[f.name]
				case Exists(f.name):
				case j.mustStay(f, policy):
					complain(f, "the rule keeps it")
				case mountKeeps[now] != "" && (isSure || !c.guesses()):
					complain(f, mountKeeps[now])
				case stage == lastStage:
					removed++
				}
			}
			if gone := j.splitSet(Exists); gone != nil && !complained[j] && !j.comesWhole(Exists) {
				complain(gone, "another file of its set stays")
			}
		})
		stop()
		if removals = append(removals, removed); removed == 0 && !c.kills {
			e.Errorf("seed %d, %+v: nothing was removed", seed, c)
		}
	}
	e.Logf("seed %d: the contenders removed %v files", seed, removals)
}

// logAbout returns the daemon's last word on a name.
func logAbout(e *Env, name string) (last string) {
	for line := range strings.Lines(e.Log()) {
		if strings.Contains(line, "name="+name+" ") {
			last = line
		}
	}
	return last
}

// start serves a new /dev/shm, until stop is called.
func (c contender) start(e *Env, policy string) (stop func()) {
	e.Must(unix.Mount("tmpfs", Shm, "tmpfs", 0, ""))
	options := []string{Quick, jobScratch, "collect=dead", policy}
	end := func() { e.Must(unix.Unmount(Shm, unix.MNT_DETACH)) }
	switch {
	case c.inPlace:
		end = e.StartJob(Alice, append([]string{"nokeep_plain"}, options...)...)
	case c.watch:
		watchWithFeed(e, c.feed, options...)
		end = func() { e.Run(Shmgc, "watch", "--stop") }
		if c.shim {
			e.Setenv("LD_PRELOAD", Shim)
		}
	default:
		e.Way = Passthrough
		e.Mount(options...)
	}
	return func() {
		status, err := c.status()
		e.Must(err)
		end()
		e.Must(os.Unsetenv("LD_PRELOAD"))
		if !holdsWithin(30*time.Second, func() bool { return !proc.Alive(status.SupervisorPID) }) {
			e.Fatalf("%+v: the daemon does not end", c)
		}
	}
}

// status asks as the user whose daemon it is, since a job's watcher answers nobody else.
func (c contender) status() (status control.Status, err error) {
	if !c.inPlace {
		return control.GetStatus(Shm)
	}
	out, err := Command(Alice, Shmgc, "status", "--json").Output()
	return status, errors.Join(err, json.Unmarshal(out, &status))
}

// At stage 0 each process has ended or paused. At 1 half of those that paused have ended, and at 2 all.
const lastStage = 2

// runJobs runs the jobs of a seed side by side, and has each checked at each stage.
func (c contender) runJobs(e *Env, seed uint64, check func(stage int, j *job, reasons map[string]string)) {
	var jobs []*job
	for i := range max(Fewer(60), 15) {
		jobs = append(jobs, newJob(fmt.Sprint("job", i), rand.New(rand.NewPCG(seed, uint64(i)))))
	}
	for stage := range lastStage + 1 {
		stopKilling := func() {}
		if c.kills {
			stopKilling = c.keepKillingWorkers()
		}
		if stage == 0 {
			for _, j := range jobs {
				j.start(e)
				time.Sleep(Slow(3 * time.Millisecond))
			}
		}
		for _, j := range jobs {
			if stage == 0 {
				j.awaitPauses()
			}
			for range len(j.pausers) * stage / lastStage {
				j.endOne(e)
			}
		}
		stopKilling()
		reasons := c.settle(e)
		for _, j := range jobs {
			check(stage, j, reasons)
		}
	}
}

// settle gives the daemon time to remove what it is going to. The mount that the others are
// compared with has until it has no orphan and nothing changes, and then says why each file stays.
func (c contender) settle(e *Env) (reasons map[string]string) {
	if c != (contender{}) {
		outwait(e)
		return nil
	}
	time.Sleep(time.Second) // for which a mount spares what the last check has looked up after an ESTALE
	e.Await("the mount has settled", func() bool {
		outwait(e)
		entries, err := control.List(Shm)
		e.Must(err)
		before, hasOrphan := reasons, false
		reasons = map[string]string{}
		for _, entry := range entries {
			if entry.Type == "regular" {
				reasons[entry.Exact()] = entry.Reason
				hasOrphan = hasOrphan || entry.State == control.StateOrphan
			}
		}
		return maps.Equal(reasons, before) && !hasOrphan
	})
	return reasons
}

// keepKillingWorkers kills each worker a moment after it has begun to serve. It goes
// on for two workers after stop is called, since removals come a grace late.
func (c contender) keepKillingWorkers() (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	killOne := func() {
		status, err := c.status()
		time.Sleep(Slow(rand.N(80 * time.Millisecond)))
		if err == nil && unix.Kill(status.WorkerPID, unix.SIGKILL) == nil {
			holdsWithin(10*time.Second, func() bool { return !proc.Alive(status.WorkerPID) })
		}
	}
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stopping:
				killOne()
				killOne()
				return
			default:
				killOne()
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// The tests below are cases that the generated jobs have found.

func TestSuccessorKnowsOfSetsThatADeadWriterJoined(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick, "collect=dead")
		playToPause(e, "open first wc write open second wc write open third wc write pause")
		outwait(e)
		var heir *player
		whileStopped(e, func() { heir = playToPause(e, "{ exec open own wc write open first rw exit 0 } pause") })
		outwait(e)
		e.KillWorker()
		heir.kill()
		allStay(e, "own")
	})
}

func TestSemaphoreOfAMakerThatIsGoneIsASegment(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick)
		whileStopped(e, func() {
			playToPause(e, "sem of-a-leader pause").kill()
			playToPause(e, "{ exec sem of-a-child die } pause")
		})
		allGo(e, "sem.of-a-leader", "sem.of-a-child")
	})
}

func TestFileThatAForkedChildReplacedStillPassesOn(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "collect=dead")
		script := play(e, "{ exec open data wc write close sleep 50 { open new wc write close sleep 50 rename new data die } pause exit 0 } pause")
		maker := script.paused()
		outwait(e)
		playToEnd(e, maker)
		allStay(e, "data")
	}, Passthrough)
}

func TestFamilyHoldsAlthoughAParentExecsLater(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick)
		var server *player
		whileStopped(e, func() { server = playToPause(e, "{ { open of-a-worker rwcn size die } exec die } pause") })
		allStay(e, "of-a-worker")
		server.kill()
		allGo(e, "of-a-worker")
	})
}

// By the time the watcher hears of the opens, the file that they were about is gone.
func TestUsersOfAFileThatWasReplacedUnseenKeepItsSuccessor(t *testing.T) {
	withAndWithoutFeed(t, func(e *Env, feed bool) {
		watchWithFeed(e, feed, Quick, "collect=dead")
		var makers []int
		whileStopped(e, func() {
			for name, use := range map[string]string{"read": "open read r", "written": "open journal wc write open written rw"} {
				maker := play(e, fmt.Sprintf("open %s wc write close pause open new wc write close rename new %[1]s pause die", name))
				pid := maker.paused()
				playToPause(e, use+" close pause")
				e.Must(unix.Kill(pid, unix.SIGUSR1))
				makers = append(makers, maker.paused())
			}
		})
		outwait(e)
		for _, maker := range makers {
			playToEnd(e, maker)
		}
		allStay(e, "read", "written")
	})
}

func TestLastOpenOfADeadWriterJoinsItsFilesToTheSet(t *testing.T) {
	withAndWithoutFeed(t, func(e *Env, feed bool) {
		e.Sh("echo >/dev/shm/before")
		watchWithFeed(e, feed, Quick, "collect=dead")
		playToPause(e, "open held wc write close pause")
		daemon := e.Status()
		for _, killsWorker := range []bool{false, true} {
			var names []string
			var writers []*player
			for _, database := range []string{"before", "held"} {
				names = append(names, fmt.Sprint("journal-of-", database, "-", killsWorker))
				writers = append(writers, playToPause(e, "sleep 50 open "+names[len(names)-1]+" wc write pause open "+database+" rw die"))
			}
			outwait(e)
			e.Stop(daemon.SupervisorPID)
			e.Stop(daemon.WorkerPID)
			for _, writer := range writers {
				playToEnd(e, writer.cmd.Process.Pid)
				_ = writer.cmd.Wait()
			}
			if killsWorker {
				e.Must(unix.Kill(daemon.WorkerPID, unix.SIGKILL))
			} else {
				e.Must(unix.Kill(daemon.WorkerPID, unix.SIGCONT))
			}
			e.Must(unix.Kill(daemon.SupervisorPID, unix.SIGCONT))
			allStay(e, names...)
		}
	})
}

// The report of the second file is in a ring that only the dead worker had.
func TestJobsSetStaysWholeThoughAReportIsLostWithTheWorker(t *testing.T) {
	InJob(t, func(e *Env) {
		e.Mount(Quick)
		maker := playToPause(e, "open data wc write close pause open journal wc write close pause die")
		worker := e.Status().WorkerPID
		e.Stop(worker)
		e.Must(unix.Kill(maker.cmd.Process.Pid, unix.SIGUSR1))
		maker.paused()
		e.Must(unix.Kill(worker, unix.SIGKILL))
		e.Await("another worker serves", func() bool { return e.Status().WorkerPID != worker })
		maker.kill()
		outwait(e)
		e.Await("the set is whole or gone", func() bool { return Exists("data") == Exists("journal") })
	})
}

func TestJobsPlainFileStaysPlainForTheNextWorker(t *testing.T) {
	InJob(t, func(e *Env) {
		e.Mount(Quick, "keep_plain")
		maker := playToPause(e, "open data rwc write size map touch pause")
		e.KillWorker()
		outwait(e)
		maker.kill()
		allStay(e, "data")
	})
}

func TestFamilyHoldsAlthoughAGrandparentEndsUnseen(t *testing.T) {
	withAndWithoutFeed(t, func(e *Env, feed bool) {
		watchWithFeed(e, feed, Quick, "collect=dead")
		var script *player
		var maker, parent int
		whileStopped(e, func() {
			script = play(e, "{ { {"+makeSegment("of-a-worker")+"pause"+makeSegment("later")+"pause die } pause die } exit 0 } pause")
			maker, parent, _ = script.paused(), script.paused(), script.paused()
		})
		outwait(e)
		playToEnd(e, parent)
		e.Must(unix.Kill(maker, unix.SIGUSR1))
		script.paused()
		outwait(e)
		playToEnd(e, maker)
		allStay(e, "of-a-worker", "later")
		script.kill()
		allGo(e, "of-a-worker", "later")
	})
}

// The process between the maker and the leader ends before any worker has heard of the segment.
func TestFamilyHoldsAlthoughAParentEndsUnderADeadWorker(t *testing.T) {
	withAndWithoutFeed(t, func(e *Env, feed bool) {
		watchWithFeed(e, feed, Quick, "collect=dead")
		script := play(e, "{ { open first wc close pause"+makeSegment("of-a-worker")+"pause die } pause exit 0 } pause")
		maker, parent, _ := script.paused(), script.paused(), script.paused()
		worker := e.Status().WorkerPID
		e.Stop(worker)
		e.Must(unix.Kill(maker, unix.SIGUSR1))
		script.paused()
		playToEnd(e, parent)
		e.Must(unix.Kill(worker, unix.SIGKILL))
		outwait(e)
		playToEnd(e, maker)
		allStay(e, "of-a-worker")
	})
}
