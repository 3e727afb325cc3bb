package watch_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/checked"
	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func wishing(e *Env, name, wish string) container {
	return watchedContainer(e, name, "SHMGC_WATCH="+wish)
}

// joining starts a container that shares the /dev/shm of another.
func joining(c container, wish string) container {
	joined := startContainer(c.e, c.name, "mount --bind "+emptyDir+" /dev/shm", "SHMGC_WATCH="+wish)
	joined.awaitPolicy()
	return joined
}

func sharedTmpfs(e *Env) container {
	e.Sh(fmt.Sprintf("mkdir -p %[1]s; mount -t tmpfs tmpfs %[1]s", emptyDir))
	return container{e: e, name: "pod"}
}

func TestFleetWishIsForOneTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		keeper, patient, trying, plain := wishing(e, "keeper", "keep=cache*"), wishing(e, "patient", "grace=1h"), wishing(e, "trying", "dry_run"), wishing(e, "plain", "on")
		for round := range 2 {
			name := fmt.Sprint("cache", round)
			for _, c := range []container{keeper, patient, trying, plain} {
				c.leak(name)
			}
			keeper.leak("other")
			keeper.collected("other")
			plain.collected(name)
			e.Kept()
			e.Equal("why they stay", []string{keeper.entry(name).Reason, patient.entry(name).Reason, trying.entry(name).Reason},
				[]string{"keep=cache*", "waiting out its grace of 1h0m0s", "would be collected (dry_run)"})
			e.KillWorker()
		}
		tmpfs := keeper.awaitPolicy()
		e.Equal("options", tmpfs.Options, "collect=dead,grace=50ms,keep=cache*")
		e.Equal("wishes", tmpfs.Wishes, []control.Wish{{From: "SHMGC_WATCH", Value: "keep=cache*"}})
	})
}

func TestFleetWishGoesOnTopOfTheNodesOptions(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "dry_run", "keep_plain", "keep=node")
		c := wishing(e, "app", "scratch=tmp*,grace=10ms")
		e.Equal("options", c.awaitPolicy().Options, "collect=dead,grace=10ms,keep=node,scratch=tmp*,keep_plain,dry_run")
		e.Output(Session(Command(0, "nsenter", "--mount", "-t", fmt.Sprint(c.PID), "sh", "-c", "cd /dev/shm; echo >tmp1; echo >data; shmgc ls")))
		e.Await("the dry run reports it", func() bool { return strings.Contains(e.Run(Shmgc, "events", "--all"), "tmp1") })
		e.Equal("it stays in the dry run", c.has("tmp1"), true)
		e.Run(Shmgc, "watch", "--all", "-o", "remount,nodry_run")
		c.collected("tmp1")
		e.Equal("the plain file", c.entry("data").Reason, "a plain file (keep_plain)")
	})
}

func TestFleetWishThatIsNotUnderstoodMeansOff(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		off, slip := wishing(e, "off", "False"), wishing(e, "slip", "kep=cache*")
		for _, c := range []container{off, slip} {
			c.keeps("cache")
		}
		e.KillWorker()
		e.Equal("off", awaitUnwatched(e, "off", control.ReasonOptedOut), "it has SHMGC_WATCH=False")
		e.Equal("what ls says", off.entry("cache").Reason, "it has SHMGC_WATCH=False")
		warnings := strings.Join(e.Status().Warnings, "\n") + strings.Join(off.status().Warnings, "\n")
		e.Equal("others are warned", strings.Contains(warnings, "SHMGC_WATCH"), false)
		e.Contains(e.Run(Shmgc, "status", "--all"), "kep=cache*", "counts as off")
		e.Contains(e.Log(), `level=WARN msg="opted out" tmpfs=slip`)
	})
}

func TestFleetWhatKeepsMoreWins(t *testing.T) {
	Isolated(t, func(e *Env) {
		shared := sharedTmpfs(e)
		watchAll(e)
		first := joining(shared, "keep=a,grace=10ms,scratch=x,scratch=y")
		first.Kill()
		second := joining(shared, "keep=b,grace=20ms,scratch=y,keep_plain")
		joining(shared, `""`)
		e.Equal("options", second.awaitPolicy().Options, "collect=dead,grace=20ms,keep=a,keep=b,scratch=y,keep_plain")
		second.keeps("a")
		joining(shared, "no")
		second.keeps("c")
	})
}

