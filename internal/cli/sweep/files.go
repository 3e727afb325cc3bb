package sweep

import (
	"errors"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/files/lease"
)

// beneath makes the kernel refuse any path that follows a symlink, crosses a
// mount or leaves the directory, whatever is renamed meanwhile.
const beneath = unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV

func openBeneath(dir int, name string, flags uint64) (int, error) {
	return unix.Openat2(dir, name, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: beneath})
}

// file is a name that was found.
type file struct {
	*Finding
	ino       uint64
	nlink     uint64
	directory bool
}

// files sweeps the regular files below the directory, depth first.
func (s *Sweep) files() (all []*Finding, seen *tree) {
	if s.mount == nil {
		s.remover = startRemover(s.below)
	}
	seen = &tree{names: map[string]int{}}
	linked := map[uint64][]file{}
	for todo := []string{"."}; len(todo) > 0; {
		dir := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		files, err := s.directory(dir)
		if err == nil {
			seen.names[dir] = len(files)
		} else if !errors.Is(err, unix.EXDEV) && !errors.Is(err, unix.ENOENT) {
			f := &Finding{Entry: control.Entry{Kind: control.KindFile, Name: control.NameOf(dir), Type: "directory", Modified: time.Now()}}
			f.fail("read it", err)
			all = append(all, f)
		}
		for _, f := range files {
			switch {
			case f.Finding == nil:
			case f.directory:
				todo = append(todo, f.Exact())
				seen.found = append(seen.found, f)
			case f.nlink > 1:
				linked[f.ino] = append(linked[f.ino], f)
			default:
				all = append(all, f.Finding)
			}
		}
	}
	for _, names := range linked {
		s.judgeLinked(names)
		all = append(all, names[0].Finding)
	}
	if s.mount == nil {
		s.remover.wait()
	} else {
		s.mount.removeConfirmed()
	}
	for _, f := range all {
		if f.State == control.StateOrphan {
			for _, name := range f.paths {
				seen.leaves(name)
			}
		}
	}
	return all, seen
}

// directory looks at the names in one directory, on all processors, and judges
// the files that have no other name.
func (s *Sweep) directory(dir string) ([]file, error) {
	fd, err := s.below.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	stream := os.NewFile(uintptr(fd), dir)
	defer stream.Close()
	names, err := stream.Readdirnames(-1)
	files := make([]file, len(names))
	var group sync.WaitGroup
	share := max(len(names)/min(runtime.NumCPU(), 8)+1, 256)
	for start := 0; start < len(names); start += share {
		group.Go(func() {
			for i := start; i < min(start+share, len(names)); i++ {
				files[i] = s.look(fd, dir, names[i])
			}
		})
	}
	group.Wait()
	return files, err
}

func (s *Sweep) look(fd int, dir, name string) file {
	s.Seen.Add(1)
	var st unix.Stat_t
	err := unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT)
	kind := st.Mode & unix.S_IFMT
	if err != nil || kind != unix.S_IFREG && kind != unix.S_IFDIR {
		return file{}
	}
	full := name
	if dir != "." {
		full = dir + "/" + name
	}
	f := file{&Finding{Entry: control.Entry{
		Kind: control.KindFile, Name: control.NameOf(full), Type: "regular",
		Size: st.Size, Allocated: st.Blocks * 512, UID: st.Uid, Modified: lastUse(&st),
	}}, st.Ino, uint64(st.Nlink), kind == unix.S_IFDIR} //nolint:unconvert // 32 bits on arm64
	if f.directory {
		st.Atim = st.Ctim // any listing moves it, and so does a sweep
		f.Type, f.Size, f.Modified = "directory", 0, lastUse(&st)
	} else if f.nlink == 1 && !s.spared(f.Finding, gc.Facts{Paths: []string{full}}) {
		s.judge(f, fd, name, []string{full})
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

// judgeLinked judges a file with several names, which go together or not at all.
func (s *Sweep) judgeLinked(names []file) {
	var facts gc.Facts
	for _, name := range names {
		facts.Paths = append(facts.Paths, name.Exact())
	}
	slices.Sort(facts.Paths)
	f := names[0]
	f.Name = control.NameOf(facts.Paths[0])
	if uint64(len(names)) != f.nlink {
		f.settle(control.StateKept, "has another name outside this directory")
		return
	}
	if s.spared(f.Finding, facts) {
		return
	}
	dir, err := s.below.Open(path.Dir(f.Exact()), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		f.settle(control.StateHeld, usedMeanwhile)
		return
	}
	defer unix.Close(dir)
	s.judge(f, dir, path.Base(f.Exact()), facts.Paths)
}

// judge asks the kernel about f, which is name in dir, and has its paths removed
// while the answer still holds.
func (s *Sweep) judge(f file, dir int, name string, paths []string) {
	f.paths = paths
	if s.mount != nil {
		s.mount.judge(f, paths)
		return
	}
	fd, err := openBeneath(dir, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	switch {
	case errors.Is(err, unix.EXDEV):
		f.settle(control.StateKept, isMountPoint)
		return
	case errors.Is(err, unix.EWOULDBLOCK):
		f.settle(control.StateHeld, isInUse)
		return
	case err != nil:
		f.settle(control.StateKept, "cannot be opened to see whether it is in use: "+err.Error())
		return
	}
	leased := lease.New(fd)
	switch use := leased.Take(); {
	case use == gc.InUse:
		f.settle(control.StateHeld, isInUse)
	case use != gc.Unused:
		f.settle(control.StateKept, "the kernel will not say whether it is in use; only root and the owner may ask")
	case !s.Delete:
		f.settle(control.StateOrphan, wouldGo)
	case !f.unchanged(fd):
		f.settle(control.StateHeld, usedMeanwhile)
	default:
		s.remover.remove(f.Finding, leased, paths)
		return
	}
	leased.Close()
}

func (f file) unchanged(fd int) bool {
	var st unix.Stat_t
	return unix.Fstat(fd, &st) == nil && st.Ino == f.ino && lastUse(&st).Equal(f.Modified)
}
