// Package sweep cleans up where no daemon was watching. With no record of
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
	"shmgc/internal/linux/mounts"
)

// Caveat is what a sweep cannot know.
const Caveat = "sweep cannot know about a living process that has closed its file and will open it again; a shmgc mount does"

// Sweep says what to do.
type Sweep struct {
	Policy    gc.Policy
	OlderThan time.Duration
	Delete    bool
	NoSysV    bool
	// DaemonDir is a mount that must be asked about the segments, or is empty.
	DaemonDir string
	// Seen counts the names looked at so far, for a progress line.
	Seen atomic.Int64

	remover *remover
}

// Finding is a file or a segment, and what became of it. Its State is orphan
// if it may go, and Modified is when it was last used as far as the kernel tells.
type Finding struct {
	control.Entry
	Removed bool `json:"removed"`
	Failed  bool `json:"failed,omitempty"` // it should have gone, or been looked at; Reason says why not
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
	usedMeanwhile = "was used during the sweep"
)

// Run sweeps the regular files below dir, and unless NoSysV the segments. After
// an error nothing has been removed.
func (s *Sweep) Run(dir string) ([]*Finding, error) {
	root, err := open(dir)
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	var segments []*Finding
	if !s.NoSysV {
		segments, err = s.segments()
	}
	if err != nil {
		return nil, fmt.Errorf("sweep the SysV segments: %w (--no-sysv leaves them alone)", err)
	}
	return append(s.files(root), segments...), nil
}

// open opens dir if it is on a tmpfs that no daemon serves.
func open(dir string) (int, error) {
	place, err := mounts.At(dir)
	switch {
	case err != nil:
	case place.Mount.FSType == control.FSType:
		err = errors.New("not on a plain tmpfs: shmgc is mounted there and collects by itself; see shmgc ls")
	case place.Mount.FSType != "tmpfs" && place.Mount.FSType != "":
		err = fmt.Errorf("not on a tmpfs but on %s; sweep is only for shared memory, such as /dev/shm", place.Mount.FSType)
	}
	fd := -1
	if err == nil {
		fd, err = unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	var st unix.Statfs_t
	if err == nil && (unix.Fstatfs(fd, &st) != nil || st.Type != unix.TMPFS_MAGIC) {
		unix.Close(fd)
		err = errors.New("not on a tmpfs; sweep is only for shared memory, such as /dev/shm")
	}
	if err == nil {
		if err = checkUnserved(place); err != nil {
			unix.Close(fd)
		}
	}
	if err != nil {
		return -1, fmt.Errorf("sweep %s: %w", text.Escape(dir), err)
	}
	return fd, nil
}
