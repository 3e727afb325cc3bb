package watch_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

var soakTime = flag.Duration("soak", 6*time.Second, "how long the watcher's soak test runs")

// The first quarter of a soak is under collect=crashed, and the rest under collect=dead. The
// daemon's processes are killed in the first half only, so that the second shows how it ages.
//
// Without the feed the test has a pid namespace of its own, where watch --all serves a
// tmpfs for each container. The kernel gives the feed only to the machine's pid namespace,
// where --all would take the machine's containers. So there all share one tmpfs, as in a pod.
func TestWatcherSoak(t *testing.T) {
	t.Parallel()
	t.Run("no_feed", func(t *testing.T) { Isolated(t, func(e *Env) { runSoak(e, false) }) })
	t.Run("feed", func(t *testing.T) { Watched(t, func(e *Env) { runSoak(e, true) }) })
}

// soak is a node full of containers.
type soak struct {
	e       *Env
	random  *rand.Rand
	feed    bool
	policy  string
	tenants []*soakTenant
	flooder *exec.Cmd // the last one

	daemon control.Status // as of the last kill
	counts map[string]int
}

// soakTenant is a container.
type soakTenant struct {
	first *player
	name  string
	jobs  []*job
}

func runSoak(e *Env, feed bool) {
	e.NeedRoot()
	s := &soak{e: e, random: rand.New(rand.NewPCG(*seed, 0)), feed: feed, policy: "collect=crashed", counts: map[string]int{}}
	if e.Unhurried = true; feed {
		watchWithFeed(e, true, Quick, jobScratch)
	} else {
		e.Watch("--all", Quick, jobScratch)
	}
	s.daemon = e.Status()
	for range Fewer(200) {
		s.tenants = append(s.tenants, s.startTenant())
	}
	quarter := Slow(*soakTime) / 4
	s.workWithKills(quarter)
	for _, c := range s.tenants {
		s.check(c)
	}
	s.policy = "collect=dead"
	e.Must(control.Reconfigure(s.address(), s.policy))
	s.workWithKills(quarter)
	var memory []string
	for range 10 {
		s.work(quarter / 5)
		memory = append(memory, s.memory())
	}
	for _, c := range s.tenants {
		s.endTenant(c)
	}
	s.countRestarts(0)
	s.counts["files collected"] = strings.Count(e.Log(), "msg=collect ")
	s.counts["overflows"] = strings.Count(e.Log(), "max_queued_events")
	e.Logf("seed %d, %v: %d wrong removals, %d worker restarts that the test did not cause\nMiB of daemon in the second half: %v\n%v",
		*seed, *soakTime, s.counts[wrongRemovals], s.counts[strayRestarts], memory, s.counts)
	e.Equal(strayRestarts, s.counts[strayRestarts], 0)
	e.Equal("something was collected", s.counts["files collected"] > 0, true)
}

const (
	wrongRemovals = "wrong removals"
	strayRestarts = "stray restarts"
)

// address is what commands reach the daemon by.
func (s *soak) address() string {
	if s.feed {
		return Shm
	}
	return control.Everywhere
}

func (s *soak) work(length time.Duration) {
	for start := time.Now(); time.Since(start) < length; {
		i := s.random.IntN(len(s.tenants))
		switch c, choice := s.tenants[i], s.random.IntN(200); {
		case choice < 90:
			s.advanceJobs(c)
		case choice < 140:
			s.crashLoop(c)
		case choice < 180:
			s.counts["trackers"]++
			killAndUnlink(s.e, c.shm(), numbered(c.name+"-psm", 4), c.enter()...)
		case choice < 199:
			s.endTenant(c)
			s.tenants[i] = s.startTenant()
		default:
			s.flood(c)
		}
	}
}

// workWithKills kills the worker or the supervisor now and then, and works on meanwhile.
func (s *soak) workWithKills(length time.Duration) {
	pause := min(length/6, Slow(2*time.Second))
	for start := time.Now(); time.Since(start) < length; {
		s.work(pause)
		victim, pid := "worker", s.daemon.WorkerPID
		if (s.counts["worker kills"]+s.counts["supervisor kills"])%3 == 1 {
			victim, pid = "supervisor", s.daemon.SupervisorPID
		}
		if !proc.Alive(s.daemon.WorkerPID) {
			s.countRestarts(0)
			continue
		}
		s.counts[victim+" kills"]++
		s.e.Must(unix.Kill(pid, unix.SIGKILL))
		s.work(pause / 2)
		s.e.Dead(s.daemon.WorkerPID) // which leaves with its supervisor too
		s.countRestarts(1)
	}
}

// countRestarts notes how many more restarts there were than the test has caused since it last asked.
func (s *soak) countRestarts(caused int) {
	before := s.daemon.WorkerRestarts
	s.daemon = s.e.Status()
	s.counts[strayRestarts] += max(s.daemon.WorkerRestarts-before-caused, 0)
}

