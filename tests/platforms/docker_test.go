//go:build platforms

package platforms_test

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/version"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

func TestDocker(t *testing.T) {
	boot(t, box, "echo SHMGC_OPTIONS=size=32M > /etc/default/shmgc@app; systemctl enable shmgc@app shmgc-watch",
		step{"start", func(e *Env) { e.Run("./start-docker") }},
		step{"watch collects", watchCollectsInContainer},
		step{"a container has its name and its policy", containersHaveTheirPolicy},
		step{"the image loads", imageLoads},
		step{"segments of two containers", segmentsOfTwoContainers},
		step{"compose without the shim", composeWithoutShim},
		step{"compose", composeCollects},
		step{"daemon restarts", daemonRestartsUnderContainers},
		step{"container restarts while the daemon is away", containerRestartsAlone},
		step{"subdirectory", subdirectoryForAnyUser},
		step{"shm-size and ipc", flagsThatTheBindChanges})
}

func dockerRun(args ...string) *exec.Cmd {
	return Command(0, append([]string{"docker", "run", "--rm", "--network=none"}, args...)...)
}

func bind(dir string) string { return "--mount=type=bind,source=" + dir + ",target=/dev/shm" }

// idleContainer starts a container that only sleeps, and returns the pid of its process.
func idleContainer(e *Env, name string, flags ...string) int {
	e.Helper()
	return startContainer(e, name, append(flags, "--hostname", name, "idle")...)
}

func startContainer(e *Env, name string, args ...string) int {
	e.Helper()
	e.Output(dockerRun(append([]string{"--detach", "--name", name}, args...)...))
	e.Cleanup(func() { e.Run("docker", "rm", "--force", name) })
	pid, err := strconv.Atoi(strings.TrimSpace(e.Run("docker", "inspect", "--format={{.State.Pid}}", name)))
	e.Must(err)
	return pid
}

func sizeOf(e *Env, dir string) int64 {
	e.Helper()
	var st unix.Statfs_t
	e.Must(unix.Statfs(dir, &st))
	return int64(st.Blocks) * st.Bsize
}

func watchCollectsInContainer(e *Env) {
	pid := idleContainer(e, "web", "--shm-size=8m", fmt.Sprint("--user=", Alice))
	shm := proc.Path(pid, "root/dev/shm")
	awaitWatched(e, pid)
	e.Run("docker", "exec", "--detach", "web", "tenant", "crashes", "5")
	e.Run("docker", "exec", "--detach", "web", "tenant", "lives", "1")
	crashes, lives := awaitTenant(e, "crashes"), awaitTenant(e, "lives")
	awaitHeld(e, crashes)
	e.AwaitText(func() string { return e.Run("shmgc", "ls", "--all") }, "[web] crashes") // the name comes at a later look
	kill(e, crashes.pid)
	awaitCollected(e, shm+"/crashes")
	unharmed(e, lives)
	e.Equal("the size limit", sizeOf(e, shm), 8<<20)
}

// Both have one host name, and a first process whose environment cannot be read.
func containersHaveTheirPolicy(e *Env) {
	shm := map[string]string{}
	for name, variable := range map[string]string{"keeper": "SHMGC_WATCH=keep=cache*", "other": "OTHER=1"} {
		pid := startContainer(e, name, "--hostname=same", "--env", variable, "idle", "titled")
		shm[name] = proc.Path(pid, "root/dev/shm")
		awaitWatched(e, pid)
	}
	for _, segment := range []string{"cache-", "leak-"} { // so a cache has had its grace when the leak goes
		for name, dir := range shm {
			e.Run("docker", "exec", "--detach", name, "tenant", segment+name, "1")
			maker := awaitTenant(e, segment+name)
			awaitSegment(e, dir, maker.name)
			e.Await("it has its container's name", func() bool { return entry(dir, maker.name).Workload.Container == name })
			kill(e, maker.pid)
		}
	}
	awaitCollected(e, shm["other"]+"/cache-other")
	awaitCollected(e, shm["keeper"]+"/leak-keeper")
	e.Equal("the keeper's cache", entry(shm["keeper"], "cache-keeper").State, control.StateKept)
	e.Contains(e.Run("shmgc", "ls", "--all"), "[keeper] cache-keeper")
}

func imageLoads(e *Env) {
	e.Run("docker", "load", "--input", "shmgc-image.tar")
	e.Equal("its version", e.Output(dockerRun(image, "version")), "shmgc "+version.Version+"\n")
}

