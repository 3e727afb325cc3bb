package store

import "golang.org/x/sys/unix"

// This file is for a store that is only watched. Its Root is open now and then.

// Unreached returns a store whose Root is -1 until Reach.
func Unreached(device uint64, byID bool) *Store {
	return &Store{Root: -1, Device: device, ByID: byID, uid: uint32(unix.Geteuid()), gid: uint32(unix.Getegid())}
}

// Adopt takes over a mount of a tmpfs that is attached nowhere.
func Adopt(tree int) (Mount, error) { return mounted(tree, true) }

// Reach gives the store its root directory.
func (s *Store) Reach(root int) { s.Root = root }

// AsOwner runs fn as the owner of the root directory. A tmpfs that belongs to a
// user namespace lets nobody add a name whose id is not mapped there, not even root.
func (s *Store) AsOwner(fn func() error) error {
	var st unix.Stat_t
	_ = unix.Fstat(s.Root, &st) // cannot fail on an open directory
	ran := false
	err := s.As(st.Uid, st.Gid, func() error {
		ran = true
		return fn()
	})
	if !ran { // the daemon may not change its ids
		return fn()
	}
	return err
}

// NewestInode returns an inode number that is higher than that of every file so far.
func (s *Store) NewestInode() (uint64, error) {
	var st unix.Stat_t
	err := s.AsOwner(func() error {
		fd, err := unix.Openat(s.Root, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		_, err = s.Identify(fd, "", &st)
		return err
	})
	return st.Ino, err
}

// IDOf returns the id of the inode with this generation and number.
func (s *Store) IDOf(generation uint32, number uint64) uint64 {
	if number == RootID || !s.ByID {
		return number
	}
	return uint64(generation)<<32 | uint64(uint32(number))
}

// Heard takes in an inode number from the kernel, which opening by id depends on.
func (s *Store) Heard(number uint64) { s.highIno = max(s.highIno, uint32(number>>32)) }

// StatID fills st for the inode with this id. It needs ByID.
func (s *Store) StatID(id uint64, st *unix.Stat_t) error {
	fd, err := s.Open(id, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fstat(fd, st)
}

// NearlyFull reports whether less than a tenth of the space is free, or few inodes.
func (s Space) NearlyFull() bool { return s.Free < s.Size/10 || s.Inodes < 64 }
