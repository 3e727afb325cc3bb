package cli_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/cli/sweep"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// places are where a sweep works.
var places = []string{"tmpfs", "mount", "watched"}

// serve makes /dev/shm one of places.
func serve(e *Env, on string, options ...string) {
	switch on {
	case "mount":
		e.Mount(options...)
	case "watched":
		e.Watch(Shm, options...)
	}
}

func eachPlace(t *testing.T, test func(e *Env, on string)) {
	t.Parallel()
	for _, on := range places {
		t.Run(on, func(t *testing.T) { Isolated(t, func(e *Env) { test(e, on) }) })
	}
}

// fates runs a sweep, and returns for each name its reason, or which file keeps it.
func fates(e *Env, uid int, args ...string) map[string]string {
	e.Helper()
	var findings []sweep.Finding
	e.JSON(uid, &findings, append([]string{"sweep", "--older-than=0"}, args...)...)
	byName := map[string]string{}
	for _, f := range findings {
		byName[f.Exact()] = f.Reason
		if f.Set != nil && f.Set.KeptBy != nil {
			byName[f.Exact()] = "for " + f.Set.KeptBy.Exact()
		}
	}
	return byName
}

func filesLeft(e *Env) []string {
	return strings.Fields(e.Sh("cd /dev/shm; find . -type f -printf '%P\n' | LC_ALL=C sort"))
}

func TestSweepTakesWholeSets(t *testing.T) {
	eachPlace(t, func(e *Env, on string) {
		e.Sh(`cd /dev/shm; mkdir -p free/sub used/sub kept top/named left right dask-worker-space
			touch free/a free/sub/b used/a used/sub/open used/pulse-shm-1 kept/a kept/this top/named/a top/b left/a left/link right/open
			touch dask-worker-space/a dask-worker-space/open gone gone-wal gone-shm db db-wal db-shm other other-journal
			ln left/link right/link`)
		serve(e, on)
		for _, name := range []string{"used/sub/open", "right/open", "dask-worker-space/open", "db-shm", "other"} {
			e.Actor().Do("open", Path(name), unix.O_RDONLY)
		}
		e.Equal("in a subdirectory", fates(e, 0, "--delete", Path("top/named")), map[string]string{"a": "for ../b"})

		got := fates(e, 0, "--delete", "--keep=kept/this")
		for name, keeper := range map[string]string{
			"used/a": "used/sub/open", "kept/a": "kept/this", "left/a": "right/open", "left/link": "right/open",
			"db": "db-shm", "db-wal": "db-shm", "other-journal": "other",
		} {
			e.Equal(name, got[name], "for "+keeper)
		}
		e.Equal("left", filesLeft(e), strings.Fields(`dask-worker-space/open db db-shm db-wal kept/a kept/this
			left/a left/link other other-journal right/link right/open used/a used/sub/open`))
	})
}

func TestSweepKeepsASetForWhatOnlyTheDaemonKnows(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Sh("cd /dev/shm; mkdir pin new read; touch old db pin/a pin/this new/a read/a read/this by-option")
		e.Mount("grace=never", "keep=by-option")
		e.Run(Shmgc, "pin", Path("pin/this"))
		e.Sh("touch /dev/shm/new/this")
		e.Sh("touch /dev/shm/db-wal")
		reader := e.Actor()
		reader.Do("close", reader.Do("open", Path("read/this"), unix.O_RDONLY))
		e.Fails(Command(Alice, sweepAll...), 1, "only root may sweep")

		got := fates(e, 0, "--delete")
		e.Equal("fates", []string{got["old"], got["db"], got["pin/a"], got["new/a"], got["read/a"]},
			[]string{"removed", "for db-wal", "for pin/this", "for new/this", "for read/this"})
		e.Contains(got["by-option"], "pinned or kept")
		e.Equal("events", len(e.Events(control.EventSweep)), 1)
		reader.Kill()
		e.Contains(e.Run(sweepAll...), "Removed 2 files")
		e.KillWorker()
		e.Equal("left", filesLeft(e), strings.Fields("by-option db db-wal new/a new/this pin/a pin/this"))
	}, Cached)
}

