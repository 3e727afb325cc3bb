package files

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/files/store"
	"shmgc/internal/state"
)

// A walk from the root shows that a directory is where the table has it. The next
// file is mostly in the same directory or in one next to it, which takes one step
// from there. So a tree takes no walk for each of its files.

// walkLife is how long a walk from the root can be built on.
const walkLife = 10 * time.Millisecond

// walk is the last walk from the root, and the steps after it.
type walk struct {
	began    time.Duration
	revision uint64 // of the collector's pins and policy
	at       *Node  // the directory that it has come to
}

// belowMovedDirectory reports whether any directory above these names may not be where
// the table has it. Its real place might be pinned, or match a keep=. A move of the last
// walkLife can be missed, unless it was made before since, or before the last change
// of a directory's pin or of the policy.
func (t *Table) belowMovedDirectory(names []Name, since time.Duration) bool {
	revision := t.config.Collector.Revision()
	for _, name := range names {
		if name.Dir == t.Root {
			continue
		}
		isRecent := t.walk.began > max(since, state.Now()-walkLife) && t.walk.revision == revision
		if !isRecent || !t.isNextTo(t.walk.at, name.Dir) {
			began := state.Now()
			if way, leadsToRoot := t.wayUp(name.Dir); !leadsToRoot || !t.isInPlace(way) {
				t.walk = walk{}
				return true
			}
			t.walk.began, t.walk.revision = began, revision
		}
		t.walk.at = name.Dir
	}
	return false
}

// isNextTo reports whether dir is from, or its child or its parent in both the table and the store.
func (t *Table) isNextTo(from, dir *Node) bool {
	var step string
	switch {
	case dir == from:
		return true
	case len(dir.Names) > 0 && dir.Names[0].Dir == from:
		step = dir.Names[0].Base
	case len(from.Names) > 0 && from.Names[0].Dir == dir:
		step = ".."
	default:
		return false
	}
	fd, err := t.Open(from, unix.O_PATH)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	return store.Stat(fd, step, &st) == nil && st.Dev == t.config.Store.Device && store.Same(dir.ID, &st)
}

// wayUp returns dir and the directories above it, without the root.
func (t *Table) wayUp(dir *Node) (way []*Node, leadsToRoot bool) {
	for ; dir != t.Root; dir = dir.Names[0].Dir {
		way = append(way, dir)
		if len(dir.Names) == 0 || len(way) > t.maxDepth() {
			return way, false
		}
	}
	return way, true
}

// maxDepth ends a walk up the table, where changes behind the mount may have left a cycle.
func (t *Table) maxDepth() int { return len(t.nodes) }

// singleSteps is how many levels below the root are verified one by one. From
// there on the kernel walks as many at once as fit in a path.
const singleSteps = 32

// isInPlace reports whether the names of the directories on a way lead down to them.
func (t *Table) isInPlace(way []*Node) bool {
	at := t.Root.FD
	defer func() { t.closeUnlessRoot(at) }()
	var rest strings.Builder
	for i, dir := range slices.Backward(way) {
		rest.WriteString(dir.Names[0].Base + "/")
		isSingleStep := len(way)-i <= singleSteps
		if !isSingleStep && i > 0 && rest.Len() < unix.PathMax-unix.NAME_MAX-2 {
			continue
		}
		how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
		below, err := unix.Openat2(int(at), rest.String(), how)
		if err != nil {
			return false
		}
		t.closeUnlessRoot(at)
		at = int32(below)
		rest.Reset()
		var st unix.Stat_t
		if unix.Fstat(below, &st) != nil || !store.Same(dir.ID, &st) {
			return false
		}
	}
	return true
}

func (t *Table) closeUnlessRoot(fd int32) {
	if fd != t.Root.FD {
		unix.Close(int(fd))
	}
}
