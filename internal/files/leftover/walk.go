package leftover

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/files/lease"
	"shmgc/internal/linux/waypoint"
)

// namesAtOnce is how many names are looked at in one turn.
const namesAtOnce = 64

// tree is what a walk has found.
type tree struct {
	files   []*File // the regular ones, and the directories that may hide some
	dirs    []*File // each before those below it
	aliases []lease.Place
}

// look walks all that Dir may share a set with, and judges each file by itself.
func (s *Sweep) look() (*tree, error) {
	top, _, _ := strings.Cut(s.Dir, "/")
	if s.Above != "" {
		top = "."
	}
	t, err := s.walk(top, s.judge)
	if err == nil && len(t.aliases) > 0 && s.Delete {
		if err = s.recover(); err == nil {
			t, err = s.walk(top, s.judge)
		}
	}
	return t, err
}

// Recover only settles what a killed sweep has left.
func (s *Sweep) Recover() error {
	s.below = waypoint.NewChain(s.Root, beneath)
	defer s.below.Close()
	return s.recover()
}

func (s *Sweep) recover() error {
	unlock, isAlone := s.lock(unix.LOCK_EX)
	defer unlock()
	if !isAlone { // they may be those of a sweep that lives
		return nil
	}
	all, err := s.walk(".", func(*File, int) {})
	if err != nil {
		return err
	}
	return s.Host.Turn(true, func() { lease.Recover(all.aliases, s.Host.Step) })
}

