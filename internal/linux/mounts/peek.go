package mounts

import (
	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// StatShm is statfs for the /dev/shm of a process, and much cheaper than a Copy. It fails with
// ErrElsewhere unless that is all of the tmpfs on device, and asks no filesystem on the way.
func StatShm(pid int, device uint64) (unix.Statfs_t, error) {
	return proc.Promptly(pid, func() (st unix.Statfs_t, err error) {
		root, err := unix.Open(proc.Path(pid, "root"), unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return st, err
		}
		defer unix.Close(root)
		how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | resolveCached}
		fd, err := unix.Openat2(root, "dev/shm", how)
		if err != nil {
			return st, err
		}
		defer unix.Close(fd)
		if !isInode(fd, device, RootOfTmpfs) {
			return st, ErrElsewhere
		}
		err = unix.Fstatfs(fd, &st)
		return st, err
	}, nil)
}