// memory returns the daemon's proportional set size.
func (s *soak) memory() string {
	kib := 0
	for _, pid := range []int{s.daemon.SupervisorPID, s.daemon.WorkerPID} {
		text, _ := os.ReadFile(proc.Path(pid, "smaps_rollup")) // a stray restart is counted elsewhere
		if found := regexp.MustCompile(`Pss:\s*(\d+)`).FindSubmatch(text); found != nil {
			size, _ := strconv.Atoi(string(found[1]))
			kib += size
		}
	}
	return fmt.Sprintf("%.1f", float64(kib)/1024)
}

func (s *soak) startTenant() *soakTenant {
	s.counts["containers"]++
	setup := ownShm
	if s.feed {
		setup = "true"
	}
	first := playToPause(s.e, "pause", "unshare", "--mount", "--ipc", "sh", "-ec", setup+`; exec "$@"`, "sh")
	return &soakTenant{first: first, name: fmt.Sprint("c", s.counts["containers"])}
}

func (c *soakTenant) shm() string { return proc.Path(c.first.cmd.Process.Pid, "root"+Shm) }

func (c *soakTenant) enter() []string {
	return []string{"nsenter", "--mount", "--ipc", "-t", strconv.Itoa(c.first.cmd.Process.Pid)}
}

func (c *soakTenant) has(name string) bool {
	return unix.Lstat(c.shm()+"/"+name, new(unix.Stat_t)) == nil
}

func (s *soak) endTenant(c *soakTenant) {
	s.check(c)
	for _, j := range c.jobs {
		for len(j.pausers) > 0 {
			j.endOne(s.e)
		}
	}
	c.first.kill()
	for _, name := range s.e.Names() { // a shared tmpfs would fill up
		if strings.HasPrefix(strings.TrimPrefix(name, "sem."), c.name+"-") {
			_ = os.RemoveAll(Path(name)) // the daemon may be at it too
		}
	}
}

// check is the oracle: what the model of each job keeps is there, and no set is split.
func (s *soak) check(c *soakTenant) {
	c.jobs = slices.DeleteFunc(c.jobs, func(j *job) bool {
		gone := j.splitSet(c.has)
		if gone != nil && j.comesWhole(c.has) {
			gone = nil
		}
		for _, f := range j.files {
			if j.mustStay(f, s.policy) {
				s.counts["checks of needed files"]++
				if !c.has(f.name) {
					gone = f
				}
			}
		}
		if gone != nil {
			s.wrong("%s is gone under %s\nplay %s\n%s", gone.name, s.policy, j, logAbout(s.e, gone.name))
		}
		return gone != nil
	})
}

func (s *soak) wrong(format string, args ...any) {
	if s.counts[wrongRemovals]++; s.counts[wrongRemovals] <= 10 {
		s.e.Errorf(format, args...)
	}
}

// advanceJobs starts a job, or ends a process of one. Jobs also rename, and make directories.
func (s *soak) advanceJobs(c *soakTenant) {
	s.check(c)
	running := slices.IndexFunc(c.jobs, func(j *job) bool { return len(j.pausers) > 0 })
	if running >= 0 {
		c.jobs[running].endOne(s.e)
		return
	}
	s.counts["jobs"]++
	j := newJob(fmt.Sprint(c.name, "-job", s.counts["jobs"]), rand.New(rand.NewPCG(s.random.Uint64(), 0)))
	j.start(s.e, c.enter()...)
	j.awaitPauses()
	c.jobs = append(c.jobs, j)
}

// crashLoop restarts a server that always takes the same name, at once and at about the end of its predecessor's grace.
func (s *soak) crashLoop(c *soakTenant) {
	s.counts["crash loops"]++
	name := c.name + "-server"
	restart := pickOne(s.random, "remove "+name+makeSegment(name), makeSegment(name+".new")+"rename "+name+".new "+name)
	for _, pause := range []time.Duration{0, 45*time.Millisecond + rand.N(10*time.Millisecond), 0} {
		server := playToPause(s.e, restart+" sleep 10 pause", c.enter()...)
		if !holdsWithin(5*time.Second, func() bool { return c.has(name) }) {
			s.wrong("%s is gone while its maker lives\n%s", name, logAbout(s.e, name))
		}
		server.kill()
		time.Sleep(pause)
	}
}

// flood makes more events than a queue holds, as fast as a program can, while the work goes on.
func (s *soak) flood(c *soakTenant) {
	if s.flooder != nil {
		_ = s.flooder.Wait() // it fails if its container had ended before it got in
	}
	s.counts["floods"]++
	s.flooder = Command(0, append(c.enter(), Bin+"/test/load", "symlink", "0", strconv.Itoa(Fewer(30_000)))...)
	s.e.Must(s.flooder.Start())
}
