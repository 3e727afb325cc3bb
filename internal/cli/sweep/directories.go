package sweep

import (
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	"shmgc/internal/linux/waypoint"
)

// tree is what a sweep has seen of the directories.
type tree struct {
	found []file // each before those below it
	// names counts what is in each directory that could be read, and is to stay.
	names map[string]int
}

// leaves records that a name is gone, or would be.
func (t *tree) leaves(name string) {
	if dir := path.Dir(name); t.names[dir] > 0 {
		t.names[dir]--
	}
}

// directories sweeps those that are empty once the files are gone. Their age is
// as it was before the sweep.
func (s *Sweep) directories(t *tree) (findings []*Finding) {
	devices := []uint64{s.place.Device}
	if s.mount != nil {
		devices = append(devices, s.mount.storeDevice)
		defer s.mount.removeConfirmed()
	}
	usage, blind := proc.DirectoriesInUse(devices...)
	inFilesystem, inStore := control.Locate(s.place)
	for _, d := range slices.Backward(t.found) {
		name := d.Exact()
		if left, wasRead := t.names[name]; !wasRead || left > 0 {
			continue
		}
		findings = append(findings, d.Finding)
		switch {
		case s.spared(d.Finding, gc.Facts{Paths: []string{name}}):
		case blind != nil:
			d.fail("tell whether it is in use", blind)
		case usage.Mounted[path.Join(inFilesystem, name)], usage.Mounted[path.Join(inStore, name)]:
			d.settle(control.StateHeld, "is bound somewhere, or has a mount on it")
		case usage.Inodes[d.ino]:
			d.settle(control.StateHeld, isEntered)
		case s.mount != nil:
			s.mount.judge(d, []string{name})
		case s.Delete:
			d.removeDirectory(s.below)
		default:
			d.settle(control.StateOrphan, wouldGo)
		}
		if d.State == control.StateOrphan {
			t.leaves(name)
		}
	}
	return findings
}

func (d file) removeDirectory(below *waypoint.Chain) {
	parent, err := below.Open(path.Dir(d.Exact()), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		d.fail("remove it", err)
		return
	}
	defer unix.Close(parent)
	var st unix.Stat_t
	base := path.Base(d.Exact())
	if unix.Fstatat(parent, base, &st, unix.AT_SYMLINK_NOFOLLOW) != nil || st.Ino != d.ino {
		d.settle(control.StateHeld, usedMeanwhile)
	} else if err := unix.Unlinkat(parent, base, unix.AT_REMOVEDIR); errors.Is(err, unix.ENOTEMPTY) {
		d.settle(control.StateHeld, usedMeanwhile)
	} else {
		d.settleRemoval(err)
	}
}
