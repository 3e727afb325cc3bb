package leftover

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/files/lease"
	"shmgc/internal/files/store"
)

const usedMeanwhile = "was used during the sweep"

// removal is that of one set, or of one scratch file.
type removal struct {
	lease.Removal
	*set
	unleased map[*File]bool // for want of descriptors
}

// batch is the removals of one turn, whose waits overlap.
type batch struct {
	*Sweep
	inRoot  map[string]bool // the names that the walk has found there
	pending []*removal
	leases  int
	dirs    map[*File]int // some that are kept open
	large   []int         // files that are freed only after the turn
}

// remove removes what may go. Scratch is last, since its going changes the directories of sets.
func (s *Sweep) remove(t *tree) error {
	var sets, scratch []*set
	inRoot := map[string]bool{}
	for _, f := range t.files {
		for _, name := range f.Names {
			if name.Path == name.Base {
				inRoot[name.Base] = true
			}
		}
		switch {
		case f.State != control.StateOrphan:
		case f.set == nil:
			scratch = append(scratch, &set{files: []*File{f}})
		case f == f.set.files[0]:
			sets = append(sets, f.set)
		}
	}
	sets = append(sets, scratch...)
	if len(sets) == 0 {
		return nil
	}
	unlock, _ := s.lock(unix.LOCK_SH) // or else a removal that is undone is called off
	defer unlock()
	for len(sets) > 0 {
		b := &batch{Sweep: s, inRoot: inRoot, dirs: map[*File]int{}}
		err := s.Host.Turn(true, func() { sets = b.run(sets) })
		for _, fd := range b.dirs {
			unix.Close(fd)
		}
		for _, fd := range b.large {
			unix.Close(fd)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// run removes as many sets as there are leases for, and one at least. It returns the rest.
func (b *batch) run(sets []*set) []*set {
	for ; len(sets) > 0 && (b.leases == 0 || b.leases+len(sets[0].files) <= b.Leases); sets = sets[1:] {
		r := &removal{set: sets[0], unleased: map[*File]bool{}}
		r.Progress = b.Host.Step
		b.leases += len(r.files)
		if err := b.begin(r); err != nil {
			b.conclude(r, err)
		} else {
			b.pending = append(b.pending, r)
		}
	}
	for _, r := range b.pending {
		b.conclude(r, b.finish(r))
	}
	return sets
}

// begin sets the files aside. Of more than there are leases for, the oldest and the newest keep theirs.
func (b *batch) begin(r *removal) error {
	slices.SortFunc(r.files, func(a, b *File) int { return cmp.Compare(a.Stat.Ino, b.Stat.Ino) })
	for i, f := range r.files {
		b.Host.Step()
		var leased *lease.File
		err := b.in(f.Names[0].Dir, b, func(dir int) (err error) {
			if leased, err = b.confirm(f, dir); err == nil {
				b.freeLater(f, dir)
			}
			return err
		})
		if err != nil {
			return r.Cancel(b.keptBy(r, f, err))
		}
		if i >= b.Leases/2 && len(r.files)-i > b.Leases/2 {
			leased.Close()
			leased, r.unleased[f] = nil, true
		}
		r.Add(leased)
		for _, name := range f.Names {
			r.Add(nil, b.place(name, f, b))
		}
	}
	if b.hasGrown(r.set) || !r.Unopened() {
		return r.Cancel(lease.ErrWanted)
	}
	if err := b.askAboutSets(r); err != nil {
		return r.Cancel(err)
	}
	if len(r.files) > 1 {
		b.Host.Park(&r.Removal)
	}
	if err := r.SetAside(b.Wait); err != nil {
		return err
	}
	if !r.Unopened() { // whoever that is has found a file under its name, and gets the rest
		return r.Cancel(lease.ErrWanted)
	}
	return nil
}

// askAboutSets fails if the host has by now put one of the files in a set with another.
func (b *batch) askAboutSets(r *removal) error {
	for _, f := range r.files {
		f.hostSet, f.hostFiles = b.Host.SetOf(f)
	}
	if f := r.incomplete(); f != nil {
		return b.keptBy(r, f, errInLargerSet)
	}
	return nil
}

func (b *batch) freeLater(f *File, dir int) {
	if f.Allocated >= store.Large && len(b.large) < b.Leases/2 {
		if fd, err := unix.Openat(dir, f.Names[0].Base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
			b.large = append(b.large, fd)
		}
	}
}

// keptBy makes f the keeper of its set, for a reason that has come up since the walk.
func (b *batch) keptBy(r *removal, f *File, why error) error {
	b.stays(f, why)
	r.keeper = f
	return lease.ErrWanted
}

// hasGrown reports whether a set may have a file that the walk has not found.
func (b *batch) hasGrown(set *set) bool {
	var st unix.Stat_t
	for _, d := range set.dirs {
		b.Host.Step()
		err := b.in(d, b, func(dir int) error { return unix.Fstat(dir, &st) })
		if err != nil || st.Ino != d.Stat.Ino || st.Size != d.Stat.Size || st.Mtim != d.Stat.Mtim {
			return true
		}
	}
	for _, f := range set.files {
		for _, name := range f.Names {
			if name.Path != name.Base || f.set == nil {
				continue
			}
			for _, suffix := range [...]string{"", "-wal", "-shm", "-journal"} {
				other := databaseOf(name.Base) + suffix
				if !b.inRoot[other] && store.Stat(b.Root, other, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
					return true
				}
			}
		}
	}
	return false
}

// finish waits for stragglers, and removes the files unless one was used meanwhile.
// If a program has begun anew with one of their names, they go even then.
func (b *batch) finish(r *removal) error {
	for !r.Due() {
		b.Host.Step()
		b.Host.CatchUp()
		time.Sleep(time.Millisecond)
	}
	b.Host.CatchUp()
	byInode := make(map[uint64]*File, len(r.files))
	for _, f := range r.files {
		byInode[f.Stat.Ino] = f
	}
	err := r.EachAlias(func(dir int, alias string, inode uint64) error {
		f := byInode[inode]
		if err := b.recheck(f, dir, alias, r.unleased[f]); err != nil {
			return b.keptBy(r, f, err)
		}
		return nil
	})
	if err == nil {
		err = b.askAboutSets(r)
	}
	if err != nil && !r.Superseded() {
		return r.Cancel(err)
	}
	r.keeper = nil
	r.Unopened() // which forgets an open that has given up
	return r.Finish()
}

// recheck returns why a file that is set aside stays. Its change time is that of the rename.
func (b *batch) recheck(f *File, dir int, alias string, isUnleased bool) error {
	var st unix.Stat_t
	was := &f.Stat
	if store.Stat(dir, alias, &st) != nil || st.Ino != was.Ino || st.Nlink != was.Nlink || st.Size != was.Size || st.Mtim != was.Mtim || st.Atim != was.Atim {
		return control.SweepChanged
	}
	if err := b.Host.Keeps(f); err != nil || !isUnleased {
		return err
	}
	leased, err := b.lease(f, dir, alias)
	if err == nil {
		leased.Close()
	}
	return err
}

// conclude settles the files of a removal that has ended with err.
func (b *batch) conclude(r *removal, err error) {
	for _, f := range r.files {
		switch {
		case err == nil:
			b.Host.Removed(f)
			Settle(&f.Finding, nil)
		case r.keeper == nil || !errors.Is(err, lease.ErrWanted):
			Settle(&f.Finding, err)
		case f != r.keeper:
			r.spares(f)
		}
	}
	if err != nil && r.keeper == nil {
		r.keeper = r.files[0]
	}
}

// Settle settles what a removal was for, which has ended with err.
func Settle(f *control.Finding, err error) {
	switch {
	case errors.Is(err, lease.ErrWanted), errors.Is(err, lease.ErrReplaced), errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTEMPTY):
		f.Settle(control.StateHeld, usedMeanwhile)
	case err != nil:
		f.Fail("remove it", err)
	default:
		f.Settle(control.StateOrphan, "removed")
		f.Removed = true
	}
}

// place returns a name of f as package lease has it. b may be nil.
func (s *Sweep) place(name Name, f *File, b *batch) lease.Place {
	return lease.Place{Base: name.Base, Inode: f.Stat.Ino, In: func(fn func(dir int) error) error {
		return s.in(name.Dir, b, func(dir int) error {
			return s.Host.AsOwner(func() error { return fn(dir) })
		})
	}}
}

// in calls fn with a descriptor of d. Unless b is nil, that keeps it as far as it has room.
func (s *Sweep) in(d *File, b *batch, fn func(dir int) error) error {
	if len(d.Names) == 0 {
		return fn(s.Root)
	}
	if b != nil && b.dirs[d] != 0 {
		return fn(b.dirs[d])
	}
	fd, err := s.below.Open(d.path(), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	if b != nil && len(b.dirs) < s.Leases/2 {
		b.dirs[d] = fd
	} else {
		defer unix.Close(fd)
	}
	return fn(fd)
}
