package watch

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/files/store"
	"shmgc/internal/linux/mounts"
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
	users    int  // that need it while the lock is released
	missed   bool // an event could not be followed up
}

const shm = "/dev/shm"

// open returns a copy of the mount of the tmpfs at dir, as a process sees it, or
// this one if pid is 0. It fails unless that tmpfs has this device.
func open(pid int, dir string, device uint64) (m store.Mount, filesystem uint64, err error) {
	tree, err := mounts.Copy(pid, dir, device)
	if err != nil {
		return m, 0, err
	}
	m, err = store.Adopt(tree)
	if err != nil {
		return m, 0, err
	}
	var st unix.Statfs_t
	_ = unix.Fstatfs(m.Root, &st) // cannot fail on an open tmpfs
	return m, mounts.FilesystemID(&st), nil
}

// use makes sure that the site is reached.
func (s *site) use() error {
	s.reach.lastUsed = state.Now()
	if s.store.Root >= 0 {
		return nil
	}
	for pid, dir := range s.engine.waysTo(s) {
		m, filesystem, err := open(pid, dir, s.device)
		if err == nil && filesystem == s.filesystem {
			s.reached(m)
			return nil
		}
		if err == nil {
			m.Close()
		} else if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENOMEM) {
			return err
		}
	}
	s.engine.doubt(s)
	return errUnreachable
}

func (s *site) reached(m store.Mount) {
	s.reach.mount, s.reach.lastUsed = m, state.Now()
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
