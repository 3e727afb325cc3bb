package files

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/place"
	"shmgc/internal/control"
	"shmgc/internal/files/lease"
	"shmgc/internal/files/store"
	"shmgc/internal/holders"
)

// This file answers the sweep command of earlier releases, which finds the files
// itself and asks about each alone. So it gets no file that is in a set with another.
// See sweep.go for today's.

// maxSweptNames bounds the names in one request, each of which takes a descriptor.
const maxSweptNames = 4 * control.MaxSweepTargets

// swept is a target of a sweep that may go.
type swept struct {
	node    *Node
	names   []Name
	stat    unix.Stat_t
	file    *lease.File // has the lease; nil for a directory
	removal *lease.Removal
}

// Sweep answers by's request, which came to the directory with this id.
func (t *Table) Sweep(dirID uint64, r control.SweepRequest, by *holders.Holder) error {
	names := 0
	for _, target := range r.Targets {
		names += len(target.Paths)
	}
	if len(r.Targets) > control.MaxSweepTargets || names > maxSweptNames {
		return unix.E2BIG
	}
	var pending []*swept
	for _, target := range r.Targets {
		t.config.State.Step()
		s, err := t.confirm(dirID, target, r)
		switch {
		case !r.Delete && err == nil && s.file != nil:
			s.file.Close()
			return nil
		case !r.Delete:
			return err
		case err != nil:
		case s.node.IsDir():
			t.sweepDirectory(s, by)
		case t.setAside(s) == nil:
			pending = append(pending, s)
		}
	}
	for _, s := range pending {
		t.finishSweep(s, by)
	}
	return nil
}

// confirm returns a target that may go, or else why it stays.
func (t *Table) confirm(dirID uint64, target control.SweepTarget, r control.SweepRequest) (*swept, error) {
	s, err := t.findTarget(dirID, target)
	if err != nil {
		return nil, err
	}
	n := s.node
	if err := t.keepsFromSweep(n, t.facts(s.names), r.DefaultKeep); err != nil || n.IsDir() {
		return s, err
	}
	if n.SetFiles() > 1 {
		return nil, control.SweepKept
	}
	t.config.Engine.LetGo(n)
	fd, err := t.Open(n, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	s.file = lease.New(fd)
	switch use := t.takeLease(s.file); {
	case use == gc.InUse:
		err = control.SweepInUse
	case use != gc.Unused:
		err = control.SweepUnconfirmed
	case int(s.file.Stat.Nlink) != len(s.names) || usedSince(&s.file.Stat, r.Before):
		err = control.SweepChanged
	default:
		return s, nil
	}
	s.file.Close()
	return nil, err
}

func usedSince(st *unix.Stat_t, since time.Time) bool {
	return slices.ContainsFunc([]unix.Timespec{st.Atim, st.Mtim, st.Ctim}, func(at unix.Timespec) bool {
		return time.Unix(at.Unix()).After(since)
	})
}

// findTarget looks all of a target's paths up in the store.
func (t *Table) findTarget(dirID uint64, target control.SweepTarget) (s *swept, err error) {
	s = &swept{}
	for _, path := range target.Paths {
		var name Name
		at := dirID
		for base := range strings.SplitSeq(string(path), "/") {
			if base == "" || isDot(base) {
				return nil, unix.EINVAL
			}
			name, s.node, err = t.Resolve(at, base, &s.stat)
			if err != nil {
				return nil, control.SweepChanged
			}
			at = s.node.ID
		}
		if !store.Same(s.node.ID, &s.stat) || s.stat.Ino != target.Inode || slices.Contains(s.names, name) {
			return nil, control.SweepChanged
		}
		s.names = append(s.names, name)
	}
	if s.node == nil || !s.node.IsRegular() && !s.node.IsDir() {
		return nil, unix.EINVAL
	}
	return s, nil
}

// setAside takes the names of a file away, or else closes it.
func (t *Table) setAside(s *swept) error {
	s.removal = &lease.Removal{}
	s.removal.Add(s.file, t.Places(s.node, s.names)...)
	return s.removal.SetAside(sweepStragglerTime)
}

func (t *Table) finishSweep(s *swept, by *holders.Holder) {
	s.node.Saw(&s.stat)
	if last, err := t.Open(s.node, unix.O_PATH); err == nil { // so that a large file is freed in the background
		defer t.config.Store.Free(s.node.Large, func() { unix.Close(last) })
	}
	if s.removal.Finish() == nil {
		t.noteTarget(s, by)
	}
}

func (t *Table) sweepDirectory(s *swept, by *holders.Holder) {
	if !t.isSurveyed(s.node) || t.surveyedUse(s.node, s.stat.Ino, t.facts(s.names).Paths) != gc.Unused {
		return
	}
	err := t.inDir(s.names[0], func(dir int, base string) error { return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR) })
	if err == nil {
		t.noteTarget(s, by)
	}
}

func (t *Table) noteTarget(s *swept, by *holders.Holder) {
	path, _ := t.Path(s.names[0])
	t.noteSwept(s.node, s.names, path, &s.stat, by, place.Place{})
}
