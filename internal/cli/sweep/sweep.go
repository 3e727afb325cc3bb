// Package sweep cleans up what no daemon saw being made. With no record of
// holders, all that it can go by is the kernel's word that a thing is unused,
// its age, and the keep rules of package gc.
package sweep

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	"shmgc/internal/linux/waypoint"
)

// Caveat is what a sweep cannot know.
const Caveat = "sweep cannot know about a living process that has closed its file and will open it again; a shmgc mount does"

// Sweep says what to do.
type Sweep struct {
	Policy    gc.Policy
	OlderThan time.Duration
	Delete    bool
	NoSysV    bool
	EmptyDirs bool
	// DaemonDir is a mount that must be asked about the segments, or is empty.
	DaemonDir string
	// Seen counts the names looked at so far, for a progress line.
	Seen atomic.Int64

	place mounts.Place    // of the directory that is swept
	below *waypoint.Chain // opens what is below it
	// One of these two removes the files.
	remover *remover
	mount   *liveMount
}

// Finding is a file, a directory or a segment, and what became of it. Its State is orphan
// if it may go, and Modified is when it was last used as far as the kernel tells.
type Finding struct {
	control.Entry
	Removed bool `json:"removed"`
	Failed  bool `json:"failed,omitempty"` // it should have gone, or been looked at; Reason says why not

	paths []string // all the names of a file that was judged
}

func (f *Finding) settle(state, reason string) { f.State, f.Reason = state, reason }

func (f *Finding) fail(what string, err error) {
	f.State, f.Reason, f.Failed = control.StateKept, fmt.Sprintf("cannot %s: %v", what, err), true
}

// spared settles f if a keep rule or its age saves it.
func (s *Sweep) spared(f *Finding, facts gc.Facts) bool {
	if reason := s.Policy.Keeps(0, facts); reason != "" {
		f.settle(control.StateKept, reason)
	} else if time.Since(f.Modified) < s.OlderThan {
		f.settle(control.StateKept, "used more recently than --older-than")
	}
	return f.State != ""
}

const (
	wouldGo       = "would be removed"
	isEntered     = "is open, or is a working or root directory"
	isInUse       = "is open or mapped"
	isMountPoint  = "is a mount point"
	usedMeanwhile = "was used during the sweep"
)

// Run sweeps the regular files below dir, with EmptyDirs the directories, and
// unless NoSysV the segments. After an error nothing has been removed.
func (s *Sweep) Run(dir string) ([]*Finding, error) {
	if s.EmptyDirs && !proc.SeesAll() {
		return nil, errors.New("--empty-dirs must see which directory every process is in; run it in the host's pid namespace")
	}
	root, err := s.open(dir)
	if err != nil {
		return nil, fmt.Errorf("sweep %s: %w", text.Escape(dir), err)
	}
	defer unix.Close(root)
	defer s.below.Close()
	var segments []*Finding
	if !s.NoSysV {
		segments, err = s.segments()
	}
	if err != nil {
		return nil, fmt.Errorf("sweep the SysV segments: %w (--no-sysv leaves them alone)", err)
	}
	findings, seen := s.files()
	if s.EmptyDirs {
		findings = append(findings, s.directories(seen)...)
	}
	return append(findings, segments...), nil
}

// open opens dir if it is on a shmgc mount, or on a tmpfs that no daemon serves.
func (s *Sweep) open(dir string) (int, error) {
	place, err := mounts.At(dir)
	if err != nil {
		return -1, err
	}
	s.place = place
	link.Dismiss(place.Path) // a daemon that was stopped may only be waiting for a successor
	fsType := place.Mount.FSType
	if fsType != "tmpfs" && fsType != control.FSType && fsType != "" {
		return -1, fmt.Errorf("not on a tmpfs but on %s; sweep is only for shared memory, such as /dev/shm", fsType)
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOTCONN) {
		return -1, control.ErrDead
	} else if err != nil {
		return -1, err
	}
	s.below = waypoint.NewChain(fd, beneath)
	var st unix.Statfs_t
	switch {
	case fsType == control.FSType:
		s.mount, err = s.onMount(dir, fd)
	case unix.Fstatfs(fd, &st) != nil || st.Type != unix.TMPFS_MAGIC:
		err = errors.New("not on a tmpfs; sweep is only for shared memory, such as /dev/shm")
	default:
		err = checkUnserved(place)
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}
