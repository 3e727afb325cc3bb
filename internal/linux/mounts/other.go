package mounts

import (
	"errors"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// Namespace says how to get into a mount namespace, and holds nothing of it.
// Paths in it start at its own root, whatever root its processes have.
//
// Its methods wait for a moment at most, and then return proc.ErrStuck.
type Namespace struct {
	Inode uint64
	PID   int // a process in it
	// A bind mount that keeps it alive, and a process that has that in its own namespace.
	Bind    Bind
	BindPID int
}

// Table returns the mounts of the namespace.
func (n Namespace) Table() (Table, error) {
	return proc.Promptly(n.key(), func() (Table, error) {
		fd, err := n.inside(func(at entrance) (int, error) {
			return unix.Openat(at.thread, "mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		})
		if err != nil {
			return Table{}, err
		}
		return readTable(os.NewFile(uintptr(fd), "mountinfo"))
	}, nil)
}

// Copy returns a copy, attached nowhere, of the mount at dir. It fails with
// ErrElsewhere unless that is all of the tmpfs on device.
func (n Namespace) Copy(dir string, device uint64) (int, error) {
	return proc.Promptly(n.key(), func() (int, error) {
		return n.inside(func(at entrance) (int, error) {
			fd, err := at.find(dir)
			return copyIf(fd, err, device)
		})
	}, func(late int) { unix.Close(late) })
}

// Copy is Namespace.Copy for a directory of this process.
func Copy(dir string, device uint64) (int, error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	return copyIf(fd, err, device)
}

// key stands for the namespace where proc.Promptly wants a pid, and is none.
func (n Namespace) key() int { return -int(n.Inode) }

func (n Namespace) open() (int, error) {
	fd, err := proc.OpenNamespace(n.PID, "mnt")
	if err == nil && proc.InodeOf(fd) != n.Inode {
		unix.Close(fd)
		err = ErrElsewhere
	}
	if err != nil && n.BindPID != 0 {
		return n.openBind()
	}
	return fd, err
}

func (n Namespace) openBind() (int, error) {
	outer, err := proc.OpenNamespace(n.BindPID, "mnt")
	if err != nil {
		return -1, err
	}
	fd, err := enter(outer, func(at entrance) (int, error) { return at.find(n.Bind.Dir) })
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	if !isInode(fd, n.Bind.Device, n.Inode) {
		return -1, ErrElsewhere
	}
	return unix.Open(proc.FDPath(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// entrance is what a thread has that has entered a namespace.
type entrance struct {
	thread  int  // its directory in this process's /proc
	trusted bool // the namespace belongs to this process's user namespace, so no plain user has made it
}

func (n Namespace) inside(open func(entrance) (int, error)) (int, error) {
	namespace, err := n.open()
	if err != nil {
		return -1, err
	}
	return enter(namespace, open)
}

// enter runs open in a namespace, and closes that.
func enter(namespace int, open func(entrance) (int, error)) (fd int, err error) {
	defer unix.Close(namespace)
	at := entrance{trusted: proc.Governs(os.Getpid(), namespace)}
	OnThrowawayThread(func() {
		at.thread, err = unix.Open("/proc/thread-self", unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return
		}
		defer unix.Close(at.thread)
		if err = unix.Unshare(unix.CLONE_FS); err == nil {
			err = unix.Setns(namespace, unix.CLONE_NEWNS)
		}
		if err == nil {
			fd, err = open(at)
		}
	})
	return fd, err
}

const resolveCached = 0x20 // Linux 5.12

var errUncached = errors.New("the way there leads through FUSE or a network filesystem, in another user namespace")

// find follows no symlink. Where a plain user may have mounted the filesystems on the way, it
// asks none of them, since a thread that waits for FUSE cannot even be killed.
func (at entrance) find(path string) (int, error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if !at.trusted {
		how.Resolve |= resolveCached
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, how)
	if errors.Is(err, unix.EAGAIN) {
		err = errUncached
	}
	return fd, err
}

func isInode(fd int, device, inode uint64) bool {
	st, err := statx(fd)
	return err == nil && unix.Mkdev(st.Dev_major, st.Dev_minor) == device && st.Ino == inode
}

// copyIf takes over the result of an open.
func copyIf(fd int, err error, device uint64) (int, error) {
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	if !isInode(fd, device, RootOfTmpfs) {
		return -1, ErrElsewhere
	}
	tree, err := CloneAt(fd, "")
	if err == nil {
		// A pod's first process has its /dev/shm read-only. A mount that is locked so stays so.
		_ = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
	}
	return tree, err
}

// OnThrowawayThread runs fn on a thread that ends with it, so that fn may change
// its namespaces. The first thread never ends, and stands for the process in
// /proc, so that one will not do.
func OnThrowawayThread(fn func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			fn()
			return
		}
		OnThrowawayThread(fn)
		runtime.UnlockOSThread()
	}()
	<-done
}
