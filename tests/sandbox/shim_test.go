package sandbox_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// job makes the commands of a plain user's shmgc run, with or without --in-place.
type job func(args ...string) *exec.Cmd

// eachPlace runs test for a plain user who has no /dev/fuse, in a sandbox and in place.
func eachPlace(t *testing.T, test func(e *Env, run job)) {
	t.Parallel()
	for name, flags := range map[string][]string{"sandbox": nil, "in_place": {"--in-place"}} {
		t.Run(name, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				e.NeedRoot()
				e.ReplaceFuse(0o600)
				test(e, func(args ...string) *exec.Cmd {
					return Command(Alice, append(append([]string{Shmgc, "run"}, flags...), args...)...)
				})
			})
		})
	}
}

// tools are for the scripts below.
const tools = `cd /run/scratch
	play() { ` + Bin + `/test/play "$@" 2>/dev/null || true; }
	leak() { for name; do play open $name rwcn size map touch close die; done; } 2>/dev/null
	goes() { for name; do until [ ! -e /dev/shm/$name ]; do sleep 0.01; done; done; }
	outwait() { leak canary; goes canary; leak canary; goes canary; sleep 0.02; }
	act() { program=$1; shift; printf '%s\n' "$@" | $program | tail -n +2 | xargs; }
	actor=` + ActorProgram + ` static=` + StaticActor + `
`

func script(e *Env, run job, options, text string) string {
	e.Helper()
	return e.Output(run("-q", "-o", options, "--", "sh", "-ec", tools+text))
}

func TestPlainUsersLeaksGoDuringTheJob(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		r := e.Try(run("-o", Quick, "--", "sh", "-ec", tools+`
			act $actor 'shm_open named.dat 0102 0600' 'sem_open /lock 0100' 'shmget 0 4096 01600' >/dev/null
			mkdir -p /dev/shm/deep/er
			leak segment deep/er/segment
			goes named.dat sem.lock segment deep/er/segment
			until [ $(wc -l </proc/sysvipc/shm) = 1 ]; do sleep 0.02; done
			echo kept >/dev/shm/data; outwait; cat /dev/shm/data; rm -r /dev/shm/data /dev/shm/deep`))
		e.Equal("result", []any{r.Code, r.Out, strings.Count(r.Err, "\n")}, []any{0, "kept\n", 1})
		e.Contains(r.Err, "shmgc: collected 6 files and 1 segment")
		nothingLeft(e)
		e.Equal("with nothing leaked", e.Try(run("true")), Result{})
	})
}

func TestServerGetsItsNameBackAtOnce(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		e.Equal("answers", script(e, run, "grace=1h", `
			for start in 1 2 3 4 5 6 7 8 9 10; do
				act $actor 'shm_open server 0302 0600' 'sem_open /server 0300' 'shmget 77 4096 03600' 'raise 9' 2>/dev/null
			done | grep -c '^3 [0-9]* [0-9]*$'
			act $actor 'shm_unlink server' 'unlink /dev/shm/sem.server' "rmid $(awk '$1 == 77 { print $2 }' /proc/sysvipc/shm)"`), "10\n0 0 0\n")
	})
}

func TestNameOfALivingHolderIsNotReclaimed(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		holder := e.Start(run("--share", "x", "-o", Quick, ActorProgram))
		holder.Do("close", holder.Do("shm_open", "server", Exclusive, 0o600))
		other := e.Start(run("--share", "x", "-o", Quick, ActorProgram))
		other.Fails(unix.EEXIST, "shm_open", "server", Exclusive, 0o600)
		e.Equal("errno after a create", other.Do("errno_after", "shm_open", "new", Exclusive, 0o600), int(unix.EDOM))
		holder.Exit()
		other.Do("shm_open", "server", Exclusive, 0o600)
		other.Exit()
		nothingLeft(e)
	})
}

