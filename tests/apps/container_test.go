//go:build apps

package apps_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

const (
	rootfs      = Scratch + "/rootfs"
	memoryLimit = 96 << 20
)

// engine runs containers of a musl system, with the mount bound as /dev/shm and
// the shim preloaded. Each has its own pid, IPC and network namespaces and cgroup.
type engine struct {
	e      *Env
	podman bool
	cgroup string // below which the containers' are
	// ownShm gives each container the /dev/shm that its engine makes, in place of the mount.
	ownShm bool
	// Podman's containers get these flags too, and this first process in place of an actor.
	flags   []string
	program string
}

// container is an actor that is its container's first process.
type container struct {
	*Actor
	engine
	name string
}

func eachEngine(t *testing.T, test func(*Env, engine), names ...string) {
	if t.Parallel(); len(names) == 0 {
		names = []string{"runc", "podman"}
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				e.NeedRoot()
				e.Need(name, name)
				musl := e.Need("musl-gcc", "musl-tools")
				e.Sh(fmt.Sprintf(`mkdir -p rootfs/bin rootfs/lib rootfs/etc; cp %s %s rootfs/bin; cp %s /lib/ld-musl-*.so.1 rootfs/lib`,
					e.Need("busybox", "busybox-static"), e.Compile(musl, "actor", "tests/programs/actor.c"), buildShim(e, musl)))
				for _, dir := range []string{"/var/lib", "/var/tmp", "/etc/cni"} { // where Podman keeps things whatever it is told
					_ = unix.Mount("tmpfs", dir, "tmpfs", 0, "") // may not exist
				}
				en := engine{e: e, podman: name == "podman", cgroup: fmt.Sprint("shmgc-test-", rand.Uint32())}
				e.Cleanup(en.removeCgroups)
				test(e, en)
			})
		})
	}
}

func (en engine) command(args ...string) *exec.Cmd {
	if en.podman {
		return Command(0, slices.Concat([]string{"podman", "--root", "/run/podman", "--storage-driver", "vfs", "--runtime", "runc",
			"--cgroup-manager", "cgroupfs", "--events-backend", "none", "--log-level", "error"}, args)...)
	}
	return Command(0, append([]string{"runc"}, args...)...)
}

func (en engine) removeCgroups() {
	en.e.Await("the containers' cgroups are removed", func() bool {
		var left []string
		for _, pattern := range []string{"*/%s/*", "%s/*/", "*/%s", "%s"} {
			dirs, _ := filepath.Glob(fmt.Sprintf("/sys/fs/cgroup/"+pattern, en.cgroup))
			left = slices.DeleteFunc(append(left, dirs...), func(dir string) bool { return unix.Rmdir(dir) != unix.EBUSY })
		}
		return len(left) == 0
	})
}

func (en engine) start(name string, uid int) container {
	en.e.Helper()
	shm := "--volume=/dev/shm:/dev/shm"
	if en.ownShm {
		shm = "--shm-size=8m"
	}
	cmd := en.command("run", "--rm", "-i", "--name", name, "--network", "none", "--user", fmt.Sprint(uid),
		"--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024", "--log-driver", "none",
		"--cgroups", "no-conmon", "--cgroup-parent", "/"+en.cgroup, "--memory", fmt.Sprint(memoryLimit),
		shm, "-e", "LD_PRELOAD=/lib/libshmgc.so")
	cmd.Args = slices.Concat(cmd.Args, en.flags, []string{"--rootfs", rootfs, cmp.Or(en.program, "/bin/actor")})
	if !en.podman {
		cmd = en.command("run", "--bundle", en.bundle(name, uid), name)
	}
	c := container{en.e.Start(cmd), en, name}
	en.e.Cleanup(c.kill)
	en.e.Equal("the container's first pid", c.PID, 1)
	return c
}