func TestFleetUserOfAContainerCanOnlyKeepMore(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		watchAll(e, "keep_plain")
		c := watchedContainer(e, "shared")
		inside := fmt.Sprintf("setpriv --reuid %d --regid %[1]d --clear-groups env SHMGC_WATCH=scratch=*,grace=0,keep=mine", Alice)
		for _, nested := range []string{"", "unshare --user --map-root-user --mount"} {
			a := e.Start(Command(0, "nsenter", "--mount", "-t", fmt.Sprint(c.PID), "sh", "-c", inside+" "+nested+" "+ActorProgram+"; exit"))
			a.Make(fmt.Sprint("file", a.PID), 4096)
		}
		e.Run(Shmgc, "reload", "--all") // whose worker looks at every process
		e.Equal("options", c.awaitPolicy().Options, "collect=dead,grace=50ms,keep=mine,keep_plain")
	})
}

func TestFleetWishCoversSysV(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		c := wishing(e, "db", "keep=sysv:0x1234")
		a := c.enter()
		kept, leaked := a.Do("shmget", 0x1234, 4096, unix.IPC_CREAT|0o600), a.Do("shmget", 0x5678, 4096, unix.IPC_CREAT|0o600)
		e.Await("they are listed", func() bool { return strings.Count(e.Run(Shmgc, "ls", c.shm()), "sysv:") >= 2 })
		e.KillWorker()
		a.Kill()
		e.Await("one is collected", func() bool { return strings.Contains(e.Run(Shmgc, "events", "--all"), Segment(leaked)) })
		e.Kept()
		c.Do("shmat", kept)
	})
}

func TestFleetWishOutlastsALostState(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(unix.Mount(Bin+"/test/shmgc-checked", Shmgc, "", unix.MS_BIND, ""))
		e.Setenv(checked.CrashVariable, checked.AfterRestore)
		shared := sharedTmpfs(e)
		watchAll(e)
		joining(shared, "keep=cache").Kill()
		e.KillWorker()
		second := joining(shared, "")
		second.leak("other")
		second.collected("other")
		second.keeps("cache")
	})
}

func TestFleetOptIn(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "opt_in")
		silent, asking := watchedContainer(e, "silent"), wishing(e, "asking", "true")
		silent.leak("file")
		e.Leak("hosts")
		for _, name := range []string{"first", "second"} {
			asking.leak(name)
			asking.collected(name)
		}
		awaitUnwatched(e, "host", control.ReasonNotOptedIn)
		e.Equal("why it stays", silent.entry("file").Reason, awaitUnwatched(e, "silent", control.ReasonNotOptedIn))
		e.Equal("the host's stays", Exists("hosts"), true)
		e.Run(Shmgc, "watch", "--all", "-o", "remount,noopt_in")
		silent.collected("file")
	})
}

func TestFleetSelectionIsLive(t *testing.T) {
	Isolated(t, func(e *Env) {
		top := e.Cgroup()
		in := func(name string) container {
			return startContainer(e, name, "echo $$ >"+top.Below(name).Dir+"/cgroup.procs; "+ownShm)
		}
		db, web := in("db"), in("web")
		watchAll(e, "only=db")
		e.Equal("watched", watched(e), []string{"db"})
		e.Run(Shmgc, "watch", "--all", "-o", "remount,only=web,except=db")
		e.Equal("then", watched(e), []string{"web"})
		e.Run(Shmgc, "reload", "--all")
		e.Equal("after a handover", watched(e), []string{"web"})
		db.leak("file")
		web.leak("file")
		web.collected("file")
		e.Run(Shmgc, "reload", "--all", "-o", Quick+",collect=dead,log="+LogFile)
		e.Equal("without either", watched(e), []string{"db", "host", "web"})
		e.Kept()
		e.Equal("what was made meanwhile stays", db.has("file"), true)
	})
}

func TestFleetUnitAndJobAreNamed(t *testing.T) {
	Isolated(t, func(e *Env) {
		top := e.Cgroup()
		watchAll(e)
		in := func(cgroup string) string { return "echo $$ >" + top.Below(cgroup).Dir + "/cgroup.procs; " + ownShm }
		names := []string{
			monitored(e, "a", in("system.slice/db.service"), "systemd").awaitPolicy().Label(),
			monitored(e, "b", in("slurmstepd.scope/job_42/step_0"), "slurmstepd").awaitPolicy().Label(),
			monitored(e, "c", in("system.slice/ci.service"), "runner").awaitPolicy().Label(),
		}
		e.Equal("names", names, []string{"db.service", "job 42", "c"})
	})
}

