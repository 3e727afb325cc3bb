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
