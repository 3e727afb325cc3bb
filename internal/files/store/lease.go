package store

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/gc"
)

// Lease asks whether fd is the only open file or mapping of its inode; O_PATH
// descriptors do not count. The answer Unused holds for as long as Leased does:
// until fd is closed, anybody who opens the inode has to wait.
func Lease(fd int) gc.Use {
	switch _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK); {
	case err == nil:
		return gc.Unused
	case errors.Is(err, unix.EAGAIN):
		return gc.InUse
	}
	return gc.Unconfirmed
}

// Leased reports whether nobody has tried to open the inode since Lease.
func Leased(fd int) bool {
	kind, err := unix.FcntlInt(uintptr(fd), unix.F_GETLEASE, 0)
	return err == nil && kind == unix.F_WRLCK
}
