package core_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// These tests are about work that is too large to be done in one go. How long it takes is in tests/bench.

// manyLinks is more than the collector looks at while it has the lock once.
const manyLinks = 700

// linker returns a living actor that has made the file link-0, and given it the other names.
func linker(e *Env) *Actor {
	a := e.Actor()
	a.Make("link-0", 4096)
	for i := 1; i < manyLinks; i++ {
		a.Do("link", Path("link-0"), Path(fmt.Sprint("link-", i)))
	}
	return a
}

func TestOneKeptLinkKeepsAllTheOthers(t *testing.T) {
	t.Parallel()
	for _, kept := range []int{0, manyLinks / 2, manyLinks - 1} {
		t.Run(fmt.Sprint(kept), func(t *testing.T) {
			EachPath(t, func(e *Env) {
				e.Mount(Quick, fmt.Sprint("keep=link-", kept))
				linker(e).Kill()
				e.Kept()
				e.Equal("names", len(e.Names()), manyLinks)
				e.Remount("nokeep")
				e.Empty()
				e.Equal("collected files", e.Status().Totals.CollectedFiles.Count, 3) // with the two canaries
			}, Passthrough)
		})
	}
}

func TestLinkMadeBehindTheMountKeepsAllTheOthers(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Sh("mkdir behind; mount --bind /dev/shm behind")
		e.Mount(Quick)
		a := linker(e)
		e.Must(os.Link("behind/link-0", "behind/unseen"))
		a.Kill()
		e.Kept()
		e.Equal("names", len(e.Names()), manyLinks+1)
	}, Passthrough)
}

func TestFileWithManyLinksIsReclaimed(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h")
		linker(e).Kill()
		e.Actor().Make("link-0", 4096)
		e.Equal("names", e.Names(), []string{"link-0"})
	}, Job)
}

// With so many, an orphan that is in use is checked again only after the test has timed out.
func TestLastUnmapIsNoticedAmongManyMappedFiles(t *testing.T) {
	EachPath(t, func(e *Env) {
		const files = 4000
		e.Mount("grace=0", "holders=opener")
		parent := e.Actor()
		first := parent.Make("first", 4096)
		for i := range Fewer(files) {
			parent.Make(fmt.Sprint(i), 4096)
		}
		child := parent.Fork()
		parent.Kill()
		e.Kept("first", "0")
		child.Do("munmap", first, 4096)
		e.Collected("first")
		e.Equal("names", len(e.Names()), Fewer(files))
		child.Kill()
		e.Empty()
	}, Passthrough, Cached)
}

func TestKilledFallocateLeavesNothingAllocated(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Sh("mkdir behind; mount --bind /dev/shm behind")
		e.Mount("grace=1h")
		allocated := func() int64 {
			var st unix.Statfs_t
			e.Must(unix.Statfs("behind", &st))
			return int64(st.Blocks-st.Bfree) * st.Bsize
		}
		a := e.Actor()
		a.Say("fallocate", a.Do("shm_open", "large", Exclusive, 0o600), 3<<30)
		e.Await("the allocation has begun", func() bool { return allocated() > 0 })
		a.Kill()
		e.Equal("bytes allocated", allocated(), 0)
	}, Passthrough, Cached)
}

func TestSpaceOfALargeFileCanBeUsedAsSoonAsItIsUnlinked(t *testing.T) {
	EachPath(t, func(e *Env) {
		const size = 320 << 20
		e.Mount("size=330m")
		a := e.Actor()
		for _, fill := range []string{"fallocate", "write", "fallocate"} {
			fd := a.Do("shm_open", "large", Exclusive, 0o600)
			a.Do(fill, fd, size)
			a.Do("close", fd)
			e.Status() // by now the close has arrived
			a.Do("shm_unlink", "large")
		}
		e.Equal("available", available(e), 330<<20)
	}, Passthrough)
}

func TestTreeDeeperThanAPathIsCountedAndCollected(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		const depth = 100
		name := fmt.Sprintf("%060d", 0) // the whole path is longer than PATH_MAX
		e.Mount(Quick)
		a := e.Actor()
		a.Do("chdir", Shm)
		for range depth {
			a.Do("mkdir", name, 0o755)
			a.Do("chdir", name)
			a.Do("close", a.Do("open", "file", Exclusive, 0o600))
		}
		status := e.Status()
		e.Equal("held files, and warnings", []any{status.Files.Held.Count, status.Warnings}, []any{depth, []string{}})
		a.Kill()
		e.Empty()
	})
}
