package files

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/files/store"
)

// belowMovedDirectory reports whether any directory above these names may not be
// where the table has it. Its real place might be pinned, or match a keep=.
func (t *Table) belowMovedDirectory(names []Name) bool {
	var verified map[*Node]bool
	for _, name := range names {
		if name.Dir == t.Root || verified[name.Dir] {
			continue
		}
		way, leadsToRoot := t.wayUp(name.Dir)
		if !leadsToRoot || !t.isInPlace(way) {
			return true
		}
		if verified == nil {
			verified = map[*Node]bool{}
		}
		verified[name.Dir] = true
	}
	return false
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