func segmentsOfTwoContainers(e *Env) {
	var makers []*Actor
	var names []string
	var pids []int
	for _, container := range []string{"one", "two"} {
		pid := idleContainer(e, container)
		awaitWatched(e, pid)
		maker := e.Start(Command(0, "docker", "exec", "--interactive", container, "actor"))
		maker.Do("shmat", maker.Do("shmget", 0x42, 4096, unix.IPC_CREAT|0o600))
		var namespace unix.Stat_t
		e.Must(unix.Stat(proc.Path(pid, "ns/ipc"), &namespace))
		name := fmt.Sprint("sysv:0@", namespace.Ino)
		e.Await(name+" is held", func() bool { return entry(control.Everywhere, name).State == "held" })
		e.Contains(e.Run("shmgc", "ls", "--all"), name)
		makers, names, pids = append(makers, maker), append(names, name), append(pids, pid)
	}
	hasSegment := func(pid int) bool {
		return strings.Contains(e.Run("nsenter", "--ipc", "--target", fmt.Sprint(pid), "ipcs", "-m"), "0x00000042")
	}

	e.Run("shmgc", "pin", names[0])
	for _, maker := range makers {
		maker.Say("raise", int(unix.SIGKILL))
		_ = maker.Cmd.Wait()
	}
	e.Await("the second is collected", func() bool { return !hasSegment(pids[1]) })
	e.Equal("the first", []any{hasSegment(pids[0]), entry(control.Everywhere, names[0]).State}, []any{true, "kept"})
	e.Run("shmgc", "unpin", names[0])
	e.Await("the first is collected", func() bool { return !hasSegment(pids[0]) })
}

// compose returns a command for the shipped file.
func compose(shim string, args ...string) *exec.Cmd {
	return Command(0, append([]string{
		"env", "APP_IMAGE=app", "SIDECAR_IMAGE=sidecar", "SHMGC_SHIM=" + shim,
		"docker-compose", "--file", "packaging/docker/compose.yaml", "--file", "no-network.yaml",
	}, args...)...)
}

func composeWithoutShim(e *Env) {
	const missing = "/usr/local/lib/libshmgc.so"
	e.Fails(compose(missing, "up", "--detach", "app"), 1, missing)
	e.Equal(missing+" exists", exists(missing), false)
}

// crashApp kills the app, which Docker restarts. It needs the name of its segment again.
func crashApp(e *Env) {
	e.Helper()
	kill(e, awaitTenant(e, "app").pid)
	app := awaitTenant(e, "app")
	awaitHeld(e, app)
	unharmed(e, app)
}

func composeCollects(e *Env) {
	e.Output(compose("", "up", "--detach"))
	app, sidecar := awaitTenant(e, "app"), awaitTenant(e, "sidecar")
	e.Contains(readText(proc.Path(app.pid, "maps")), "libshmgc.so")
	crashApp(e)
	unharmed(e, sidecar)

	app = awaitTenant(e, "app")
	kill(e, sidecar.pid)
	awaitCollected(e, instanceDir+"/sidecar")
	unharmed(e, app)
	e.Output(compose("", "start", "sidecar"))
}

func daemonRestartsUnderContainers(e *Env) {
	app, sidecar := awaitTenant(e, "app"), awaitTenant(e, "sidecar")
	for _, verb := range []string{"restart", "stop", "start", "reload"} {
		e.Run("systemctl", verb, "shmgc@app")
		unharmed(e, app, sidecar)
	}
	crashApp(e)
	unharmed(e, sidecar)
}

func containerRestartsAlone(e *Env) {
	sidecar := awaitTenant(e, "sidecar")
	e.Run("systemctl", "stop", "shmgc@app")
	e.Output(compose("", "restart", "app"))
	app := awaitTenant(e, "app")
	e.Equal("the size limit", sizeOf(e, app.shm()), 32<<20)
	e.Equal("each sees the other's file", exists(app.shm()+"/sidecar") && exists(sidecar.shm()+"/app"), true)

	e.Run("systemctl", "start", "shmgc@app")
	unharmed(e, app, sidecar)
	e.Equal("a file that was made unseen", entry(instanceDir, "app").State, "kept")
	e.Output(compose("", "restart", "app"))
	crashApp(e)
	unharmed(e, sidecar)
}

func subdirectoryForAnyUser(e *Env) {
	e.Fails(dockerRun(fmt.Sprint("--user=", Alice), "--volume="+instanceDir+"/missing:/dev/shm", "app"), 1, "Permission denied")

	const dir = instanceDir + "/web"
	e.Run("systemd-run", "--quiet", "--wait", "mkdir", "-m", "1777", dir)
	for range 2 {
		e.Output(dockerRun("--detach", fmt.Sprint("--user=", Alice), bind(dir), "app", "tenant", "web", "1"))
		kill(e, awaitTenant(e, "web").pid)
		awaitCollected(e, dir+"/web")
	}
	e.Equal("the subdirectory", entry(instanceDir, "web").State, "kept")
}

// This is what the docs say of them.
func flagsThatTheBindChanges(e *Env) {
	donor := idleContainer(e, "donor", "--ipc=shareable", "--shm-size=8m", bind(instanceDir))
	e.Equal("the size limit", sizeOf(e, proc.Path(donor, "root/dev/shm")), 32<<20)
	e.Fails(dockerRun("--ipc=container:donor", bind(instanceDir), "idle", "touch", "/dev/shm/x"), 125, "non-shareable IPC")

	plain := idleContainer(e, "plain", "--ipc=shareable")
	namespace := e.Run("readlink", proc.Path(plain, "ns/ipc"))
	e.Contains(e.Output(dockerRun("--ipc=container:plain", bind(instanceDir), "idle", "sh", "-c", "busybox readlink /proc/1/ns/ipc; grep /dev/shm /proc/mounts")),
		namespace, "fuse.shmgc")
}
