package cli_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/cli/sweep"
	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// reasons runs a sweep, and returns what it says of each name.
func reasons(e *Env, args ...string) map[string]string {
	e.Helper()
	var findings []sweep.Finding
	e.JSON(0, &findings, append([]string{"sweep"}, args...)...)
	byName := map[string]string{}
	for _, f := range findings {
		byName[f.Exact()] = f.Reason
	}
	return byName
}

func TestSweepOfAMountTakesOnlyWhatWasThereBefore(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Sh("mkdir /dev/shm/dir /dev/shm/pinned-dir")
		e.Leak("old", "dir/old\xff", "linked", "pinned", "pinned-dir/file", "by-option", "by-flag", "bwactl", "opened", "bound")
		e.Sh("ln /dev/shm/linked /dev/shm/dir/second")
		e.Actor().Make("mapped", 4096)
		e.Mount("grace=never", "keep=by-option")
		e.Run(Shmgc, "pin", Path("pinned"), Path("pinned-dir"))
		e.Run("mount", "--bind", "/etc/passwd", Path("bound"))
		opener := e.Actor()
		opener.Do("close", opener.Do("open", Path("opened"), unix.O_RDONLY))
		e.Leak("new")

		e.Contains(e.Run(Shmgc, "sweep", "--delete"), "Removed 0 files")
		e.Fails(Command(Alice, sweepAll...), 1, "only root may sweep a mount")
		want := map[string]string{
			"old": "would be removed", "dir/old\xff": "would be removed", "dir/second": "would be removed",
			"pinned": "pinned or kept by the mount", "pinned-dir/file": "pinned or kept by the mount", "by-option": "pinned or kept by the mount",
			"by-flag": "keep=by-flag", "bwactl": "default keep list: bwactl", "opened": "a process that opened it is alive",
			"mapped": "is open or mapped", "new": "made on the mount; see shmgc ls",
		}
		for _, flag := range []string{"--delete=false", "--delete"} {
			got := reasons(e, "--older-than=0", "--keep=by-flag", flag)
			delete(got, "bound")
			e.Equal(flag, got, want)
			e.Equal("the old file exists", Exists("old"), flag != "--delete")
			want["old"], want["dir/old\xff"], want["dir/second"] = "removed", "removed", "removed"
		}
		e.KillWorker()
		e.Equal("left", e.Names(), []string{"bound", "bwactl", "by-flag", "by-option", "dir", "mapped", "new", "opened", "pinned", "pinned-dir"})
		e.Contains(e.Run(Shmgc, "events", Path("old")), "sweep", "swept by shmgc[")
		e.Equal("swept", e.Status().Totals.Swept, control.Usage{Count: 3, Bytes: 3 * 4096})
		opener.Do("shm_unlink", "old") // forgiven

		opener.Kill()
		got := reasons(e, "--older-than=0", "--no-default-keep", "--delete")
		e.Equal("later", []string{got["opened"], got["bwactl"], got["by-flag"]}, []string{"removed", "removed", "removed"})
	})
}

func TestSweepOfAMountTakesManyLongNames(t *testing.T) {
	Isolated(t, func(e *Env) {
		dir := Path(strings.Repeat(strings.Repeat("d", 200)+"/", 4))
		e.Must(os.MkdirAll(dir, 0o755))
		for i := range 300 {
			e.Must(os.WriteFile(fmt.Sprintf("%s%0255d", dir, i), nil, 0o600))
			e.Must(os.WriteFile(Path(fmt.Sprint(i)), nil, 0o600))
		}
		e.Mount()
		e.Contains(e.Run(append(sweepAll, dir)...), "Removed 300 files")
		e.Contains(e.Run(sweepAll...), "Removed 300 files")
		e.Equal("files left", e.Sh("find /dev/shm -type f"), "")
	})
}

