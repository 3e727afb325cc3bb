package mounts

import (
	"os"
	"runtime"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// Tmpfs is a mount of a tmpfs.
type Tmpfs struct {
	ID      int
	Device  uint64
	Dir     string
	IsRoot  bool // it shows all of the tmpfs
	Covered bool // another mount is on top of it
}

// TmpfsTable returns the mounts of any tmpfs that a process has, or this one if pid is 0.
func TmpfsTable(pid int) (table []Tmpfs, err error) {
	if pid == 0 {
		pid = os.Getpid()
	}
	file, err := os.Open(proc.Path(pid, "mountinfo"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	all, err := mountinfo.GetMountsFromReader(file, nil)
	byID, covered := map[int]*mountinfo.Info{}, map[int]bool{}
	for _, m := range all {
		byID[m.ID] = m
	}
	for _, m := range all {
		if parent := byID[m.Parent]; parent != nil && parent != m && parent.Mountpoint == m.Mountpoint {
			covered[parent.ID] = true
		}
	}
	for _, m := range all {
		if m.FSType == "tmpfs" {
			hidden := covered[m.ID] || covered[m.Parent] && byID[m.Parent].Mountpoint != m.Mountpoint
			table = append(table, Tmpfs{m.ID, unix.Mkdev(uint32(m.Major), uint32(m.Minor)), m.Mountpoint, m.Root == "/", hidden})
		}
	}
	return table, err
}

// FilesystemID returns the id that statfs gives a filesystem. That of a tmpfs is
// random, from Linux 5.13 on.
func FilesystemID(st *unix.Statfs_t) uint64 {
	return uint64(uint32(st.Fsid.Val[0]))<<32 | uint64(uint32(st.Fsid.Val[1]))
}

// Copy returns a copy, attached nowhere, of the mount that a process has at dir,
// or this one if pid is 0. It fails with ErrElsewhere unless that is on device.
//
// Whoever controls that process's mounts cannot make it wait or lead it astray:
// it follows no symlink, and uses only what the kernel has cached.
func Copy(pid int, dir string, device uint64) (int, error) {
	if pid == 0 {
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		return copyIf(fd, err, device)
	}
	root, err := proc.OpenLink(pid, "root", unix.O_PATH)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	namespace, err := proc.OpenLink(pid, "ns/mnt", unix.O_RDONLY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(namespace)
	tree := -1
	OnThrowawayThread(func() {
		const resolveCached = 0x20 // Linux 5.12
		if err = unix.Unshare(unix.CLONE_FS); err == nil {
			err = unix.Setns(namespace, unix.CLONE_NEWNS)
		}
		if err == nil {
			how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS | resolveCached}
			fd, openErr := unix.Openat2(root, dir, how)
			tree, err = copyIf(fd, openErr, device)
		}
	})
	return tree, err
}

// copyIf takes over the result of an open.
func copyIf(fd int, err error, device uint64) (int, error) {
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	st, err := statx(fd)
	const rootOfTmpfs = 1
	if err != nil || unix.Mkdev(st.Dev_major, st.Dev_minor) != device || st.Ino != rootOfTmpfs {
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
