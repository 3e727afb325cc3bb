package cli_test

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// readmePromises has a test of what the README says of each of its commands.
// TestInstallFromAClone in tests/apps runs those of make.
var readmePromises = map[string]func(e *Env, command string){
	"shmgc doctor":                   func(e *Env, command string) { e.Contains(lastLine(e.Sh(command)), "shmgc ") },
	"shmgc run -- bash":              freesAllAtTheEnd,
	"shmgc mount -o collect=crashed": removesWhatCrashesLeave,
	"shmgc watch":                    removesWhatCrashesLeave,
	"shmgc watch --all":              coversAContainer,
	"shmgc mount": func(e *Env, command string) {
		e.Sh(command)
		leaveOneOfEach(e)
		e.Empty()
	},
	"shmgc pin /dev/shm/index": func(e *Env, command string) {
		e.Mount(Quick)
		maker := e.Actor()
		maker.Make("index", 4096)
		e.Sh(command)
		maker.Kill()
		e.Kept("index")
	},
	"shmgc ls": func(e *Env, command string) {
		e.Mount("keep=index")
		e.Leak("index")
		e.Contains(e.Sh(command), "index", "root", "keep=index")
	},
	"shmgc events": func(e *Env, command string) {
		e.Mount(Quick)
		e.Leak("batch")
		e.Empty()
		e.Contains(e.Sh(command), "batch", "made by actor[", "last holder actor[")
	},
}

func TestReadmeCommands(t *testing.T) {
	t.Parallel()
	e := &Env{TB: t}
	commands := slices.DeleteFunc(e.ReadmeCommands(), func(command string) bool { return strings.HasPrefix(command, "make ") })
	e.Equal("the README's commands", slices.Sorted(slices.Values(commands)), slices.Sorted(maps.Keys(readmePromises)))
	for _, command := range commands {
		t.Run(strings.ReplaceAll(command, "/", "_"), func(t *testing.T) {
			Isolated(t, func(e *Env) { readmePromises[command](e, command) })
		})
	}
}

func freesAllAtTheEnd(e *Env, command string) {
	e.NeedRoot()
	for _, user := range []int{0, Alice} {
		shell := Command(user, "sh", "-c", command)
		shell.Stdin = strings.NewReader("echo results >/dev/shm/notes; cat /dev/shm/notes; kill -KILL $$")
		e.Equal("the job's output", e.Try(shell).Out, "results\n")
		e.Await("the sandbox has ended", func() bool { return len(Daemons()) == 0 })
		e.Equal("files outside", e.Names(), []string{})
	}
}

const scratchName = "pulse-shm-1"

func leaveOneOfEach(e *Env) {
	e.Output(Session(Command(0, "sh", "-c", "echo results >/dev/shm/plain")))
	for _, name := range []string{"exited", scratchName} {
		maker := e.Start(Session(Command(0, ActorProgram)))
		maker.Make(name, 4096)
		maker.Exit()
	}
	e.Leak("crashed")
}

// startForCrashes runs a command that starts a daemon with collect=crashed.
func startForCrashes(e *Env, command string) {
	if !proc.PidfdTellsStatus() {
		e.Lacks("Linux 6.15, to tell a crash from an exit in these namespaces")
	}
	if strings.Contains(command, "watch") {
		needWatch(e)
		e.Way = Watch
	}
	e.Sh(command)
}

func needWatch(e *Env) {
	if err := fanotify.Probe(); err != nil {
		e.Lacks("root outside any user namespace: " + err.Error())
	}
}

func removesWhatCrashesLeave(e *Env, command string) {
	startForCrashes(e, command)
	leaveOneOfEach(e)
	e.Collected("crashed", scratchName)
	e.Equal("what stays", e.Names(), []string{"exited", "plain"})
}

func coversAContainer(e *Env, command string) {
	e.Equal("the watcher sees only the test's processes", HasOwnPIDs(), true)
	removesWhatCrashesLeave(e, command)
	first := e.Start(Command(0, "unshare", "--mount", "--ipc", "sh", "-ec", "mount -t tmpfs shm /dev/shm; exec "+ActorProgram))
	shm := proc.Path(first.PID, "root/dev/shm")
	e.Await("the container is watched", func() bool { return control.Ping(shm) == nil })
	maker := e.Start(Command(0, "nsenter", "--mount="+proc.Path(first.PID, "ns/mnt"), ActorProgram))
	maker.Do("ftruncate", maker.Do("shm_open", "leak", Exclusive, 0o600), 4096)
	e.Run(Shmgc, "ls", shm) // without the process feed, the watcher must see the maker alive
	maker.Kill()
	e.Await("the container's leak is collected", func() bool { return unix.Access(shm+"/leak", unix.F_OK) != nil })
}

func lastLine(out string) string {
	out = strings.TrimSpace(out)
	return strings.TrimSpace(out[strings.LastIndexByte(out, '\n')+1:])
}

// advised returns the command that doctor ends with, which its JSON must have too.
func advised(e *Env, user int, args ...string) string {
	e.Helper()
	doctor := append([]string{Shmgc, "doctor"}, args...)
	command := lastLine(e.Try(Command(user, doctor...)).Out)
	e.Contains(e.Try(Command(user, append(doctor, "--json")...)).Out, `"check":"advice","status":"ok"`, `"command":"shmgc `)
	return command
}

func TestDoctorEndsWithTheReadmesAdvice(t *testing.T) {
	t.Parallel()
	for name, host := range map[string]struct {
		user    int
		prepare func(*Env)
		want    string
	}{
		"user":       {Alice, (*Env).NeedRoot, "shmgc run -- bash"},
		"no fuse":    {0, func(e *Env) { needWatch(e); e.Sh("mount --bind /dev/null /dev/fuse") }, "shmgc watch"},
		"containers": {0, func(e *Env) { needWatch(e); e.Sh("mkdir /run/containerd") }, "shmgc watch --all"},
		"served":     {0, func(e *Env) { e.Mount() }, "shmgc ls"},
		"node": {0, func(e *Env) {
			if !HasPassthrough() {
				e.Lacks("FUSE passthrough")
			}
		}, "shmgc mount -o collect=crashed"},
	} {
		t.Run(name, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				host.prepare(e)
				e.Equal("the advice", advised(e, host.user), host.want)
				e.Equal("the README has it", slices.Contains(e.ReadmeCommands(), host.want), true)
			})
		})
	}
}

func TestDoctorsAdviceCanBePasted(t *testing.T) {
	Isolated(t, func(e *Env) {
		for _, dir := range []string{"plain", "it's a $dir", "it's\ta\\dir"} {
			e.Must(os.Mkdir(dir, 0o755))
			e.Run("bash", "-c", advised(e, 0, dir))
			e.Equal("what serves it", e.FSType(dir), control.FSType)
			e.Contains(e.Run("bash", "-c", advised(e, 0, dir)), "no files")
		}
		r := e.Try(Command(0, Shmgc, "doctor", "/missing"))
		e.Equal("exit code", r.Code, 1)
		e.Contains(lastLine(r.Out), "No command suits this host yet")
	})
}
