package watch_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/checked"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// awaitUnwatched waits until status gives a reason for a tmpfs, and returns the detail.
func awaitUnwatched(e *Env, name, reason string) (detail string) {
	e.Helper()
	e.Await(name+" is unwatched, as "+reason, func() bool {
		status, err := control.GetStatus(control.Everywhere)
		e.Must(err)
		i := slices.IndexFunc(status.Unwatched, func(u control.Unwatched) bool { return strings.HasPrefix(u.Where, name) && u.Reason == reason })
		if i >= 0 {
			detail = status.Unwatched[i].Detail
		}
		return i >= 0
	})
	return detail
}

// keeps shows that a leak in the container outlasts the collector.
func (c container) keeps(name string) {
	c.e.Helper()
	c.leak(name)
	c.e.Kept()
	c.e.Equal(name+" stays in "+c.name, c.has(name), true)
}

// titled is a command that sets its title, greets as an actor does, and waits.
const titled = `perl -e '$0 = "server"; $| = 1; print "$$\n"; <STDIN>'`

func TestOverwrittenEnvironmentCountsAsUnreadable(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Need("perl", "perl-base")
		early := startContainer(e, "early", ownShm+"; exec "+titled, "SHMGC_WATCH=off")
		watchAll(e)
		early.keeps("file")
		e.Contains(awaitUnwatched(e, fmt.Sprint("pid ", early.PID), control.ReasonEnvironment), "title", "--init")
	})
}

func TestTitleOfALaterProcessOptsNothingOut(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Need("perl", "perl-base")
		c := startContainer(e, "app", ownShm+"; "+titled+"; exit")
		e.Start(Command(0, "nsenter", "--mount", "-t", fmt.Sprint(c.PID), "sh", "-c", "exec "+titled))
		watchAll(e)
		c.leak("file")
		c.collected("file")
	})
}

func TestTitleOfAProcessThatWasHeardOptsNothingOut(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Need("perl", "perl-base")
		watchAll(e)
		c := startContainer(e, "server", ownShm+`; exec perl -e '$| = 1; $SIG{USR1} = sub { $0 = "titled" }; print "$$\n"; sleep 1 while 1'`)
		e.Await("it is watched", func() bool { return slices.Contains(watched(e), "server") })
		e.Must(unix.Kill(c.PID, unix.SIGUSR1))
		e.AwaitText(func() string { return e.Run("cat", proc.Path(c.PID, "cmdline")) }, "titled")
		e.Run(Shmgc, "reload", "--all")
		c.leak("file")
		c.collected("file")
	})
}

func TestOptOutOutlastsALostState(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(unix.Mount(Bin+"/test/shmgc-checked", Shmgc, "", unix.MS_BIND, ""))
		e.Setenv(checked.CrashVariable, checked.AfterRestore)
		e.Sh(fmt.Sprintf("mkdir -p %[1]s; mount -t tmpfs tmpfs %[1]s", emptyDir))
		watchAll(e)
		first := startContainer(e, "pod", "mount --bind "+emptyDir+" /dev/shm", "SHMGC_WATCH=off")
		awaitUnwatched(e, "pod", control.ReasonOptedOut)
		first.Kill()
		e.KillWorker()
		second := startContainer(e, "pod", "mount --bind "+emptyDir+" /dev/shm")
		second.keeps("file") // and the host's /dev/shm is collected
	})
}

func TestShortRunsOfAnExceptedContainerAreNotWatched(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh(fmt.Sprintf("mkdir -p %[1]s; mount -t tmpfs tmpfs %[1]s", emptyDir))
		watchAll(e, "except=db")
		e.Sh(fmt.Sprintf("echo $$ >%s/cgroup.procs; for i in $(seq %d); do unshare -m sh -c 'mount --bind %s /dev/shm; exec sleep 0.005'; done",
			e.Cgroup().Below("db").Dir, Fewer(200), emptyDir))
		e.Equal("watched", watched(e), []string{"host"})
	})
}

func TestOptOutOutlastsAChroot(t *testing.T) {
	Isolated(t, func(e *Env) {
		c := startContainer(e, "jailed", ownShm+"; exec "+jailable, "SHMGC_WATCH=off")
		c.Do("chroot")
		watchAll(e)
		a := c.enter()
		e.Await("it is found", func() bool { return len(watched(e)) == 2 })
		a.Make("file", 4096)
		watched(e)
		a.Kill()
		e.Kept()
		c.enter().Attach("file")
		awaitUnwatched(e, "jailed", control.ReasonOptedOut)
	})
}

const emptyDir = "pod/volumes/kubernetes.io~empty-dir/memory"