func TestSweepKeepsToTheDaemonsSets(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Sh("cd /dev/shm; mkdir dir; touch data pinned mate dir/file outside left right")
		e.Mount("grace=never")
		e.Run(Shmgc, "pin", Path("pinned"))
		for _, names := range [][]string{{"data", "READY"}, {"pinned", "mate"}, {"dir/file", "outside"}, {"left", "right"}} {
			writer := e.Actor()
			for _, name := range names {
				writer.Do("write", writer.Do("open", Path(name), unix.O_WRONLY|unix.O_CREAT, 0o600), 1)
			}
			e.Status() // a watcher has seen them open
			writer.Kill()
		}
		e.Contains(fates(e, 0, "--delete", Path("dir"))["file"], "in a set with a file that stays")
		got := fates(e, 0, "--delete", "--keep=outside")
		e.Equal("fates", []string{got["data"], got["mate"], got["dir/file"], got["left"], got["right"]},
			[]string{"for READY", "for pinned", "for outside", "removed", "removed"})
	}, Cached)
}

func TestSweepKeepsASetThatItSeesAPartOf(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Output(Command(Alice, "sh", "-ec", "cd /dev/shm; mkdir -p hers/closed; touch hers/a hers/closed/b; chmod 0 hers/closed"))
		e.Equal("beside a closed directory", fates(e, Alice)["hers/a"], "for hers/closed")

		e.Sh(`mkdir -p top deep /dev/shm/top/deep; cd /dev/shm; touch top/a top/b top/deep/c
			cd -; mount --bind /dev/shm/top top; mount --bind /dev/shm/top/deep deep`)
		e.Equal("bound from deep down", fates(e, 0, "--delete", "deep"), map[string]string{"c": "for .."})
		e.Sh("umount deep")
		e.Equal("bound from the top", fates(e, 0, "--delete", "--keep=a", "top"), map[string]string{"a": "keep=a", "b": "for a", "deep/c": "for a"})
	})
}

func TestSweepKeepsAnEmptyDirectoryWithItsSet(t *testing.T) {
	seeingAll(t, func(e *Env) {
		e.Sh("cd /dev/shm; mkdir -p stays/empty goes/empty; touch stays/file goes/file")
		e.Equal("fate", fates(e, 0, "--delete", "--empty-dirs", "--keep=stays/file")["stays/empty"], "for stays/file")
		e.Equal("left", e.Sh("cd /dev/shm; echo * */*"), "stays stays/empty stays/file\n")
	})
}

// manyFiles is more than any sweep holds leases for, given fewDescriptors.
const manyFiles = 1500

func fewDescriptors(e *Env) {
	e.Must(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1024, Max: 1024}))
}

// makeLargeSet returns the set's directory, open behind any later mount. Its files are numbered by age.
func makeLargeSet(e *Env) int {
	e.Must(os.Mkdir(Path("set"), 0o755))
	for i := range manyFiles {
		e.Must(os.WriteFile(Path(fmt.Sprint("set/", i)), nil, 0o600))
	}
	dir, err := unix.Open(Path("set"), unix.O_PATH|unix.O_CLOEXEC, 0)
	e.Must(err)
	return dir
}

func has(dir, number int) bool {
	return unix.Fstatat(dir, fmt.Sprint(number), new(unix.Stat_t), 0) == nil
}

// stopOnceAside stops the process that sweeps the large set, as soon as a file of that has lost its name.
func stopOnceAside(e *Env, pid, dir, number int) {
	for deadline := time.Now().Add(Slow(30 * time.Second)); has(dir, number); {
		if time.Now().After(deadline) {
			e.Fatal("the sweep has not begun")
		}
	}
	e.Stop(pid)
}

// duringRemoval sweeps the large set until it has caught the sweep with all of the first
// step done up to the middle file, and none of the second. It calls fn while that is stopped.
func duringRemoval(e *Env, on string, fn func(dir, middle, pid int)) (printed string) {
	fewDescriptors(e)
	for {
		dir := makeLargeSet(e)
		middle, err := unix.Openat(dir, fmt.Sprint(manyFiles/2), unix.O_PATH|unix.O_CLOEXEC, 0)
		e.Must(err)
		serve(e, on)
		cmd := Command(0, sweepAll...)
		pid := 0
		if on != "tmpfs" {
			pid = e.Status().WorkerPID
		}
		output := e.Background(cmd)
		if on == "tmpfs" {
			pid = cmd.Process.Pid
		}
		stopOnceAside(e, pid, dir, manyFiles/2)
		isInTime := has(dir, 0)
		if isInTime {
			fn(dir, middle, pid)
		}
		_ = unix.Kill(pid, unix.SIGCONT)
		_ = cmd.Wait()
		unix.Close(dir)
		unix.Close(middle)
		if isInTime {
			return output()
		}
		e.Sh(map[string]string{"mount": "umount /dev/shm", "watched": Shmgc + " watch --stop"}[on] + "\nrm -r /dev/shm/set")
		e.Await("the daemon has ended", func() bool { return len(Daemons()) == 0 })
	}
}

