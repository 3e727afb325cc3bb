package watch_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// container is a process with a /dev/shm and an IPC namespace of its own.
type container struct {
	*Actor
	e    *Env
	name string
}

// startContainer runs setup in new namespaces, and then an actor.
func startContainer(e *Env, name, setup string, env ...string) container {
	cmd := Command(0, "unshare", "--mount", "--ipc", "sh", "-ec", setup+"; exec "+ActorProgram)
	cmd.Env = slices.Concat(os.Environ(), []string{"HOSTNAME=" + name}, env)
	return container{e.Start(cmd), e, name}
}

const ownShm = "mount -t tmpfs -o size=64m shm /dev/shm"

// watchedContainer starts one, and waits until the watcher has found it unasked.
func watchedContainer(e *Env, name string, env ...string) container {
	c := startContainer(e, name, ownShm, env...)
	e.Await(name+" is watched", func() bool { return slices.Contains(watched(e), name) })
	return c
}

func watched(e *Env) (names []string) {
	status, err := control.GetStatus(control.Everywhere)
	e.Must(err)
	for _, one := range status.Watched {
		names = append(names, one.Where)
	}
	slices.Sort(names)
	return names
}

func (c container) shm() string { return fmt.Sprintf("/proc/%d/root/dev/shm", c.PID) }

func (c container) has(name string) bool {
	return unix.Lstat(c.shm()+"/"+name, new(unix.Stat_t)) == nil
}

// enter starts another actor in the container.
func (c container) enter() *Actor {
	return c.e.Start(Command(0, "nsenter", "--mount", "--ipc", "-t", fmt.Sprint(c.PID), ActorProgram))
}

// leak has a process of the container make a segment and be killed, once the daemon has seen it.
func (c container) leak(name string) {
	a := c.enter()
	a.Make(name, 4096)
	watched(c.e)
	a.Kill()
}

func (c container) collected(name string) {
	c.e.Await(name+" is collected in "+c.name, func() bool { return !c.has(name) })
}

func watchAll(e *Env, options ...string) {
	e.Must(os.Unsetenv("HOSTNAME"))
	e.Watch("--all", append(options, Quick, "collect=dead")...)
}

func TestAllCollectsInEveryContainer(t *testing.T) {
	Isolated(t, func(e *Env) {
		early := startContainer(e, "early", ownShm+"; echo >/dev/shm/before")
		watchAll(e)
		late := watchedContainer(e, "late")
		e.Equal("watched", watched(e), []string{"early", "host", "late"})
		early.Make("held", 4096)
		early.leak("same-name")
		late.Make("same-name", 4096)
		early.collected("same-name")
		e.Kept()
		e.Equal("what stays", []bool{early.has("before"), early.has("held"), late.has("same-name")}, []bool{true, true, true})
		e.Contains(e.Run(Shmgc, "ls"), "[early] held", "[late] same-name")
		e.Contains(e.Run(Shmgc, "events"), "[early] same-name")
		e.Equal("events of one", e.Run(Shmgc, "events", late.shm()), "")

		a := late.enter()
		id := a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		e.Await("the segment is listed", func() bool { return strings.Contains(e.Run(Shmgc, "ls", "--all"), "[late] "+Segment(id)) })
		e.KillWorker()
		e.Equal("watched after a handover", watched(e), []string{"early", "host", "late"})
		a.Kill()
		e.Await("the segment is collected", func() bool { return strings.Contains(e.Run(Shmgc, "events"), "[late] "+Segment(id)) })
		late.Fails(unix.EINVAL, "shmat", id)
		e.Run(Shmgc, "watch", "--stop", "--all")
	})
}

func TestAllTakesNoOtherTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("mkdir data; mount -t tmpfs data data; mkdir data/sub")
		watchAll(e)
		others := []container{
			startContainer(e, "bound", "mount --bind data /dev/shm"),
			startContainer(e, "part", "mount --bind data/sub /dev/shm"),
			startContainer(e, "linked", "mount -t tmpfs dev /dev; ln -s "+Scratch+"/data /dev/shm"),
			startContainer(e, "mounted", ownShm+"; shmgc mount -o grace=never"),
		}
		optedOut := watchedContainer(e, "opted-out", "SHMGC_WATCH=off")
		nested := watchedContainer(e, "nested")
		e.Run("nsenter", "--mount", "-t", fmt.Sprint(nested.PID), "sh", "-ec", "mkdir /dev/shm/below; mount -t tmpfs below /dev/shm/below")
		e.Equal("watched", watched(e), []string{"host", "nested", "opted-out"})
		for _, c := range append(others, optedOut) {
			c.leak(c.name)
		}
		nested.leak("below/file")
		e.Kept()
		e.Equal("the other tmpfs", e.Sh("find data -type f | sort"), "data/bound\ndata/linked\ndata/sub/part\n")
		e.Equal("what stays", []bool{others[3].has("mounted"), optedOut.has("opted-out"), nested.has("below/file")}, []bool{true, true, true})
	})
}