func (en engine) bundle(name string, uid int) string {
	type object = map[string]any
	shm := object{"destination": Shm, "type": "bind", "source": Shm, "options": []string{"rbind"}}
	if en.ownShm {
		shm = object{"destination": Shm, "type": "tmpfs", "source": "shm", "options": []string{"mode=1777", "size=8m"}}
	}
	config, err := json.Marshal(object{
		"ociVersion": "1.0.2", "root": object{"path": rootfs},
		"process": object{"args": []string{"/bin/actor"}, "cwd": "/", "env": []string{"LD_PRELOAD=/lib/libshmgc.so"}, "user": object{"uid": uid, "gid": uid}},
		"mounts": []object{
			{"destination": "/proc", "type": "proc"}, {"destination": "/dev", "type": "tmpfs"}, shm,
		},
		"linux": object{
			"cgroupsPath": "/" + en.cgroup + "/" + name, "resources": object{"memory": object{"limit": memoryLimit}},
			"namespaces": []object{{"type": "pid"}, {"type": "ipc"}, {"type": "mount"}, {"type": "network"}},
		},
	})
	en.e.Must(err)
	en.e.Must(os.MkdirAll(name, 0o755))
	en.e.Must(os.WriteFile(name+"/config.json", config, 0o644))
	return name
}

// exec runs a busybox command in the container, to its end.
func (c container) exec(args ...string) string {
	c.e.Helper()
	return c.e.Output(c.command(append([]string{"exec", c.name, "/bin/busybox"}, args...)...))
}

func (c container) kill() {
	if c.Cmd.ProcessState != nil {
		return
	}
	if c.podman {
		c.e.Output(c.command("kill", c.name))
	} else {
		c.e.Output(c.command("kill", c.name, "KILL"))
	}
	_ = c.Cmd.Wait()
}

func TestDeadContainersFilesGoAndItsSidecarsStay(t *testing.T) {
	eachEngine(t, func(e *Env, en engine) {
		e.Mount(Quick, "holders=cgroup")
		app, sidecar := en.start("app", Alice), en.start("sidecar", Bob)
		app.Make("app", 4096)
		app.exec("dd", "if=/dev/zero", "of=/dev/shm/app-dd", "count=8")
		sidecar.Do("munmap", sidecar.Make("sidecar", 4096), 4096)
		sidecar.exec("dd", "if=/dev/zero", "of=/dev/shm/sidecar-dd", "count=8")
		// The test's own cgroup never empties, so Env.Kept's canary would stay.
		kept := func(names ...string) {
			canary := en.start("canary", 0)
			canary.Make("canary", 4096)
			canary.kill()
			e.Collected("canary")
			for _, name := range names {
				e.Equal(name, e.Entry(name).State, "held")
			}
		}
		kept("app", "app-dd", "sidecar", "sidecar-dd")
		e.Equal("owners", []any{e.Entry("app").UID, e.Entry("sidecar-dd").UID}, []any{Alice, Bob})
		sidecar.Fails(unix.EACCES, "shm_open", "app", unix.O_RDONLY)

		app.kill()
		e.Collected("app", "app-dd")
		e.KillWorker()
		kept("sidecar", "sidecar-dd")
		e.Equal("through the bind mount", sidecar.Do("peek", sidecar.Attach("sidecar")), 1)
		sidecar.kill()
		e.Collected("sidecar", "sidecar-dd")
		if en.podman {
			e.Equal("Podman's own lock table", e.Entry("libpod_lock").State, "kept")
		}
	})
}

func TestRestartedContainerFindsItsNameFree(t *testing.T) {
	eachEngine(t, func(e *Env, en engine) {
		e.Mount("grace=1h")
		for _, uid := range []int{0, Alice, Bob} {
			c := en.start("app", uid)
			c.Make("fixed", 4096)
			c.kill()
		}
		e.Equal("reclaims", len(e.Events("reclaim")), 2)
	})
}

func TestShimWorksFromInsideAContainer(t *testing.T) {
	eachEngine(t, func(e *Env, en engine) {
		e.Mount(Quick)
		c := en.start("app", Alice)
		maker := c.Fork()
		maker.Do("shmget", 0x42, 4096, unix.IPC_CREAT|0o600)
		maker.Do("exec") // so the first process is a holder only as its forker
		e.Kept()
		e.Contains(c.exec("cat", "/proc/sysvipc/shm"), " 66 ")
		c.exec("sh", "-c", "echo shmget 0x43 4096 01600 | /bin/actor")
		e.Await("the leaked segment is collected", func() bool { return e.Status().Totals.CollectedSegments.Count == 1 })
		maker.Fails(unix.ENOENT, "shmget", 0x43, 0, 0)
		maker.Do("shmget", 0x42, 0, 0)
	})
}

