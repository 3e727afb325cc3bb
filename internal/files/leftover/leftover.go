// Package leftover sweeps one tmpfs for the files that no daemon saw being made.
// The command runs it on a tmpfs that nobody serves, and a daemon on its own.
//
// With no record of holders, all that it can go by is the kernel's word that a
// file is unused, its age, and the keep rules. With no record of makers, it takes
// a directory for a set: see set.go.
package leftover

import (
	"errors"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/files/lease"
	"shmgc/internal/linux/waypoint"
)

// Host is whoever runs a sweep, and may know more of the files than the kernel does.
type Host interface {
	// Turn runs fn while nothing else changes what the host knows, or returns why the
	// sweep is to end. The other methods are called only by fn, and names change only if removes is set.
	Turn(removes bool, fn func()) error
	// Step says that a long turn has got further.
	Step()
	// CatchUp takes in who has used the files since the turn began.
	CatchUp()
	// Identify fills st for a name, and returns the host's id of its inode.
	Identify(dir int, base string, st *unix.Stat_t) (uint64, error)
	// Keeps returns nil, or why f stays: control.SweepTracked or one of its kind.
	Keeps(f *File) error
	// SetOf returns the id of the host's own set that f is in, and how many files that has; or zeros.
	SetOf(f *File) (id uint64, files int)
	// Park has the leases of a set outlive the host, until the turn ends.
	Park(*lease.Removal)
	// Take asks for a lease.
	Take(*lease.File) gc.Use
	// AsOwner runs fn with the right to rename.
	AsOwner(fn func() error) error
	// Removed says that f is gone.
	Removed(f *File)
}

// Unserved is the Host of a tmpfs that has no daemon. Only its turns may overlap.
type Unserved struct{}

// Turn implements Host. A signal that ends the command waits until no name is set aside.
func (Unserved) Turn(removes bool, fn func()) error {
	if !removes {
		fn()
		return nil
	}
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	fn()
	signal.Stop(caught)
	if len(caught) == 0 {
		return nil
	}
	runtime.LockOSThread() // so that it arrives before the next turn
	defer runtime.UnlockOSThread()
	return unix.Tgkill(unix.Getpid(), unix.Gettid(), (<-caught).(unix.Signal))
}

// Step implements Host.
func (Unserved) Step() {}

// CatchUp implements Host.
func (Unserved) CatchUp() {}

// Identify implements Host.
func (Unserved) Identify(dir int, base string, st *unix.Stat_t) (uint64, error) {
	return 0, unix.Fstatat(dir, base, st, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT)
}

// Keeps implements Host.
func (Unserved) Keeps(*File) error { return nil }

// SetOf implements Host.
func (Unserved) SetOf(*File) (uint64, int) { return 0, 0 }

// Park implements Host.
func (Unserved) Park(*lease.Removal) {}

// Take implements Host.
func (Unserved) Take(f *lease.File) gc.Use { return f.Take() }

// AsOwner implements Host.
func (Unserved) AsOwner(fn func() error) error { return fn() }

// Removed implements Host.
func (Unserved) Removed(*File) {}

// Sweep is one sweep. A path starts at Root, whose own is ".", unless it says otherwise.
type Sweep struct {
	control.SweepOrder
	Host Host
	Root int    // an open directory: the tmpfs's root, or as near to that as can be reached
	Dir  string // the path of the directory that the user has named
	// Above is the path from the tmpfs's root to Root, or is empty.
	Above string
	// Scratch says what is scratch.
	Scratch gc.Policy
	// Watched says that the host is a watcher.
	Watched bool
	// A mount shows the tmpfs as the directory Top of the filesystem on Device.
	Device uint64
	Top    string

	Workers int           // how many turns may overlap
	Leases  int           // how many may be held at once; each takes up to two descriptors
	Wait    time.Duration // for stragglers: see package lease
	Seen    *atomic.Int64 // counts the names that were looked at

	below   *waypoint.Chain
	covered map[string]bool // the paths of Covered
	bound   map[string]bool // the paths of Bound, but for Dir and what leads to it: the user has named that
}

// File is a regular file or a directory.
type File struct {
	control.Finding
	Names []Name      // none for Root
	Stat  unix.Stat_t // as it was found
	ID    uint64      // from Host.Identify

	scratch bool
	bound   bool // a directory that is bound elsewhere, or is below one
	set     *set // nil for scratch
	// What Host.SetOf has last said.
	hostSet   uint64
	hostFiles int
	// entries counts what is in a directory and is to stay. It is negative if that was not read.
	entries int
}

