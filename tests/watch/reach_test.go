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

// jailable is a command that greets as an actor does, and chroots to an empty directory when it is sent a line.
const jailable = `perl -e '$| = 1; print "$$\n"; <STDIN>; mkdir "jail"; chroot "jail" or die; print "0\n"; <STDIN>'`

// awaitRound waits until the daemon has looked at all processes that are there now, and drawn its conclusions.
func awaitRound(e *Env) {
	c := watchedContainer(e, "marker")
	c.Kill()
	e.Await("the marker is forgotten", func() bool { return !slices.Contains(watched(e), "marker") })
}

func TestChrootEndsNoWatch(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		c := startContainer(e, "app", ownShm+"; exec "+jailable)
		e.Await("it is watched", func() bool { return slices.Contains(watched(e), "app") })
		root, err := os.Open(c.shm())
		e.Must(err)
		holder := e.Actor() // from outside, so that the container's one process is in the jail
		holder.Make("../.."+c.shm()+"/file", 4096)
		c.Do("chroot")
		awaitRound(e)
		e.Equal("watched", watched(e), []string{"app", "host"})
		holder.Kill()
		e.Await("the file is collected", func() bool {
			names, _ := os.ReadDir(fmt.Sprint("/proc/self/fd/", root.Fd()))
			return len(names) == 0
		})
	})
}

func TestChrootWithItsOwnShmIsWatched(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		e.Sh("mkdir -p jail/dev/shm; mount -t tmpfs shm jail/dev/shm; cp " + StaticActor + " jail/actor")
		cmd := Command(0, "/actor")
		cmd.SysProcAttr.Chroot, cmd.Env = "jail", []string{"HOSTNAME=jail"}
		a := e.Start(cmd)
		e.Await("it is watched", func() bool { return slices.Contains(watched(e), "jail") })
		a.Make("file", 4096)
		watched(e)
		a.Kill()
		e.Await("the file is collected", func() bool { return e.Sh("ls -A jail/dev/shm") == "" })
	})
}

// onFUSE makes the root a FUSE filesystem of which the kernel caches nothing, with a /dev/shm of its own.
const onFUSE = `mkdir -p root; bindfs -o attr_timeout=0,entry_timeout=0 / root
	mount --rbind /run root/run; mount --rbind /proc root/proc; mount -t tmpfs shm root/dev/shm`

// startOnFUSE runs setup in the namespaces of a server, and starts a container that has the server's directory root as its root.
func startOnFUSE(e *Env, name, setup string, unshare ...string) container {
	e.Need("bindfs", "bindfs")
	script := onFUSE + "; " + setup +
		`; exec unshare --mount sh -ec 'cd root; pivot_root . mnt; umount -l mnt; exec ` + ActorProgram + `'`
	cmd := Command(0, slices.Concat([]string{"unshare"}, unshare, []string{"sh", "-ec", script})...)
	cmd.Env = append(os.Environ(), "HOSTNAME="+name)
	return container{e.Start(cmd), e, name}
}

func TestRootOnFUSE(t *testing.T) {
	Isolated(t, func(e *Env) {
		c := startOnFUSE(e, "lazy", "umount root/dev/shm; mount -t tmpfs dev root/dev; mkdir root/dev/shm; mount -t tmpfs shm root/dev/shm", "--mount")
		watchAll(e, "holders=opener")
		e.Equal("watched", watched(e), []string{"host", "lazy"})
		maker := c.Fork()
		maker.Make("file", 4096)
		awaitRound(e)
		maker.Kill()
		c.collected("file")
	})
}

// The FUSE of a user namespace refuses the host's root. But Podman mounts the tmpfs beside its root too.
func TestRootOnFUSEOfAUserNamespace(t *testing.T) {
	Isolated(t, func(e *Env) {
		beside := strings.Repeat("5e", 32) + "/userdata/shm"
		podman := startOnFUSE(e, "podman", "mkdir -p "+beside+"; mount --bind root/dev/shm "+beside, "--mount", "--map-root-user")
		startOnFUSE(e, "closed", "true", "--mount", "--map-root-user")
		watchAll(e, "holders=opener")
		e.Equal("watched", watched(e), []string{"host", "podman"})
		maker := podman.Fork()
		maker.Make("file", 4096)
		watched(e)
		maker.Kill()
		e.Await("the file is collected", func() bool { return strings.Contains(e.Run(Shmgc, "events"), "[podman] file") })
		e.Contains(awaitUnwatched(e, "closed", control.ReasonFailed), "cannot be reached")
	})
}

// From Slurm 25.05 only a bind mount holds a job's namespace between its steps.
func TestNamespaceThatOnlyABindMountHolds(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		first := watchedContainer(e, "job")
		e.Sh(fmt.Sprintf("touch .ns; mount --bind /proc/%d/ns/mnt .ns", first.PID))
		first.Make("file", 4096)
		watched(e)
		e.Remount("grace=never")
		first.Kill()
		awaitRound(e)
		e.KillWorker()
		e.Equal("watched between steps", watched(e), []string{"host", "job"})
		e.Remount(Quick)
		e.Await("the file is collected", func() bool { return strings.Contains(e.Run(Shmgc, "events"), "[job] file") })

		// A step begins as a fork of slurmstepd, which has a title.
		e.Start(Command(0, "perl", "-e", `$0 = "slurmstepd"; $| = 1; wait, exit if fork;
			open NS, ".ns"; syscall(`+fmt.Sprint(unix.SYS_SETNS)+`, fileno NS, 0) == 0 or die; print "$$\n"; <STDIN>`))
		awaitRound(e)
		e.Equal("unwatched", len(e.Status().Unwatched), 0)
	})
}