// lock keeps a recovery away from another command's removals. Anybody can lock a
// directory, so it waits only for a while. A daemon has its turns instead.
func (s *Sweep) lock(how int) (unlock func(), ok bool) {
	if s.Host != (Unserved{}) {
		return func() {}, true
	}
	fd, err := s.below.Open(".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return func() {}, false
	}
	for range 200 {
		if ok = unix.Flock(fd, how|unix.LOCK_NB) == nil; ok {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return func() { unix.Close(fd) }, ok
}

// walk goes depth first through one name in Root, or for "." all. It calls visit
// in a turn for each regular file, with the directory of its first name.
func (s *Sweep) walk(top string, visit func(f *File, dir int)) (*tree, error) {
	t, root := &tree{}, &File{}
	_ = unix.Fstat(s.Root, &root.Stat) // cannot fail on an open directory
	linked := map[uint64]*File{}
	for todo := []*File{root}; len(todo) > 0; top = "." {
		dir := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		found, err := s.read(t, dir, top, visit)
		if err != nil {
			return nil, err
		}
		for _, f := range found {
			if !f.IsDir() && lease.IsAlias(f.Names[0].Base) {
				t.aliases = append(t.aliases, s.place(f.Names[0], f, nil))
			}
			switch first := linked[f.Stat.Ino]; {
			case f.IsDir():
				todo = append(todo, f)
			case f.Stat.Nlink <= 1:
				t.files = append(t.files, f)
			case first == nil:
				linked[f.Stat.Ino] = f
			default:
				first.Names = append(first.Names, f.Names...)
			}
		}
	}
	for _, f := range linked {
		t.files = append(t.files, f)
		if err := s.Host.Turn(false, func() { s.visitLinked(f, visit) }); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// visitLinked puts the names of f in order, those below Dir first, and visits it.
func (s *Sweep) visitLinked(f *File, visit func(f *File, dir int)) {
	slices.SortFunc(f.Names, func(a, b Name) int { return cmp.Compare(a.Path, b.Path) })
	first := max(slices.IndexFunc(f.Names, func(name Name) bool { return s.isNamed(name.Path) }), 0)
	f.Names[0], f.Names[first] = f.Names[first], f.Names[0]
	f.Name = control.NameOf(s.shown(f.path()))
	dir, err := s.below.Open(f.Names[0].Dir.path(), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		s.stays(f, control.SweepChanged)
		return
	}
	defer unix.Close(dir)
	visit(f, dir)
}

// read enters dir in t, and returns the regular files and directories in it, or the
// only one that is wanted. It visits the files that have no other name.
func (s *Sweep) read(t *tree, dir *File, only string, visit func(f *File, dir int)) ([]*File, error) {
	dir.entries = -1
	t.dirs = append(t.dirs, dir)
	stream, names, err := s.list(dir, only)
	switch {
	case errors.Is(err, unix.EXDEV):
		dir.Settle(control.StateKept, isMountPoint)
		return nil, nil
	case errors.Is(err, unix.ENOENT):
		s.stays(dir, control.SweepChanged)
		return nil, nil
	case err != nil:
		dir.Name, dir.Kind, dir.Type = control.NameOf(s.shown(dir.path())), control.KindFile, "directory"
		dir.Fail("read it", err)
		t.files = append(t.files, dir)
		return nil, nil
	}
	defer stream.Close()
	dir.entries = len(names)
	fd, found := int(stream.Fd()), make([]*File, len(names))
	workers := min(s.Workers, len(names)/namesAtOnce+1)
	failures := make([]error, workers)
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for start := worker * namesAtOnce; start < len(names) && failures[worker] == nil; start += workers * namesAtOnce {
				failures[worker] = s.Host.Turn(false, func() {
					for i := start; i < min(start+namesAtOnce, len(names)); i++ {
						found[i] = s.find(dir, fd, names[i])
						if f := found[i]; f != nil && !f.IsDir() && f.Stat.Nlink <= 1 {
							visit(f, fd)
						}
					}
				})
			}
		})
	}
	group.Wait()
	return slices.DeleteFunc(found, func(f *File) bool { return f == nil }), errors.Join(failures...)
}

func (s *Sweep) list(dir *File, only string) (stream *os.File, names []string, err error) {
	if s.covered[dir.path()] {
		return nil, nil, unix.EXDEV
	}
	flags := uint64(unix.O_RDONLY)
	if only != "." {
		flags, names = unix.O_PATH, []string{only}
	}
	fd, err := s.below.Open(dir.path(), flags|unix.O_DIRECTORY)
	if err != nil {
		return nil, nil, err
	}
	stream = os.NewFile(uintptr(fd), dir.path())
	if only == "." {
		names, err = stream.Readdirnames(-1)
	}
	if err != nil {
		stream.Close()
	}
	return stream, names, err
}

// find returns what is at a name in dir, which is open as fd, or nil if a sweep is not for that.
func (s *Sweep) find(dir *File, fd int, base string) *File {
	s.Seen.Add(1)
	name := Name{dir, base, base}
	if len(dir.Names) > 0 {
		name.Path = dir.path() + "/" + base
	}
	f := &File{Names: []Name{name}}
	id, err := s.Host.Identify(fd, base, &f.Stat)
	st := f.Stat
	if errors.Is(err, unix.ENOENT) || err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG && !f.IsDir() {
		return nil
	}
	f.ID, f.Entry = id, control.Entry{
		Kind: control.KindFile, Name: control.NameOf(s.shown(name.Path)), Type: "regular",
		Size: st.Size, Allocated: st.Blocks * 512, UID: st.Uid, Modified: lastUse(&st),
	}
	if f.IsDir() {
		st.Atim = st.Ctim // any listing moves it, and so does a sweep
		f.Type, f.Size, f.Modified = "directory", 0, lastUse(&st)
		f.bound = s.isBound(name)
	}
	if err != nil {
		f.Fail("look at it", err)
	} else if s.covered[name.Path] || st.Dev != dir.Stat.Dev {
		f.Stat.Nlink = 1 // it has no other name here
		f.Settle(control.StateKept, isMountPoint)
	}
	return f
}

// lastUse includes the change time, since cp -p and tar give new files old times.
func lastUse(st *unix.Stat_t) time.Time {
	last := st.Ctim
	for _, t := range []unix.Timespec{st.Atim, st.Mtim} {
		if t.Sec > last.Sec || t.Sec == last.Sec && t.Nsec > last.Nsec {
			last = t
		}
	}
	return control.TimeOf(last.Unix())
}

// judge settles a regular file as if it were in no set. Its first name is in dir.
func (s *Sweep) judge(f *File, dir int) {
	f.hostSet, f.hostFiles = s.Host.SetOf(f)
	isOutside := func(name Name) bool { return !s.isNamed(name.Path) }
	switch {
	case f.State != "":
	case isOutside(f.Names[0]):
		f.Settle(control.StateKept, "is outside this directory")
	case len(f.Names) != int(f.Stat.Nlink) || slices.ContainsFunc(f.Names, isOutside):
		f.Settle(control.StateKept, "has another name outside this directory")
	case slices.ContainsFunc(f.Names, s.isBound):
		f.Settle(control.StateKept, "is bound elsewhere, alone or with its directory")
	case slices.ContainsFunc(f.Names, func(name Name) bool { return lease.IsAlias(name.Base) }):
		f.Settle(control.StateKept, "was set aside for a removal; if that was cut short, sweep --delete settles it")
	case s.spares(f):
	default:
		if leased, err := s.confirm(f, dir); !s.stays(f, err) {
			leased.Close()
			f.Settle(control.StateOrphan, control.WouldGo)
		}
	}
}

// spares settles f if a keep rule or its age saves it.
func (s *Sweep) spares(f *File) bool {
	var facts gc.Facts
	for _, name := range f.Names {
		facts.Paths = append(facts.Paths, s.shown(name.Path))
	}
	return s.Spares(&f.Finding, facts)
}

// confirm returns f with its lease if it is unused and as it was found, or else why it stays.
func (s *Sweep) confirm(f *File, dir int) (*lease.File, error) {
	if err := s.Host.Keeps(f); err != nil {
		return nil, err
	}
	leased, err := s.lease(f, dir, f.Names[0].Base)
	if err == nil && !lastUse(&leased.Stat).Equal(f.Modified) {
		leased.Close()
		return nil, control.SweepChanged
	}
	return leased, err
}

// lease takes the lease of f, which is base in dir.
func (s *Sweep) lease(f *File, dir int, base string) (*lease.File, error) {
	fd, err := unix.Openat2(dir, base, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC, Resolve: beneath})
	switch {
	case errors.Is(err, unix.EWOULDBLOCK):
		return nil, control.SweepInUse
	case errors.Is(err, unix.ENOENT):
		return nil, control.SweepChanged
	case err != nil:
		return nil, err
	}
	leased := lease.New(fd)
	if leased.Stat.Ino != f.Stat.Ino {
		err = control.SweepChanged
	} else if use := s.Host.Take(leased); use == gc.InUse {
		err = control.SweepInUse
	} else if use != gc.Unused {
		err = control.SweepUnconfirmed
	} else {
		return leased, nil
	}
	leased.Close()
	return nil, err
}