func TestContainerThatCannotBeAskedCountsAsOptedOut(t *testing.T) {
	Isolated(t, func(e *Env) {
		c := startContainer(e, "stuck", ownShm, "SHMGC_WATCH=off")
		e.Sh(fmt.Sprintf("mkfifo never; mount --bind never /proc/%d/environ", c.PID))
		watchAll(e)
		c.leak("file")
		e.Kept()
		e.Equal("its file", c.has("file"), true)
		e.Contains(e.Log(), `msg="opted out"`, "cannot be read")
	})
}

func TestAllMakesWayForAMount(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		bystander := startContainer(e, "", "true") // which keeps the bare tmpfs
		maker := e.Actor()
		maker.Make("watched", 4096)
		e.Run(Shmgc, "mount", "-o", Quick)
		e.Equal("engine", e.Status().Engine, control.EngineFUSE)
		bystander.leak("behind")
		maker.Kill()
		e.Kept("watched", "behind")
		e.Equal("watched", len(watched(e)), 0)
	})
}

func TestOperatorSelectsByCgroup(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "only=no-such-slice")
		c := startContainer(e, "other", ownShm)
		e.Fails(Command(0, "nsenter", "--mount", "-t", fmt.Sprint(c.PID), Shmgc, "status", Shm), 1, "not watched")
		e.Equal("watched", len(watched(e)), 0)
	})
}

func TestAllHoldsNothingOfAContainer(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		unmounting, ending := watchedContainer(e, "unmounting"), watchedContainer(e, "ending")
		unmounting.leak("file")
		e.Run("nsenter", "--mount", "-t", fmt.Sprint(unmounting.PID), "umount", Shm)

		// The kernel ends an inotify watch when the filesystem is freed.
		notify, err := unix.InotifyInit1(unix.IN_NONBLOCK)
		e.Must(err)
		_, err = unix.InotifyAddWatch(notify, ending.shm(), unix.IN_UNMOUNT)
		e.Must(err)
		ending.Make("file", 4096)
		ending.Kill()
		e.Await("its tmpfs is freed", func() bool {
			size, _ := unix.Read(notify, make([]byte, 4096))
			return size > 0
		})
		e.Await("it is forgotten", func() bool { return !slices.Contains(watched(e), "ending") })
		e.Equal("warnings", len(e.Status().Warnings), 0)
	})
}

func TestFloodInOneContainerBlindsNoOther(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		noisy, quiet := watchedContainer(e, "noisy"), watchedContainer(e, "quiet")
		inNoisy, inQuiet := noisy.enter(), quiet.enter()
		inNoisy.Make("file", 4096)
		inQuiet.Make("file", 4096)
		watched(e)
		whileStopped(e, func() { flood(e, noisy.shm()) })
		inNoisy.Kill()
		inQuiet.Kill()
		quiet.collected("file")
		e.Kept()
		e.Equal("the file in the flood", noisy.has("file"), true)
	})
}

func TestManyLinksInOneContainerStopNoOther(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		linking, other := watchedContainer(e, "linking"), watchedContainer(e, "other")
		maker := linking.enter()
		maker.Make("file", 4096)
		watched(e)
		for i := range 3000 {
			e.Must(unix.Link(linking.shm()+"/file", fmt.Sprint(linking.shm(), "/link", i)))
		}
		maker.Kill()
		other.leak("file")
		other.collected("file")
		e.Equal("its names", strings.Count(e.Run(Shmgc, "ls", linking.shm()), "[linking]"), 3001)
		e.Equal("restarts", e.Status().WorkerRestarts, 0)
	})
}

func TestAllCollectsInAPlainUsersSandbox(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.OpenFuseToAll()
		watchAll(e)
		r := e.Try(Command(Alice, Shmgc, "run", "--", "sh", "-c", leakAndAwait))
		e.Equal("exit", r.Code, 0)
		e.Contains(r.Err, "under this node's shmgc watch")

		// The node's watcher knows nothing of a sandbox's keep=, so it stays out.
		r = e.Try(Command(Alice, Shmgc, "run", "-o", "keep=index", "--", Shmgc, "status", Shm))
		e.Contains(r.Out, "keep=index")
		r = e.Try(Command(Alice, Shmgc, "run", "--no-shim", "-o", "keep=index", "--", Shmgc, "status", Shm))
		e.Contains(r.Err, "freed when the job ends", "no daemon tracks its files")
	})
}
