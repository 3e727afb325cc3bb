package supervisor

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/mounts"
)

// The kernel makes the root inode of a FUSE filesystem before it learns that
// there are ACLs, and never caches that inode's. Every path that a plain user
// takes through it would cost a round trip. So with ACLs the root has just one
// directory, link.Top, and that is what gets mounted.

// mountOfTop returns a mount of link.Top that is attached nowhere. This is the
// one time that the supervisor touches its filesystem.
func mountOfTop(whole int) (int, error) {
	type result struct {
		fd  int
		err error
	}
	done := make(chan result, 1)
	go mounts.OnThrowawayThread(func() {
		fd, err := cloneTop(whole)
		done <- result{fd, err}
	})
	select {
	case r := <-done:
		if r.err != nil {
			return -1, fmt.Errorf("prepare the mount: %w", r.err)
		}
		return r.fd, nil
	case <-time.After(startTimeout):
		return -1, errors.New("the worker does not answer")
	}
}

// cloneTop leaves this thread in a mount namespace of its own. Before Linux 6.15
// only an attached mount can be cloned, and /proc is sure to be there to attach on.
func cloneTop(whole int) (int, error) {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return -1, err
	}
	if err := unix.Mount("", "/proc", "", unix.MS_PRIVATE, ""); err != nil {
		return -1, err
	}
	if err := unix.MoveMount(whole, "", unix.AT_FDCWD, "/proc", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return -1, err
	}
	return unix.OpenTree(whole, link.Top, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
}