func isWhole(e *Env) bool {
	left := filesLeft(e)
	return len(left) == manyFiles && !strings.Contains(strings.Join(left, " "), ".shmgc")
}

func TestSweepGivesALargeSetBackToALateOpener(t *testing.T) {
	eachPlace(t, func(e *Env, on string) {
		var opened *os.File
		printed := duringRemoval(e, on, func(_, middle, _ int) {
			var err error
			opened, err = os.Open(proc.FDPath(middle)) // which has no lease
			e.Must(err)
		})
		e.Contains(printed, "Removed 0 files", fmt.Sprint("stays with its set: set/", manyFiles/2))
		e.Equal("it is whole", isWhole(e), true)
		e.Must(opened.Close())
		if on != "watched" { // where this process is a holder by now
			e.Contains(e.Run(sweepAll...), fmt.Sprint("Removed ", manyFiles, " files"))
			e.Equal("left", filesLeft(e), []string{})
		}
	})
}

func TestSweepGivesWayToANewcomersFile(t *testing.T) {
	eachPlace(t, func(e *Env, on string) {
		printed := duringRemoval(e, on, func(dir, _, _ int) {
			e.Must(os.WriteFile(proc.FDPath(dir)+"/new", []byte("new"), 0o600))
			e.Must(unix.Renameat(dir, "new", dir, "0"))
		})
		e.Contains(printed, "Removed 0 files")
		e.Equal("it is whole", isWhole(e), true)
		e.Equal("the new file", e.Sh("cat /dev/shm/set/0"), "new")
	})
}

// A program that has found the set gone and begun anew gets no old file back, whoever else comes.
func TestSweepGivesNoPartOfASetToARestart(t *testing.T) {
	eachPlace(t, func(e *Env, on string) {
		duringRemoval(e, on, func(dir, middle, _ int) {
			opened, err := os.Open(proc.FDPath(middle))
			e.Must(err)
			e.Cleanup(func() { opened.Close() })
			e.Must(os.WriteFile(fmt.Sprint(proc.FDPath(dir), "/", manyFiles-1), []byte("new"), 0o600))
		})
		e.Equal("left", filesLeft(e), []string{fmt.Sprint("set/", manyFiles-1)})
		e.Equal("the new file", e.Sh("cat /dev/shm/set/*"), "new")
	})
}

// A program has made one name anew, and then finds another that is not yet set aside.
func TestSweepGivesARestartThatFoundAPartTheRest(t *testing.T) {
	eachPlace(t, func(e *Env, on string) {
		opened := make(chan error, 1)
		duringRemoval(e, on, func(dir, _, _ int) {
			e.Must(os.WriteFile(fmt.Sprint(proc.FDPath(dir), "/", manyFiles-1), []byte("new"), 0o600))
			oldest, err := unix.Openat(dir, "0", unix.O_PATH|unix.O_CLOEXEC, 0)
			e.Must(err)
			go func() {
				_, err := os.ReadFile(proc.FDPath(oldest)) // which waits for the lease
				opened <- err
			}()
			e.AwaitText(func() string { return e.Sh("cat /proc/locks") }, "BREAKING")
		})
		e.Must(<-opened)
		e.Equal("it is whole", isWhole(e), true)
	})
}

func TestSweepKeepsASetWithAMountOnItInAnyNamespace(t *testing.T) {
	eachPlace(t, func(e *Env, on string) {
		e.Sh("cd /dev/shm; mkdir -p data/a data/b other; touch data/a/f data/b/hidden other/conf other/f free")
		inOwnMounts(e, "mount --bind /etc/passwd /dev/shm/other/conf")
		serve(e, on)
		inOwnMounts(e, "mount -t tmpfs none /dev/shm/data/b")
		e.Equal("beside it", fates(e, 0, "--delete", Path("data/a")), map[string]string{"f": "for ../b"})
		fates(e, 0, "--delete")
		e.Equal("left", filesLeft(e), []string{"data/a/f", "data/b/hidden", "other/conf", "other/f"})
	})
}