func TestVolumeThatIsAlsoACacheIsLeftAlone(t *testing.T) {
	for _, source := range []string{emptyDir, emptyDir + "/part"} {
		for _, order := range []string{"before", "after"} {
			t.Run(source[strings.LastIndex(source, "/")+1:]+"-"+order, func(t *testing.T) {
				Isolated(t, func(e *Env) { testVolumeAsCache(e, source, order == "before") })
			})
		}
	}
}

func testVolumeAsCache(e *Env, source string, cacheIsFirst bool) {
	e.Sh(fmt.Sprintf("mkdir -p cache/shm %[1]s; mount -t tmpfs tmpfs %[1]s; mkdir %[1]s/part", emptyDir))
	watchAll(e)
	startCache := func() container { return startContainer(e, "cache", "mount --bind "+source+" cache/shm") }
	var cache container
	if cacheIsFirst {
		cache = startCache()
	}
	app := startContainer(e, "app", "mount --bind "+emptyDir+" /dev/shm")
	if !cacheIsFirst {
		e.Await("app is watched", func() bool { return slices.Contains(watched(e), "app") })
		cache = startCache()
	}
	e.Try(Command(0, "nsenter", "--mount", "-t", fmt.Sprint(app.PID), Shmgc, "status", Shm)) // has it looked at
	cache.Make("../.."+Scratch+"/cache/shm/entry", 4096)
	watched(e)
	cache.Kill()
	e.Kept()
	_, err := os.Stat(source + "/entry")
	e.Must(err)
	awaitRound(e)
	e.Contains(awaitUnwatched(e, "app", control.ReasonOtherPurpose), Scratch+"/cache")
}

func TestNoContainerEndsTheWatchOfTheHost(t *testing.T) {
	Isolated(t, func(e *Env) {
		startContainer(e, "early", "mkdir cache; mount --bind /dev/shm cache")
		watchAll(e)
		startContainer(e, "late", "mount --bind /dev/shm cache", "SHMGC_WATCH=off")
		e.Kept()
		e.Equal("watched", watched(e), []string{"host"})
	})
}

func TestStatusSaysWhatIsNotWatchedAndWhy(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("mkdir data; mount -t tmpfs data data; mkdir data/sub")
		startContainer(e, "private", ownShm+"; shmgc watch -o sysv=off")
		watchAll(e, "metrics=9478")
		bound := startContainer(e, "bound", "mount --bind data /dev/shm")
		startContainer(e, "part", "mount -t tmpfs own data; mkdir data/sub; mount --bind data/sub /dev/shm")
		startContainer(e, "off", ownShm, "SHMGC_WATCH=off")
		e.Contains(awaitUnwatched(e, "bound", control.ReasonOtherPurpose), "also mounted at "+Scratch+"/data")
		e.Contains(awaitUnwatched(e, "part", control.ReasonOtherPurpose), "only a part")
		e.Contains(awaitUnwatched(e, "private", control.ReasonServed), "shmgc watch serves")
		awaitUnwatched(e, "off", control.ReasonOptedOut)
		e.Contains(e.Run(Shmgc, "status"), "unwatched", "bound: it is also mounted at", "off: it has SHMGC_WATCH=off")
		var ofAlice control.Status
		e.JSON(Alice, &ofAlice, "status")
		e.Equal("what a user sees", len(ofAlice.Unwatched), 0)

		const metric = "shmgc_unwatched_tmpfs"
		e.Contains(e.Scrape("9478"), metric+`{reason="other_purpose"} 2`, metric+`{reason="served"} 1`, metric+`{reason="opted_out"} 1`, metric+`{reason="failed"} 0`)
		bound.Kill()
		e.Await("an ended container is not counted", func() bool { return strings.Contains(e.Scrape("9478"), metric+`{reason="other_purpose"} 1`) })
	})
}

func TestSelectionFromAPrivateCgroupNamespace(t *testing.T) {
	for option, want := range map[string]string{"only": "db", "except": "web"} {
		t.Run(option, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				slice := e.Cgroup().Below("system.slice")
				in := func(name string) string { return "echo $$ >" + slice.Below(name).Dir + "/cgroup.procs; " }
				startContainer(e, "db", in("db")+ownShm)
				startContainer(e, "web", in("web")+ownShm)
				e.Output(exec.Command("sh", "-ec", in("shmgc")+"exec unshare --cgroup shmgc watch --all -o "+option+"=system.slice/db"))
				e.Equal("watched", slices.DeleteFunc(watched(e), func(name string) bool { return name == "host" }), []string{want})
				other := map[string]string{"db": "web", "web": "db"}[want]
				e.Contains(awaitUnwatched(e, other, control.ReasonNotSelected), "system.slice/"+other)

				e.Output(exec.Command("sh", "-ec", in("shmgc")+"exec unshare --cgroup shmgc watch --all --replace -o "+option+"=system.slice/web"))
				e.Equal("then", slices.DeleteFunc(watched(e), func(name string) bool { return name == "host" }), []string{other})
			})
		})
	}
}
