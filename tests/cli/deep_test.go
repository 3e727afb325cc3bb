package cli_test

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// depth takes the paths of a tree beyond PATH_MAX.
const depth = 2200

// makeDeepTree makes d/d/d/..., with a file in every hundredth directory, the last
// included. That last file has a second name at the top.
func makeDeepTree(e *Env) {
	dir, err := unix.Open(Shm, unix.O_PATH, 0)
	e.Must(err)
	for level := 1; level <= depth; level++ {
		e.Must(unix.Mkdirat(dir, "d", 0o755))
		parent := dir
		dir, err = unix.Openat(parent, "d", unix.O_PATH, 0)
		e.Must(err)
		unix.Close(parent)
		if level%100 == 0 {
			e.Must(unix.Mknodat(dir, "file", unix.S_IFREG|0o644, 0))
		}
	}
	e.Must(unix.Linkat(dir, "file", unix.AT_FDCWD, Path("second"), 0))
	unix.Close(dir)
}

func TestListReachesBeyondPathMax(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount()
		makeDeepTree(e)
		var entries []control.Entry
		e.JSON(0, &entries, "ls")
		e.Equal("entries", len(entries), depth+depth/100+1)
		deepest := strings.Repeat("d/", depth) + "file"
		e.Equal("the deepest is listed", slices.ContainsFunc(entries, func(e control.Entry) bool { return e.Exact() == deepest }), true)
	}, Cached)
}

func TestSweepReachesBeyondPathMax(t *testing.T) {
	t.Parallel()
	for _, on := range []string{"tmpfs", "mount"} {
		t.Run(on, func(t *testing.T) {
			seeingAll(t, func(e *Env) {
				makeDeepTree(e)
				if on == "mount" {
					e.Mount()
				}
				e.Contains(e.Sh(strings.Join(sweepAll, " ")+" --empty-dirs | tail -n 2"), "Removed 22 files (0 B) and 2200 empty directories, and left 0")
				e.Equal("left", len(e.Names()), 0)
			})
		})
	}
}