func TestSweepTakesSegmentsThatAreOlderThanTheDaemon(t *testing.T) {
	EachEngine(t, func(e *Env) {
		maker := e.Actor()
		segment := func(key int) string { return Segment(maker.Do("shmget", key, 4096, unix.IPC_CREAT|0o600)) }
		old, pinned, kept := segment(1), segment(2), segment(3)
		maker.Kill()
		e.Mount("sysv=all", "keep=sysv:3", "grace=never")
		e.Run(Shmgc, "pin", pinned)
		maker = e.Actor()
		later := segment(4)
		e.Entry(later)
		maker.Kill()
		e.Contains(e.Run(sweepAll...), "Removed 1 segment")
		e.Equal("left", []bool{Exists(old), Exists(pinned), Exists(kept), Exists(later)}, []bool{false, true, true, true})
	}, Cached)
}

// inOwnMounts starts a process that runs a script in a mount namespace of its own, and lives on.
func inOwnMounts(e *Env, script string) {
	e.Start(Command(0, "unshare", "-m", "--propagation=private", "sh", "-ec", script+"; exec "+ActorProgram))
}

// seeingAll runs a test in the machine's pid namespace, as sweep --empty-dirs demands.
func seeingAll(t *testing.T, test func(*Env)) {
	Watched(t, func(e *Env) {
		e.Way = "" // so that Mount mounts
		test(e)
	})
}

func TestSweepTakesEmptyDirectoriesThatNobodyUses(t *testing.T) {
	for _, on := range places {
		t.Run(on, func(t *testing.T) {
			seeingAll(t, func(e *Env) {
				e.Sh(`mkdir target; cd /dev/shm
					mkdir -p empty a/b/c emptied/sub full cwd/deep old-cwd open source old-source covered kept pinned
					touch emptied/sub/file; ln emptied/sub/file emptied/second; mkfifo full/fifo`)
				inOwnMounts(e, "mount --bind /dev/shm/old-source target; cd /dev/shm/old-cwd")
				keep := "--keep=pinned"
				if serve(e, on); on != "tmpfs" {
					e.Run(Shmgc, "pin", Path("pinned"))
					keep = "--keep=other"
				}
				inOwnMounts(e, "mount --bind /dev/shm/source target; mount -t tmpfs tmpfs /dev/shm/covered; cd /dev/shm/cwd/deep")
				e.Actor().Do("open", Path("open"), unix.O_RDONLY)
				before := e.Sh("find /dev/shm")

				e.Contains(e.Run(Shmgc, "sweep", "--empty-dirs", "--delete"), "Removed 0 files (0 B) and left")
				sweepDirs := []string{Shmgc, "sweep", "--empty-dirs", "--older-than=0", "--keep=kept", keep}
				e.Contains(e.Run(sweepDirs...), "Would remove 1 file (0 B) and 6 empty directories, and leave 7")
				e.Equal("after a report", e.Sh("find /dev/shm"), before)
				e.Contains(e.Run(append(sweepDirs, "--delete")...), "Removed 1 file (0 B) and 6 empty directories, and left 7")
				e.Equal("left", e.Sh("cd /dev/shm; echo * */*"), "covered cwd full kept old-cwd old-source open pinned source cwd/deep full/fifo\n")

				e.Run(append(sweepDirs, "--delete", Path("cwd"))...)
				e.Equal("below the directory that was named", Exists("cwd/deep"), true)
			})
		})
	}
}

func TestSweepLeavesDirectoriesUnlessAskedAndSure(t *testing.T) {
	seeingAll(t, func(e *Env) {
		e.Output(Command(Alice, "mkdir", Path("hers")))
		e.Run(sweepAll...)
		r := e.Try(Command(Alice, append(sweepAll, "--empty-dirs")...))
		e.Contains(r.Out, "cannot tell whether it is in use")
		e.Equal("as she cannot see where root is", []any{r.Code, Exists("hers")}, []any{1, true})

		blind := append([]string{"unshare", "-pf", "--mount-proc"}, sweepAll...)
		e.Fails(Command(0, append(blind, "--empty-dirs")...), 1, "the host's pid namespace")
		e.Equal("it stays", Exists("hers"), true)
	})
}