func TestStolenFilesUnlinkIsForgiven(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		for options, want := range map[string]string{Quick: "0 0 0 -2 -2", "unlink=strict": "-2 -2 -2 -2 -2"} {
			e.Equal(options, script(e, run, options, `
				mkdir /dev/shm/dir; touch /dev/shm/stolen /dev/shm/dir/below /dev/shm/moved
				mv /dev/shm/moved /dev/shm/there; env -i rm -r /dev/shm/stolen /dev/shm/dir /dev/shm/there
				cd /dev/shm
				act $actor 'shm_unlink stolen' 'unlink stolen' 'unlink /dev/shm/dir/below' 'unlink moved' 'shm_unlink never'`), want+"\n")
		}
	})
}

func TestFileThatAnUnshimmedProcessOpenedStays(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		out := script(e, run, Quick+",collect=dead", `
			mkdir /dev/shm/dir
			for name in static bare renamed dir/static alone; do
				$(command -v setsid) `+Bin+`/test/play open $name rwcn size close pause >pid &
				until [ -s pid ]; do sleep 0.01; done
				case $name in
				*static) act $static "open /dev/shm/$name 2" >/dev/null;;
				bare) env -i cat /dev/shm/bare >/dev/null;;
				renamed) act $static "open /dev/shm/$name 2" "rename /dev/shm/renamed /dev/shm/other" >/dev/null;;
				esac
				kill -9 $(cat pid); rm pid
			done
			act $static 'shm_open own 0102 0600' 'ftruncate 3 4096' >/dev/null
			goes alone; outwait; cd /dev/shm; echo * dir/*; shmgc ls | grep -c 'could not be identified'`)
		e.Equal("what stays", out, "bare dir other own static dir/static\n5\n")
	})
}

func TestCommandsWorkInsideAndListTheJobFromOutside(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		a := e.Start(run("-q", "-o", Quick, "--", "sh", "-ec", tools+`
			`+Bin+`/test/play open pinned rwcn size close pause >pid &
			until [ -s pid ]; do sleep 0.01; done
			shmgc pin /dev/shm/pinned; kill -9 $!; outwait
			(shmgc ls; shmgc status; shmgc events) >seen; exec $actor`))
		e.Contains(e.Sh("cat seen"), "pinned", "canary", "grace=50ms")
		var entries []control.Entry
		e.JSON(Alice, &entries, "ls", "--all")
		e.Equal("from outside", []any{len(entries), entries[0].Exact(), entries[0].Where}, []any{1, "pinned", fmt.Sprint("run ", a.Cmd.Process.Pid)})
		e.Fails(Command(Bob, Shmgc, "ls", "--all"), 1, "not running")
	})
}

func TestOrphansMakeRoom(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		e.Must(unix.Mount("", Shm, "", unix.MS_REMOUNT, "size=64m"))
		e.Equal("answers", script(e, run, "grace=1h", `
			for name in a b c d; do act $actor "shm_open $name 0302 0600" 'fallocate 3 40000000'; done
			act $actor 'shm_open e 0302 0600' 'fallocate 3 80000000'; ls /dev/shm; rm /dev/shm/*`), strings.Repeat("3 0\n", 4)+"3 -28\nd\ne\n")
	})
}

func TestWithoutTheShimOneLineSaysSo(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Sh("mkdir alone; cp " + Shmgc + " alone")
		const probe = `echo "[$LD_PRELOAD]"`
		for cause, argv := range map[string][]string{
			"--no-shim":            {Shmgc, "run", "--no-shim"},
			"libshmgc.so":          {"alone/shmgc", "run"},
			"nothing is collected": {"alone/shmgc", "run", "--in-place"},
		} {
			r := e.Try(Command(Alice, append(argv, "sh", "-c", probe)...))
			e.Equal(cause, []any{r.Code, r.Out, strings.Count(r.Err, "\n")}, []any{0, "[]\n", 1})
			e.Contains(r.Err, cause)
		}
		e.Fails(Command(Alice, Shmgc, "run", "--in-place", "--no-shim", "true"), 2, "needs the shim")
		e.Fails(Command(Alice, Shmgc, "run", "--in-place", "-o", "size=1g", "true"), 2, "size=")
		e.Fails(Command(Alice, Shmgc, "run", "--in-place", "-o", "sysv=all", "true"), 2, "sysv=all")
		e.Fails(Command(Alice, Shmgc, "run", "--in-place", "-o", "holders=cgroup", "true"), 2, "holders=cgroup")
		e.Fails(Command(Alice, Shmgc, "run", "--share", "--in-place", "true"), 2, "needs a name")
		e.Sh("ln -s /bin/true srun")
		e.Contains(e.Try(Command(Alice, Shmgc, "run", "./srun")).Err, "srun shmgc run")
	})
}