func TestFleetEarlyWatchLeavesOtherVolumesAlone(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		sharedTmpfs(e)
		e.AwaitText(e.Log, "empty-dir/memory")
		e.Must(os.Mkdir("cache", 0o755))
		a := e.Actor()
		a.Do("ftruncate", a.Do("open", emptyDir+"/file", Exclusive, 0o600), 4096)
		watched(e) // or else it could have been a container's process
		a.Kill()
		e.Kept()
		e.Run("test", "-e", emptyDir+"/file")
		e.Equal("it is listed", strings.Contains(e.Run(Shmgc, "ls", "--all")+e.Run(Shmgc, "status", "--all"), "empty-dir"), false)
		startContainer(e, "app", "mount --bind "+emptyDir+" cache; umount "+emptyDir)
		e.AwaitText(e.Log, "no longer watching")
		e.Equal("watched", watched(e), []string{"host"})
		marks := e.Sh(fmt.Sprintf("grep -s 'fanotify sdev' /proc/%d/fdinfo/* | wc -l", e.Status().WorkerPID))
		e.Equal("filesystems whose events come", marks, "1\n")
	})
}

func TestFleetWishOutlastsBeingLeftOut(t *testing.T) {
	Isolated(t, func(e *Env) {
		shared := sharedTmpfs(e)
		watchAll(e)
		joining(shared, "keep=cache").Kill()
		second := joining(shared, "")
		e.Run(Shmgc, "watch", "--all", "-o", "remount,only=nothing")
		second.leak("other")
		e.Contains(second.entry("other").Reason, "leaves out its cgroup")
		e.Run(Shmgc, "watch", "--all", "-o", "remount,noonly")
		second.collected("other")
		second.keeps("cache")
	})
}

func TestFleetSweepHeedsAWishForSysV(t *testing.T) {
	Isolated(t, func(e *Env) {
		left := map[string]int{"on": 0, "keep=sysv:0x1234": 1, "off": 1}
		containers := map[string]container{}
		for wish := range left {
			containers[wish] = startContainer(e, "db", ownShm, "SHMGC_WATCH="+wish)
			a := containers[wish].enter()
			a.Do("shmget", 0x1234, 4096, unix.IPC_CREAT|0o600)
			a.Kill()
		}
		a := e.Actor()
		a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		a.Kill()
		watchAll(e)
		e.Run(Shmgc, "sweep", "--all", "--delete", "--older-than", "0s")
		e.Equal("the host's segments", len(e.Segments()), 0)
		for wish, c := range containers {
			inside := fmt.Sprint("nsenter --mount --ipc -t ", c.PID)
			e.Sh(inside + " shmgc sweep --delete --older-than 0s")
			e.Equal("segments left with "+wish, strings.Count(e.Sh(inside+" cat /proc/sysvipc/shm"), "\n")-1, left[wish])
		}
	})
}

func TestFleetWishThatCannotCountIsNotPassedOver(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		startContainer(e, "guest", "true", "SHMGC_WATCH=off")
		e.AwaitText(e.Log, "SHMGC_WATCH is ignored, since the container has the host's /dev/shm")
		watchedContainer(e, "lower", "shmgc_watch=keep=cache").keeps("cache")
	})
}

func TestFleetUnitThatIsNamedLateIsExcepted(t *testing.T) {
	Isolated(t, func(e *Env) {
		shared := sharedTmpfs(e)
		watchAll(e, "except=db") // which its cgroup, db.service, does not match
		joining(shared, "").Kill()
		in := "echo $$ >" + e.Cgroup().Below("db.service").Dir + "/cgroup.procs; "
		unit := monitored(e, "pod", in+"mount --bind "+emptyDir+" /dev/shm", "systemd")
		e.Equal("its name", unit.awaitPolicy().Label(), "db.service")
		unit.keeps("file")
	})
}

func TestFleetSweepOfAllNeedsNoWatchOnTheHost(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "only=nothing")
		a := e.Actor()
		a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		a.Kill()
		e.Run(Shmgc, "sweep", "--all", "--delete", "--older-than", "0s")
		e.Equal("segments", len(e.Segments()), 0)
	})
}
