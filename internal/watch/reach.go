package watch

import (
	"errors"
	"fmt"
	"iter"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/files/store"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// A descriptor of a tmpfs keeps its memory alive, and one of its mount makes an
// unmount fail. So a site is reached only while there is work on it, and then
// through a copy of the mount, which has none of the mounts below it either.

const (
	// lingerTime is how long a site stays reached after it was last used.
	lingerTime = 200 * time.Millisecond
	// Meanwhile it is looked at this often, to see whether it is filling up.
	lookEvery = 25 * time.Millisecond
)

type reach struct {
	mount    store.Mount
	lastUsed time.Duration
	users    int   // that need it while the lock is released
	missed   bool  // an event could not be followed up
	failure  error // why it could not be reached, though it is mounted
	// measured is its last census, until it is used again: see scrape.go.
	measured *measurement
}

const shm = "/dev/shm"

var errReplaced = fmt.Errorf("%w: another has its device", errUnreachable)

// adopt takes over the result of a copy, and returns the id of its filesystem too.
func adopt(tree int, copyErr error) (m store.Mount, filesystem uint64, err error) {
	if copyErr != nil {
		return m, 0, copyErr
	}
	m, err = store.Adopt(tree)
	if err != nil {
		return m, 0, err
	}
	var st unix.Statfs_t
	_ = unix.Fstatfs(m.Root, &st) // cannot fail on an open tmpfs
	return m, mounts.FilesystemID(&st), nil
}

// open returns a copy of any mount of the tmpfs that has this device now.
func (e *Engine) open(device uint64) (m store.Mount, filesystem uint64, err error) {
	cause := mounts.ErrElsewhere
	for tree, err := range e.copies(device) {
		m, filesystem, err = adopt(tree, err)
		if err == nil || errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENOMEM) {
			return m, filesystem, err
		}
		if !proc.Vanished(err) && !errors.Is(err, mounts.ErrElsewhere) {
			cause = err
		}
	}
	return m, 0, fmt.Errorf("%w: %w", errUnreachable, cause)
}

// openDir returns a copy of the mount at Config.Dir. A job's watcher may not make one, and takes the mount itself.
func (e *Engine) openDir(device uint64) (int, error) {
	if e.config.ForJob {
		return unix.Open(e.config.Dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	return mounts.Copy(e.config.Dir, device)
}

// copies tries each way to the tmpfs on device in turn.
func (e *Engine) copies(device uint64) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		if e.config.Dir != "" {
			yield(e.openDir(device))
			return
		}
		for n, m := range e.discovery.mountsOf(device) {
			if m.IsRoot && !m.Covered && !yield(n.Copy(m.Dir, device)) {
				return
			}
		}
		// Since the last round it may have passed to another process, or another namespace.
		pids, _ := proc.PIDs()
		for _, pid := range pids {
			m, dir := e.discovery.processes[pid], shm
			if m != nil && (m.view == nil || m.view.mount.Device != device) {
				continue
			} else if m != nil {
				dir = m.view.dir
			}
			place, err := proc.PlaceOf(pid)
			if err == nil && !yield(mounts.Namespace{Inode: place.Namespace, PID: pid}.Copy(dir, device)) {
				return
			}
		}
	}
}

// use makes sure that the site is reached.
func (s *site) use() error {
	err := s.find()
	if errors.Is(err, errUnreachable) {
		s.engine.doubt(s)
	}
	return err
}

// find is use for a caller who draws the conclusions.
func (s *site) find() error {
	s.reach.lastUsed, s.reach.measured = state.Now(), nil
	if s.store.Root >= 0 {
		return nil
	}
	m, filesystem, err := s.engine.open(s.device)
	if err != nil {
		return err
	}
	if filesystem != s.filesystem {
		m.Close()
		return errReplaced
	}
	s.reached(m)
	return nil
}

func (s *site) reached(m store.Mount) {
	s.reach.mount, s.reach.lastUsed, s.reach.failure = m, state.Now(), nil
	s.store.Reach(m.Root)
	s.table.Root.FD = int32(m.Root)
	time.AfterFunc(lookEvery, s.look)
}

// look is called without the lock, for as long as the site is reached.
func (s *site) look() {
	s.engine.config.State.Lock()
	defer s.engine.config.State.Unlock()
	if s.store.Root < 0 {
		return
	}
	lastUsed := s.reach.lastUsed
	if !s.isEnded() {
		s.relieve()
	}
	if s.reach.users == 0 && (state.Now()-lastUsed > lingerTime || s.isEnded()) {
		s.letGo()
	} else {
		time.AfterFunc(lookEvery, s.look)
	}
}

func (s *site) letGo() {
	if s.store.Root < 0 || s.reach.users > 0 {
		return
	}
	s.store.Root, s.table.Root.FD = -1, -1
	go s.reach.mount.Close() // which may free all of it
}
