// Package mounts says what is mounted at a directory, without asking the
// filesystem there: it may be dead, or the caller's own.
package mounts

import (
	"errors"
	"fmt"
	"os"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// Place describes a directory.
type Place struct {
	Path   string          // absolute, without symlinks
	Device uint64          // of its filesystem
	Top    bool            // it is the top of Mount
	Mount  *mountinfo.Info // that it is on
	Below  []string        // the mount points inside Mount
}

// Device returns the device number of fd's filesystem.
func Device(fd int) (uint64, error) {
	st, err := statx(fd)
	return unix.Mkdev(st.Dev_major, st.Dev_minor), err
}

func statx(fd int) (st unix.Statx_t, err error) {
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &st)
	return st, err
}

// At describes dir.
func At(dir string) (p Place, err error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return p, err
	}
	defer unix.Close(fd)
	st, err := statx(fd)
	if err != nil {
		return p, err
	}
	p.Path, err = os.Readlink(proc.FDPath(fd))
	if err != nil {
		return p, err
	}
	p.Device, p.Top = unix.Mkdev(st.Dev_major, st.Dev_minor), st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	all, err := mountinfo.GetMounts(nil)
	if err != nil {
		return p, fmt.Errorf("read the mount table: %w", err)
	}
	// In a chroot or an initramfs the table may lack the mount.
	p.Mount = &mountinfo.Info{}
	for _, m := range all {
		if uint64(m.ID) == st.Mnt_id {
			p.Mount = m
		} else if uint64(m.Parent) == st.Mnt_id {
			p.Below = append(p.Below, m.Mountpoint)
		}
	}
	return p, nil
}

// Detach unmounts dir lazily, if the mount of device is still what shows there.
func Detach(dir string, device uint64) error { return unmount(dir, device, unix.MNT_DETACH) }

// Unmount is Detach, but fails with EBUSY if anything on the mount is open.
func Unmount(dir string, device uint64) error { return unmount(dir, device, 0) }

func unmount(dir string, device uint64, flags int) error {
	if err := checkShows(dir, device); err != nil {
		return err
	}
	return unix.Unmount(dir, flags|unix.UMOUNT_NOFOLLOW)
}

// Clone returns a copy, attached nowhere, of the mount of device that shows at dir.
func Clone(dir string, device uint64) (int, error) {
	if err := checkShows(dir, device); err != nil {
		return -1, err
	}
	return CloneAt(unix.AT_FDCWD, dir)
}

// CloneAt returns a copy, attached nowhere, of the mount at a name in dir, or at dir for an empty name.
func CloneAt(dir int, name string) (int, error) {
	tree, err := unix.OpenTree(dir, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err == nil {
		// As a peer of the original it could become the master of a service's copy,
		// and on Linux 6.12 no unmount gets past it. Before 5.12 this call fails.
		_ = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Propagation: unix.MS_PRIVATE})
	}
	return tree, err
}

func checkShows(dir string, device uint64) error {
	p, err := At(dir)
	if err == nil && (p.Device != device || !p.Top) {
		return ErrElsewhere
	}
	return err
}

// ErrElsewhere says that a mount was moved, covered or unmounted already.
var ErrElsewhere = errors.New("the mount is no longer the one at that directory")