func TestSweepKeepsASetThatIsBoundElsewhere(t *testing.T) {
	eachPlace(t, func(e *Env, on string) {
		e.Sh("mkdir bound; touch file; cd /dev/shm; mkdir -p data/model store; touch data/READY data/model/f conf store/f")
		serve(e, on)
		elsewhere := Command(0, "unshare", "-m", "sh", "-ec",
			"mount --bind /dev/shm/data/model bound; mount --bind /dev/shm/conf file; echo mounted; exec sleep 1000")
		e.AwaitText(e.Background(elsewhere), "mounted")
		got := fates(e, 0, "--delete")
		e.Contains(got["data/model/f"], "is bound elsewhere")
		e.Equal("the rest of its set", got["data/READY"], "for data/model/f")
		e.Equal("left", filesLeft(e), []string{"conf", "data/READY", "data/model/f"})
		fates(e, 0, "--delete", Path("data/model"))
		e.Equal("left when a part is named", filesLeft(e), []string{"conf", "data/READY", "data/model/f"})
	})
}

// A mount's own top has the same name as this directory.
func TestSweepKeepsABoundDirectoryNamedStoreUnlessItIsNamed(t *testing.T) {
	for _, option := range []string{"grace=2s", "noacl"} {
		for _, order := range [][]string{{"bind", "mount"}, {"mount", "bind"}} {
			t.Run(option+"/"+order[0], func(t *testing.T) {
				Isolated(t, func(e *Env) {
					e.Sh("mkdir bound /dev/shm/store; touch /dev/shm/store/f /dev/shm/free")
					for _, step := range order {
						if step == "mount" {
							e.Mount(option)
						} else {
							inOwnMounts(e, "mount --bind /dev/shm/store bound")
						}
					}
					fates(e, 0, "--delete")
					e.Equal("left", filesLeft(e), []string{"store/f"})
					e.Equal("when it is named", fates(e, 0, "--delete", Path("store"))["f"], "removed")
				})
			})
		}
	}
}

func TestSweepTakesADirectoryNamedStoreThoughTheMountIsCoveredElsewhere(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("mkdir /dev/shm/store; touch /dev/shm/store/f")
		e.Mount()
		inOwnMounts(e, "mount -t tmpfs private /dev/shm")
		e.Equal("its file", fates(e, 0, "--delete")["store/f"], "removed")
	})
}

func TestSweepSeesTheMountsOfAProcessWithoutItsFirstThread(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("mkdir bound /dev/shm/data; touch /dev/shm/data/f /dev/shm/free")
		elsewhere := Command(0, "unshare", "-m", "sh", "-ec",
			`mount --bind /dev/shm/data bound; exec "$0" leave_main pause`, Bin+"/test/play")
		e.AwaitText(e.Background(elsewhere), "\n")
		fates(e, 0, "--delete")
		e.Equal("left", filesLeft(e), []string{"data/f"})
	})
}

func TestSweepOfADirectoryThatIsBoundFromScratch(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("mkdir -p bound /dev/shm/dask-scratch-space/worker; mount --bind /dev/shm/dask-scratch-space/worker bound; touch bound/f")
		e.Equal("fates", fates(e, 0, "--delete", "bound"), map[string]string{"f": "removed"})
	})
}

func TestAKilledSweepIsSettled(t *testing.T) {
	eachPlace(t, func(e *Env, on string) {
		printed := duringRemoval(e, on, func(_, _, pid int) { e.Must(unix.Kill(pid, unix.SIGKILL)) })
		if on == "tmpfs" {
			e.Contains(e.Run(Shmgc, "sweep", "--older-than=0"), "Would remove 0 files", "sweep --delete settles it")
			e.Run(Shmgc, "sweep", "--delete")
		} else {
			e.Contains(printed, "the daemon has broken the sweep off")
		}
		e.Equal("it is whole", isWhole(e), true)
		e.Contains(e.Run(sweepAll...), fmt.Sprint("Removed ", manyFiles, " files"))
		e.Equal("left", filesLeft(e), []string{})
	})
}

func TestAnInterruptedSweepFinishesItsSet(t *testing.T) {
	Isolated(t, func(e *Env) {
		printed := duringRemoval(e, "tmpfs", func(_, _, pid int) { e.Must(unix.Kill(pid, unix.SIGTERM)) })
		e.Equal("it went on", strings.Contains(printed, "Removed"), false)
		e.Equal("left", filesLeft(e), []string{})
	})
}

func TestSweepRemovesNothingWithAMistypedKeep(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("touch /dev/shm/index-1")
		e.Fails(Command(0, Shmgc, "sweep", "--older-than=0", "--delete", "--keep", "index-*,model-*"), 2, "no list")
		e.Equal("left", filesLeft(e), []string{"index-1"})
	})
}
