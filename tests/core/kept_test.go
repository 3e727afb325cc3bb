package core_test

import (
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestClosingIsNotLettingGo(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		producer, consumer := e.Actor(), e.Actor()
		producer.Do("munmap", producer.Make("batch", 4096), 4096)
		e.Kept("batch")
		e.Equal("contents", consumer.Do("peek", consumer.Attach("batch")), producer.PID)
		consumer.Exit()
		e.Kept("batch")
		producer.Exit()
		e.Collected("batch")
	}, Job)
}

func TestServerHoldsWhatItsForkedWorkersMake(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		server := e.Actor()
		middle := server.Fork()
		backend := middle.Fork()
		backend.Make("stats", 4096)
		backend.Kill()
		middle.Kill()
		e.Kept("stats")
		server.Kill()
		e.Collected("stats")
	}, Job)
}

func TestFamilyEndsAtExec(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		child := e.Actor().Fork()
		child.Make("before", 4096)
		child.Do("exec")
		child.Make("after", 4096)
		child.Kill()
		e.Collected("after")
		e.Kept("before")
	}, Job)
}

func TestHoldersOpenerCountsNoParent(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "holders=opener")
		child := e.Actor().Fork()
		child.Make("file", 4096)
		child.Kill()
		e.Collected("file")
	}, Job)
}

func TestHoldersCgroupKeepsWhileAnyProcessIsInIt(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "holders=cgroup")
		job, other := e.Cgroup(), e.Cgroup()
		idle, loader := job.Actor(), job.Actor()
		loader.Make("index", 4096)
		loader.Exit()
		e.KillWorker()
		for range 2 {
			canary := other.Actor()
			canary.Make("canary", 4096)
			canary.Kill()
			e.Collected("canary")
		}
		e.Equal("state", e.Entry("index").State, control.StateHeld)
		idle.Kill()
		e.Collected("index")
	}, Passthrough, Cached)
}

func TestInheritedMappingKeepsTheFile(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		parent := e.Actor()
		address := parent.Make("inherited", 4096)
		daemon := parent.Fork()
		parent.Kill()
		e.Kept("inherited")
		e.Equal("contents", daemon.Do("peek", address), parent.PID)
		e.Contains(e.Entry("inherited").Reason, "kernel")
		e.Actor().Fails(unix.EEXIST, "shm_open", "inherited", Exclusive, 0o600)
		daemon.Do("munmap", address, 4096)
		e.Collected("inherited")
	}, Job)
}

func TestPassedDescriptorKeepsTheFile(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		sender, receiver := login(e), e.Actor()
		socket := receiver.Do("bind", "socket")
		sender.Do("send", sender.Do("connect", "socket"), sender.Do("shm_open", "passed", Exclusive, 0o600))
		sender.Kill()
		e.Kept("passed") // while in flight
		fd := receiver.Do("receive", socket)
		e.Kept("passed")
		receiver.Do("close", fd)
		e.Collected("passed")
	}, Job)
}

func TestAnyLivingHolderKeepsTheFile(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		a, b, c := e.Actor(), e.Actor(), e.Actor()
		a.Make("shared", 4096)
		b.Attach("shared")
		b.Exit()
		e.Kept("shared")
		c.Do("munmap", c.Attach("shared"), 4096)
		a.Exit()
		e.Kept("shared")
		c.Exit()
		e.Collected("shared")
	}, Job)
}

func TestOddlyLivingProcessesAreAlive(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		actors := map[string]*Actor{}
		for _, name := range []string{"stopped", "execed", "headless", "thread-execed"} {
			actors[name] = login(e)
			actors[name].Do("munmap", actors[name].Make(name, 4096), 4096)
		}
		e.Must(unix.Kill(actors["stopped"].PID, unix.SIGSTOP))
		actors["execed"].Do("exec")
		actors["thread-execed"].Do("threads", 1, "exec")
		headless := actors["headless"]
		headless.Do("leave_main")
		headless.Do("close", headless.Do("open", Path("late"), Exclusive, 0o600))
		threaded := login(e)
		threaded.Do("close", threaded.Do("threads", 1, "open", Path("by-thread"), Exclusive, 0o600))
		for range 2 {
			e.Kept("stopped", "execed", "headless", "thread-execed", "late", "by-thread")
			killWorkerUnlessJob(e)
		}
		threaded.Kill()
		for _, a := range actors {
			a.Kill()
		}
		e.Empty()
	}, Job)
}

func TestKeepRules(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "keep=star-*", "keep=cache/")
		e.Sh("mkdir -p /dev/shm/cache/deep /dev/shm/pinned/deep; mkfifo /dev/shm/fifo; ln -s nowhere /dev/shm/symlink")
		kept := []string{"bwactl", "bwaidx-hg38", "libpod_lock", "libpod_rootless_lock_1000", "iox2_service", ".ecryptfs-alice", "ecryptfs-alice-Private",
			"lldpad.state", "sr_main", "sr_ietf-interfaces.running", "slsDetectorPackage_detector_0", "star-genome", "cache/deep/a", "pinned/deep/b", "index"}
		loader := login(e)
		for _, name := range append(kept, "other") {
			loader.Make(name, 4096)
		}
		loader.Do("bind", Path("jack_socket"))
		e.Run(Shmgc, "pin", Path("index"), Path("pinned"))
		loader.Exit()
		e.Collected("other")
		e.Kept(append(kept, "fifo", "symlink", "jack_socket")...)
		for name, reason := range map[string]string{"bwactl": "default keep list", "star-genome": "keep=star-*", "pinned/deep/b": "pinned", "fifo": "not a regular file"} {
			e.Equal(name, e.Entry(name).State, control.StateKept)
			e.Contains(e.Entry(name).Reason, reason)
		}

		e.Run(Shmgc, "unpin", Path("index"), Path("pinned"))
		e.Collected("index", "pinned/deep/b")
		e.Sh("mv /dev/shm/star-genome /dev/shm/plain")
		e.Collected("plain")
		e.Remount("nodefaultkeep,nokeep")
		e.Collected(kept...)
	}, Job)
}

func TestLockTableSurvivesItsShortCommands(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		first := e.Actor()
		first.Make("libpod_lock", 4096)
		first.Exit()
		e.Kept("libpod_lock")
		second := e.Actor()
		second.Fails(unix.EEXIST, "shm_open", "libpod_lock", Exclusive, 0o600)
		e.Equal("contents", second.Do("peek", second.Attach("libpod_lock")), first.PID)
	}, Job)
}

func TestListeningSocketServes(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		server, client := e.Actor(), e.Actor()
		socket := server.Do("bind", Path("jack"))
		e.Kept("jack")
		client.Do("send", client.Do("connect", Path("jack")), 2)
		server.Do("receive", socket)
	})
}

func TestKeepPlain(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "keep_plain")
		e.Output(Session(Command(0, "cp", ActorProgram, Path("data"))))
		e.Kept("data")
		e.Run("cmp", ActorProgram, Path("data"))
	}, Job)
}

// The daemon sees pid 0 for a caller outside its pid namespace.
func TestUnidentifiedHolderKeepsTheFile(t *testing.T) {
	Isolated(t, func(e *Env) {
		daemon := Command(0, "sh", "-c", "mount -t proc proc /proc && exec shmgc mount -f -o "+Quick)
		daemon.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}
		e.AwaitText(e.Background(daemon), "mounted")
		e.Leak("stranger")
		entry := e.Entry("stranger")
		e.Equal("state", entry.State, control.StateKept)
		e.Contains(entry.Reason, "could not be identified")
		e.Must(os.Remove(Path("stranger")))
	})
}
