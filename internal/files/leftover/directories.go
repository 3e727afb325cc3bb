package leftover

import (
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/files/lease"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/proc"
)

// directories sweeps those that are empty once the files are gone. Their age is
// as it was before the sweep.
func (s *Sweep) directories(t *tree) (findings []*control.Finding, err error) {
	for _, f := range t.files {
		f.vacate()
	}
	usage, blind := proc.DirectoriesInUse(t.dirs[0].Stat.Dev, s.Device)
	if !proc.SeesAll() {
		blind = errors.New("the daemon is not in the host's pid namespace")
	}
	for _, d := range slices.Backward(t.dirs) {
		if d.entries != 0 || !s.isNamed(d.path()) {
			continue
		}
		findings = append(findings, &d.Finding)
		switch {
		case s.spares(d):
		case blind != nil:
			d.Fail("tell whether it is in use", blind)
		case usage.Mounted[path.Join(s.Above, d.path())], usage.Mounted[path.Join(s.Top, d.path())]:
			d.Settle(control.StateHeld, "is bound somewhere, or has a mount on it")
		case usage.Inodes[d.Stat.Ino]:
			d.Settle(control.StateHeld, "is open, or is a working or root directory")
		case d.set.spares(d):
		default:
			if err := s.Host.Turn(s.Delete, func() { s.sweepDirectory(d) }); err != nil {
				return nil, err
			}
		}
		d.vacate()
	}
	return findings, nil
}

// vacate has the directories of f no longer count it, if it is gone or would be.
func (f *File) vacate() {
	for _, name := range f.Names {
		if f.State == control.StateOrphan {
			name.Dir.entries--
		}
	}
}

func (s *Sweep) sweepDirectory(d *File) {
	if s.stays(d, s.Host.Keeps(d)) {
		return
	} else if !s.Delete {
		d.Settle(control.StateOrphan, control.WouldGo)
		return
	}
	name := d.Names[0]
	err := s.in(name.Dir, nil, func(parent int) error {
		var st unix.Stat_t
		if store.Stat(parent, name.Base, &st) != nil || st.Ino != d.Stat.Ino {
			return lease.ErrReplaced
		}
		return s.Host.AsOwner(func() error { return unix.Unlinkat(parent, name.Base, unix.AT_REMOVEDIR) })
	})
	if Settle(&d.Finding, err); d.Removed {
		s.Host.Removed(d)
	}
}
