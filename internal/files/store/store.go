// Package store is the tmpfs that holds the files: how it is obtained, how its
// inodes are named and opened, and whose account its memory goes on.
//
// Nothing here takes a path. Every operation starts from an inode or from a
// directory and one name, and follows no symlink, so no rename or link that a
// user makes can lead the daemon out of the store.
//
// Descriptors are scarce, and UCX reopens unlinked files. So a node's id is tmpfs's generation
// and inode number, and it is opened by handle. Under passthrough no descriptor is held for a
// file.
package store

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// RootID is the id of the store's root, as FUSE demands.
const RootID = 1

// TopID is a second id for the root, which no inode has.
const TopID = 0xffffffff << 32

// Store is an open store. Only the methods that say so are safe for concurrent use.
type Store struct {
	Root   int
	Device uint64
	// ByID says that inodes can be opened by id. That takes CAP_DAC_READ_SEARCH
	// in the first user namespace; without it they must be found by name.
	ByID bool

	uid, gid uint32
	highIno  uint32 // the upper half of the highest inode number seen
	closer   closer
	charger  charger
}

// New returns the store whose root directory is open as root.
func New(root int) *Store {
	s := &Store{Root: root, uid: uint32(unix.Geteuid()), gid: uint32(unix.Getegid())}
	var st unix.Stat_t
	_ = unix.Fstat(root, &st) // cannot fail on an open directory
	s.Device = st.Dev
	s.ByID = CheckByID(root) == nil
	return s
}

// CheckByID returns nil if inodes can be opened by id in the tmpfs that root is on.
func CheckByID(root int) error {
	h, err := handleAt(root, "")
	if err != nil {
		return err
	}
	fd, err := h.open(root, unix.O_PATH)
	if err == nil {
		unix.Close(fd)
	}
	return err
}

// handle is struct file_handle with tmpfs's contents.
type handle struct {
	size, kind               uint32
	generation, low, highIno uint32
}

func handleAt(dir int, name string) (h handle, err error) {
	var path [unix.NAME_MAX + 1]byte
	if copy(path[:], name) == len(path) {
		return h, unix.ENAMETOOLONG
	}
	h.size = 12
	var mount int32
	_, _, errno := unix.Syscall6(unix.SYS_NAME_TO_HANDLE_AT, uintptr(dir), uintptr(unsafe.Pointer(&path)),
		uintptr(unsafe.Pointer(&h)), uintptr(unsafe.Pointer(&mount)), unix.AT_EMPTY_PATH, 0)
	if errno != 0 {
		return h, errno
	}
	return h, nil
}

func (h handle) open(root, flags int) (int, error) {
	fd, _, errno := unix.Syscall(unix.SYS_OPEN_BY_HANDLE_AT, uintptr(root), uintptr(unsafe.Pointer(&h)), uintptr(flags|unix.O_CLOEXEC))
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

// Stat fills st for name in dir, or for dir itself if name is empty.
func Stat(dir int, name string, st *unix.Stat_t) error {
	if name == "" {
		return unix.Fstat(dir, st)
	}
	return unix.Fstatat(dir, name, st, unix.AT_SYMLINK_NOFOLLOW)
}

// Identify is Stat, and returns the inode's id: its generation and the lower
// half of its number, which mean the same to every worker. tmpfs never gives a
// number whose lower half is zero, so such ids are free for other uses.
func (s *Store) Identify(dir int, name string, st *unix.Stat_t) (id uint64, err error) {
	for range 100 {
		if err := Stat(dir, name, st); err != nil {
			return 0, err
		}
		if !s.ByID && st.Dev != s.Device { // something is mounted there
			return 0, unix.ESTALE
		} else if !s.ByID {
			return st.Ino, nil
		}
		h, err := handleAt(dir, name)
		if err != nil {
			return 0, err
		}
		if h.low == uint32(st.Ino) { // else it was replaced between the two calls
			s.highIno = max(s.highIno, h.highIno)
			return uint64(h.generation)<<32 | uint64(h.low), nil
		}
	}
	return 0, unix.ESTALE
}

// IsID reports whether Identify could have returned id.
func IsID(id uint64) bool { return uint32(id) != 0 }

// Same reports whether st, just read by a name that led to id, is still that inode.
func Same(id uint64, st *unix.Stat_t) bool { return uint32(id) == uint32(st.Ino) }

// Open opens an inode by id, with or without a name. It needs ByID.
func (s *Store) Open(id uint64, flags int) (int, error) {
	h := handle{size: 12, kind: 1, generation: uint32(id >> 32), low: uint32(id)}
	// Under inode64 the number may have an upper half, which the id lacks.
	for h.highIno = s.highIno; ; h.highIno-- {
		if fd, err := h.open(s.Root, flags); h.highIno == 0 || !errors.Is(err, unix.ESTALE) {
			return fd, err
		}
	}
}

// Reopen opens the inode of fd again, with other flags.
func Reopen(fd, flags int) (int, error) {
	return unix.Open(proc.FDPath(fd), flags|unix.O_CLOEXEC, 0)
}

// As runs fn with a user's filesystem ids, so that what it creates is that
// user's from its first instant, with tmpfs's own setgid inheritance. The
// kernel has checked the user's rights already; the daemon keeps its
// capabilities because the supervisor set SECBIT_NO_SETUID_FIXUP.
func (s *Store) As(uid, gid uint32, fn func() error) error {
	if uid == s.uid && gid == s.gid {
		return fn()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer setFSID(unix.SYS_SETFSGID, s.gid)
	defer setFSID(unix.SYS_SETFSUID, s.uid)
	if !setFSID(unix.SYS_SETFSGID, gid) || !setFSID(unix.SYS_SETFSUID, uid) {
		return unix.EPERM
	}
	return fn()
}

// setFSID sets an id of this thread. The call reports no error, so ask again.
func setFSID(call uintptr, id uint32) bool {
	unix.RawSyscallNoError(call, uintptr(id), 0, 0)
	now, _ := unix.RawSyscallNoError(call, uintptr(^uint32(0)), 0, 0)
	return uint32(now) == id
}
