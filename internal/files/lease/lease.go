// Package lease confirms that a file is unused, and removes it while that holds.
// It is the only code that removes a file which no client asked to remove.
//
// The confirmation is a write lease. The kernel grants one only to the sole open
// file of an inode, and a mapping counts as an open file; O_PATH descriptors do
// not. While the lease lasts, anybody who opens the inode has to wait.
//
// Open handles would prove nothing: under passthrough RELEASE comes at close, while a mapping
// lives on. And /proc/PID/maps misses semaphores, and processes whose first thread has exited.
// A busy file is probed again when fanotify reports a close, or else with a back-off.
package lease

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/gc"
)

// Errors of Unlink.
var (
	ErrWanted   = errors.New("it was opened meanwhile")
	ErrReplaced = errors.New("it was replaced meanwhile")
)

// File is a regular file that is open for the sake of asking about it.
type File struct {
	fd   int
	Stat unix.Stat_t // at the time of New
}

// New takes over a descriptor that was opened with O_RDONLY.
func New(fd int) *File {
	f := &File{fd: fd}
	_ = unix.Fstat(fd, &f.Stat) // cannot fail on an open file of a tmpfs
	return f
}

// Take asks for the lease. Only root and the file's owner get an answer.
func (f *File) Take() gc.Use {
	_, err := unix.FcntlInt(uintptr(f.fd), unix.F_SETLEASE, unix.F_WRLCK)
	switch {
	case err == nil:
		return gc.Unused
	case errors.Is(err, unix.EAGAIN):
		return gc.InUse
	}
	return gc.Unconfirmed
}

// Intact reports whether Take succeeded, and nobody has tried to open the file since.
func (f *File) Intact() bool {
	kind, err := unix.FcntlInt(uintptr(f.fd), unix.F_GETLEASE, 0)
	return err == nil && kind == unix.F_WRLCK
}

// Renew takes the lease anew after an open has broken it. That fails unless the
// open has given up, as one with O_NONBLOCK does.
func (f *File) Renew() bool {
	if f.Take() != gc.Unused {
		return false
	}
	_, _ = unix.FcntlInt(uintptr(f.fd), unix.F_SETLEASE, unix.F_UNLCK) // nothing else ends the break
	return f.Take() == gc.Unused
}

// IsAt returns nil if name in the directory dir leads to the file. Being open,
// the file cannot pass its inode number to another.
func (f *File) IsAt(dir int, name string) error {
	var st unix.Stat_t
	if err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if st.Ino != f.Stat.Ino || st.Dev != f.Stat.Dev {
		return ErrReplaced
	}
	return nil
}

// Unlink removes one of the file's names, if the lease is intact.
func (f *File) Unlink(dir int, name string) error {
	if err := f.IsAt(dir, name); err != nil {
		return err
	}
	if !f.Intact() {
		return ErrWanted
	}
	return unix.Unlinkat(dir, name, 0)
}

// Close ends the lease. If the file has no name left, it also frees its memory.
func (f *File) Close() {
	// Closing is not enough while a child of the daemon shares the descriptor.
	_, _ = unix.FcntlInt(uintptr(f.fd), unix.F_SETLEASE, unix.F_UNLCK)
	unix.Close(f.fd)
}
