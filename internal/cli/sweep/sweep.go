// Package sweep cleans up what no daemon saw being made. It sweeps the segments
// itself. For the files it runs package leftover, or has their daemon do so.
package sweep

import (
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
	"shmgc/internal/files/lease"
	"shmgc/internal/files/leftover"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
)

// Caveat is what a sweep cannot know.
const Caveat = "sweep cannot know about a living process that has closed its file and will open it again; a shmgc mount does"

// Sweep says what to do.
type Sweep struct {
	control.SweepOrder
	NoSysV bool
	// DaemonDir is a mount that must be asked about the segments, or is empty.
	DaemonDir string
	// Seen counts the names looked at so far, for a progress line.
	Seen atomic.Int64

	// One of these two sweeps the files.
	daemon   *daemon
	unserved *leftover.Sweep
}

// Finding is a file, a directory or a segment, and what became of it.
type Finding = control.Finding

// Run sweeps the regular files below dir, which may be control.Everywhere, with
// EmptyDirs the directories, and unless NoSysV the segments. Nothing is removed
// before it knows that it may sweep both.
func (s *Sweep) Run(dir string) (findings []*Finding, err error) {
	if s.EmptyDirs && !proc.SeesAll() {
		return nil, errors.New("--empty-dirs must see which directory every process is in; run it in the host's pid namespace")
	}
	what := "--all"
	if dir == control.Everywhere {
		s.daemon, err = daemonOf(dir)
	} else {
		what, err = text.Escape(dir), s.open(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("sweep %s: %w", what, err)
	}
	var segments []*Finding
	if !s.NoSysV {
		segments, err = s.segments()
	}
	if err != nil {
		return nil, fmt.Errorf("sweep the SysV segments: %w (--no-sysv leaves them alone)", err)
	}
	if s.daemon != nil {
		findings, err = control.Sweep(dir, s.SweepOrder, &s.Seen)
	} else {
		defer unix.Close(s.unserved.Root)
		findings, err = s.unserved.Run()
	}
	if err != nil {
		return nil, fmt.Errorf("sweep %s: %w", what, err)
	}
	return append(findings, segments...), nil
}

// open finds out who is to sweep dir.
func (s *Sweep) open(dir string) error {
	place, err := mounts.At(dir)
	if err != nil {
		return err
	}
	link.Dismiss(place.Path) // a daemon that was stopped may only be waiting for a successor
	fsType := place.Mount.FSType
	if fsType != "tmpfs" && fsType != control.FSType && fsType != "" {
		return fmt.Errorf("not on a tmpfs but on %s; sweep is only for shared memory, such as /dev/shm", fsType)
	}
	if err := s.AddMounts(place.Device); err != nil {
		return err
	}
	if fsType == control.FSType && strings.HasPrefix(place.Mount.Root+"/", "/"+link.Top+"/") {
		// That is the whole mount, and not a directory of the same name in it.
		isTop := func(name control.Name) bool { return name.Exact() == link.Top }
		s.Bound = slices.DeleteFunc(s.Bound, isTop)
		s.Covered = slices.DeleteFunc(s.Covered, isTop)
	}
	if fsType == control.FSType || control.Ping(dir) == nil {
		if s.daemon, err = daemonOf(dir); err != nil {
			return err
		}
		return s.AddMounts(s.daemon.status.StoreDevice) // which an older namespace may show
	}
	var st unix.Statfs_t
	if unix.Statfs(dir, &st) != nil || st.Type != unix.TMPFS_MAGIC {
		return errors.New("not on a tmpfs; sweep is only for shared memory, such as /dev/shm")
	}
	if err := checkUnserved(place.Device, mounts.FilesystemID(&st)); err != nil {
		return err
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // cannot fail
	s.unserved = &leftover.Sweep{
		SweepOrder: s.SweepOrder, Host: leftover.Unserved{}, Scratch: gc.Policy{DefaultScratch: true}, Seen: &s.Seen,
		Workers: min(runtime.NumCPU(), 8), Leases: int(min(limit.Cur/4, 4096)), Wait: lease.StragglerTime,
	}
	return climb(s.unserved, dir, place)
}

// climb goes up from dir to the top of its mount, and tells s where it is.
func climb(s *leftover.Sweep, dir string, place mounts.Place) (err error) {
	s.Root, err = unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	var st unix.Statx_t
	s.Dir = "."
	for at := place.Path; err == nil; at = path.Dir(at) {
		err = unix.Statx(s.Root, "", unix.AT_EMPTY_PATH, unix.STATX_INO, &st)
		if err != nil || st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 || at == "/" {
			break
		}
		below := s.Root
		s.Root, err = unix.Openat(below, "..", unix.O_PATH|unix.O_CLOEXEC, 0)
		s.Dir = path.Join(path.Base(at), s.Dir)
		unix.Close(below)
	}
	if place.Mount.Root != "" {
		s.Above = strings.TrimPrefix(place.Mount.Root, "/")
	} else if st.Ino != store.RootID { // the mount table does not say how deep it is
		s.Above = "?/?"
	}
	return err
}