func TestContainerCannotFallocatePastItsLimit(t *testing.T) {
	eachEngine(t, func(e *Env, en engine) {
		e.Mount(Quick)
		c := en.start("app", Alice)
		fd := c.Do("shm_open", "pool", Exclusive, 0o600)
		c.Do("fallocate", fd, memoryLimit/3)
		e.Equal("allocated", e.Entry("pool").Allocated, memoryLimit/3)
		c.Fails(unix.ENOMEM, "fallocate", fd, 3*memoryLimit)
		e.Equal("allocated after the failure", e.Entry("pool").Allocated, memoryLimit/3)
		e.Equal("worker restarts", e.Status().WorkerRestarts, 0)
	})
}

func TestPodmanRecipe(t *testing.T) {
	eachEngine(t, func(e *Env, en engine) {
		podman := en.command()
		e.Must(os.WriteFile("podman", []byte("#!/bin/sh\nexec "+podman.Path+" "+strings.Join(podman.Args[1:], " ")+` "$@"`), 0o755))
		e.Setenv("PATH", Scratch+":"+os.Getenv("PATH"))
		// The recipe collects what a crash leaves, which is a segment and no plain file.
		script := fmt.Sprintf(`echo x > /dev/shm/notes
			/bin/busybox printf 'shm_open leak %d 384\nftruncate 3 4096\nraise 9\n' | /bin/actor > /dev/null || test -s /dev/shm/leak
			/bin/busybox grep -o fuse.shmgc /proc/mounts`, Exclusive)
		for range 2 { // the first mounts, and the second finds the mount
			e.Equal("the container's /dev/shm", e.Run(Root()+"/packaging/podman/run", "app", "--rm", "--network", "none",
				"--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024", "--cgroups", "no-conmon", "--cgroup-parent", "/"+en.cgroup,
				"--rootfs", rootfs, "/bin/busybox", "sh", "-ec", script), "fuse.shmgc\n")
			e.Await("the leak is collected", func() bool { return e.Run("ls", "/run/shmgc/app") == "notes\n" })
		}
	}, "podman")
}

// Both have one host name, and a first process whose environment cannot be read.
func TestPodmanContainerHasItsNameAndPolicy(t *testing.T) {
	eachEngine(t, func(e *Env, en engine) {
		e.Compile("musl-gcc", "rootfs/bin/titled", "tests/programs/titled.c")
		e.Watch("--all", Quick, "collect=dead", "holders=opener")
		en.ownShm, en.program = true, "/bin/titled"
		for _, want := range []struct{ name, variable, left string }{{"keeper", "SHMGC_WATCH=keep=cache*", "cache\n"}, {"other", "OTHER=1", ""}} {
			en.flags = []string{"--hostname=same", "--env", want.variable}
			c := en.start(want.name, Alice)
			e.Await(want.name+" is watched under its name", func() bool {
				status, err := control.GetStatus(control.Everywhere)
				return err == nil && slices.ContainsFunc(status.Watched, func(one control.Tmpfs) bool { return one.Workload.Container == want.name })
			})
			maker := e.Start(en.command("exec", "--interactive", want.name, "/bin/actor"))
			maker.Make("cache", 4096)
			maker.Make("leak", 4096)
			e.AwaitText(func() string { return e.Run("shmgc", "ls", "--all") }, "["+want.name+"] leak")
			c.exec("kill", "-9", fmt.Sprint(maker.PID))
			e.Await("only what it asks for is left", func() bool { return c.exec("ls", "-A", Shm) == want.left })
			e.Await("no orphan is left", func() bool { return !strings.Contains(e.Run("shmgc", "ls", "--all", "--json"), `"orphan"`) })
			e.Equal("what is left", c.exec("ls", "-A", Shm), want.left)
		}
	}, "podman")
}