// Each case is a job of its own, since one unreported file keeps the plain files of all.
func TestSetWithAFileThatIsOutOfSightStaysWhole(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		for what, steps := range map[string]string{
			"made by a symlink's path before the hello": `sh -c 'echo >link/data; echo >/dev/shm/READY; kill -9 $$' || true`,
			"made so after the hello":                   `sh -c 'echo >/dev/shm/READY; sleep 0.05; echo >link/data; kill -9 $$' || true`,
			"opened so":                                 `env -i touch /dev/shm/data; sleep 0.1; sh -c 'echo >/dev/shm/READY; true <>link/data; kill -9 $$' || true`,
			"moved to an unreadable directory":          `mkdir -m 300 /dev/shm/drop; play open READY wc close open data wc close sleep 50 rename data drop/data die`,
		} {
			if strings.Contains(steps, "drop") && !slices.Contains(run().Args, "--in-place") {
				continue // a sandbox's daemon may read every directory
			}
			e.Equal(what, script(e, run, Quick+",collect=dead,nokeep_plain", `ln -sfn /dev/shm link
				`+steps+`
				outwait; ls /dev/shm/READY; chmod -R u+r /dev/shm/*; rm -r /dev/shm/*`), "/dev/shm/READY\n")
		}
	})
}

func TestOpenInADirectoryThatWasNotCoveredYetKeeps(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		e.Equal("what stays", script(e, run, Quick, `
			`+Bin+`/test/play open moved rwcn size close open linked rwcn size close sleep 20 link linked second pause >pid &
			until [ -s pid ]; do sleep 0.01; done; shmgc status >/dev/null
			env -i `+Bin+`/test/play mkdir dir rename moved dir/moved open dir/moved rw
			kill -9 $!; goes linked second; outwait; ls /dev/shm/dir`), "moved\n")
	})
}

func TestPreloadOptsNoSegmentOutOfThePolicy(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		e.Contains(script(e, run, Quick+",collect=crashed,scratch=canary", `
			act $actor 'shmget 77 4096 01600' >/dev/null
			outwait; shmgc ls; ipcrm -M 77`), "not left by a crash")
	})
}

func TestSegmentInADirectoryThatIsRenamedAtOnceGoes(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		e.Equal("what stays", script(e, run, Quick, `
			play mkdir new open new/segment rwcn size close rename new ready die
			goes ready/segment; ls /dev/shm/ready`), "")
	})
}

func TestSegmentThatTurnsPlainStaysWithAnUnreportedFile(t *testing.T) {
	eachPlace(t, func(e *Env, run job) {
		e.Equal("what stays", script(e, run, Quick+",collect=dead,nokeep_plain", `
			ln -s /dev/shm link
			shown() { until shmgc ls | grep -q "$1"; do sleep 0.01; done; }
			(echo open /dev/shm/unfinished 0302 0600; echo ftruncate 3 4096; shown 'segment.*unfinished'
			 echo open link/READY 0101 0600; shown READY
			 echo rename /dev/shm/unfinished /dev/shm/data.npy; shown data.npy; echo raise 9) | $actor >/dev/null || true
			outwait; cd /dev/shm; echo *`), "READY data.npy\n")
	})
}
