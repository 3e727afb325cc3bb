package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
)

// Mount is a mount of the store that is in no mount table. It has no mounts
// below it, and mounting over the directory that it came from does not hide it.
type Mount struct {
	Tree, Root int // the mount itself, and its root directory
	Covered    bool
}

// Cover returns the tmpfs whose root is dir.
func Cover(dir string) (Mount, error) {
	tree, err := mounts.CloneAt(unix.AT_FDCWD, dir)
	if err != nil {
		return Mount{}, fmt.Errorf("take hold of the tmpfs: %w", err)
	}
	return mounted(tree, true)
}

// Private returns a new tmpfs with options such as "size=1g".
func Private(options []string) (Mount, error) {
	fs, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return Mount{}, fmt.Errorf("make a tmpfs: %w", err)
	}
	defer unix.Close(fs)
	for _, option := range append([]string{"source=shmgc"}, options...) {
		name, value, _ := strings.Cut(option, "=")
		if err := unix.FsconfigSetString(fs, name, value); err != nil {
			return Mount{}, fmt.Errorf("tmpfs refuses %s (%w); change or drop that option", option, err)
		}
	}
	if err := unix.FsconfigCreate(fs); err != nil {
		return Mount{}, fmt.Errorf("make a tmpfs with %s: %w", strings.Join(options, ","), err)
	}
	tree, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return Mount{}, fmt.Errorf("mount a tmpfs: %w", err)
	}
	return mounted(tree, false)
}

func mounted(tree int, covered bool) (Mount, error) {
	root, err := unix.Openat(tree, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		unix.Close(tree)
		return Mount{}, fmt.Errorf("open the tmpfs: %w", err)
	}
	return Mount{tree, root, covered}, nil
}

// Attach shows the store at dir as a plain tmpfs.
func (m Mount) Attach(dir string) error {
	return unix.MoveMount(m.Tree, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// Empty reports whether the store has no files.
func (m Mount) Empty() bool {
	dir, err := os.Open(proc.FDPath(m.Root))
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// Close lets go of the store. A private one is freed once nothing maps it.
func (m Mount) Close() {
	unix.Close(m.Root)
	unix.Close(m.Tree)
}