// Name is a name in a directory.
type Name struct {
	Dir        *File
	Base, Path string
}

// IsDir reports whether f is a directory.
func (f *File) IsDir() bool { return f.Stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// Paths returns the path of each name.
func (f *File) Paths() (paths []string) {
	for _, name := range f.Names {
		paths = append(paths, name.Path)
	}
	return paths
}

func (f *File) path() string {
	if len(f.Names) == 0 {
		return "."
	}
	return f.Names[0].Path
}

// beneath makes the kernel refuse any path that follows a symlink, crosses a
// mount or leaves the directory, whatever is renamed meanwhile.
const beneath = unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV

// Run returns what has become of each file below Dir, and with EmptyDirs of each empty directory.
func (s *Sweep) Run() (findings []*control.Finding, err error) {
	s.below = waypoint.NewChain(s.Root, beneath)
	defer s.below.Close()
	s.covered = s.pathsOf(s.Covered)
	s.bound = s.pathsOf(s.Bound)
	maps.DeleteFunc(s.bound, func(path string, _ bool) bool { return s.leadsToDir(path) })
	t, err := s.look()
	if err != nil {
		return nil, err
	}
	s.formSets(t)
	if s.Delete {
		if err := s.remove(t); err != nil {
			return nil, err
		}
	}
	for _, f := range t.files {
		isOnTheWay := f.path() == "." || s.leadsToDir(f.path()) // and could not be read
		if s.isNamed(f.path()) || isOnTheWay {
			findings = append(findings, &f.Finding)
		}
	}
	if !s.EmptyDirs {
		return findings, nil
	}
	empty, err := s.directories(t)
	return append(findings, empty...), err
}

// pathsOf turns names that start at the filesystem's root into paths.
func (s *Sweep) pathsOf(names []control.Name) map[string]bool {
	paths := map[string]bool{}
	for _, name := range names {
		for _, root := range []string{s.Above, filepath.Join(s.Above, s.Top)} { // in the tmpfs, or in the mount that shows it
			if below, err := filepath.Rel(root, name.Exact()); err == nil && below != "." {
				paths[below] = true
			}
		}
	}
	return paths
}

func (s *Sweep) leadsToDir(path string) bool { return strings.HasPrefix(s.Dir+"/", path+"/") }

// isBound reports whether a mount elsewhere shows a name.
func (s *Sweep) isBound(name Name) bool { return name.Dir.bound || s.bound[name.Path] }

// isNamed reports whether a path is below Dir.
func (s *Sweep) isNamed(path string) bool {
	return s.Dir == "." && path != "." || strings.HasPrefix(path, s.Dir+"/")
}

// shown returns a path as it is from Dir.
func (s *Sweep) shown(path string) string {
	if s.Dir != "." {
		path, _ = filepath.Rel(s.Dir, path) // neither has a ".."
	}
	return path
}

const (
	isInUse      = "is open or mapped"
	isMountPoint = "is a mount point"
)

var errInLargerSet = errors.New("the host's set has other files")

// stays settles f with why it stays, and reports whether there is a reason.
func (s *Sweep) stays(f *File, why error) bool {
	made, daemon := "on the mount", "mount"
	if s.Watched {
		made, daemon = "under watch", "watcher"
	}
	switch {
	case why == nil:
		return false
	case errors.Is(why, control.SweepTracked):
		f.Settle(control.StateKept, "made "+made+"; see shmgc ls")
	case errors.Is(why, control.SweepKept):
		f.Settle(control.StateKept, "pinned or kept by the "+daemon)
	case errors.Is(why, errInLargerSet):
		f.Settle(control.StateKept, "the "+daemon+" has it in a set with a file that stays")
	case errors.Is(why, control.SweepHeld):
		f.Settle(control.StateHeld, "a process that opened it is alive")
	case errors.Is(why, control.SweepInUse):
		f.Settle(control.StateHeld, isInUse)
	case errors.Is(why, control.SweepUnconfirmed):
		f.Settle(control.StateKept, "the kernel will not say whether it is in use; only root and the owner may ask")
	case errors.Is(why, control.SweepChanged):
		f.Settle(control.StateHeld, usedMeanwhile)
	case errors.Is(why, unix.EXDEV):
		f.Settle(control.StateKept, isMountPoint)
	default:
		f.Settle(control.StateKept, "cannot be opened to see whether it is in use: "+why.Error())
	}
	return true
}
