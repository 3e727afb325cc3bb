package proc

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Place is where a process looks names up.
type Place struct {
	Namespace uint64 // the inode of its mount namespace
	IPC       uint64 // and of its IPC namespace
	Root      string // its root, as a path in that
}

// PlaceOf returns the place of a process, or ErrStuck after a moment.
func PlaceOf(pid int) (Place, error) {
	return Promptly(pid, func() (p Place, err error) {
		link, tid, err := Link(pid, "ns/mnt")
		if err == nil {
			_, err = fmt.Sscanf(link, "mnt:[%d]", &p.Namespace)
		}
		if err == nil {
			link, _ = os.Readlink(Path(tid, "ns/ipc"))
			_, _ = fmt.Sscanf(link, "ipc:[%d]", &p.IPC) // or else it has ended
			p.Root, _ = os.Readlink(Path(tid, "root"))  // or else its path is too long to matter
		}
		return p, err
	}, nil)
}

// Namespace returns a process's namespace of a kind, such as "mnt:[4026531841]",
// or "" if it has ended. It may wait; see ReadStat.
func Namespace(pid int, kind string) string {
	link, _, _ := Link(pid, "ns/"+kind)
	return link
}

// NamespaceInode returns the number in Namespace.
func NamespaceInode(pid int, kind string) uint64 {
	inode, _ := strconv.ParseUint(strings.Trim(strings.TrimPrefix(Namespace(pid, kind), kind), ":[]"), 10, 64)
	return inode
}

// OpenNamespace opens a process's namespace of a kind, such as "mnt". It may wait; see ReadStat.
func OpenNamespace(pid int, kind string) (int, error) {
	_, tid, err := Link(pid, "ns/"+kind)
	if err != nil {
		return -1, err
	}
	return unix.Open(Path(tid, "ns/"+kind), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// InodeOf returns the number of an open namespace.
func InodeOf(namespace int) uint64 {
	var st unix.Stat_t
	_ = unix.Fstat(namespace, &st) // cannot fail on an open namespace
	return st.Ino
}

// Governs reports whether an open namespace belongs to the user namespace of a process.
func Governs(pid, namespace int) bool {
	owner, err := unix.IoctlRetInt(namespace, unix.NS_GET_USERNS)
	if err != nil {
		return false
	}
	defer unix.Close(owner)
	var st unix.Stat_t
	if err := unix.Stat(Path(pid, "ns/user"), &st); errors.Is(err, unix.ENOENT) && pid == os.Getpid() {
		return true // a kernel without user namespaces
	}
	return st.Ino == InodeOf(owner)
}

// IsExiting reports whether a thread has given up its namespaces, or is gone.
func IsExiting(tid int) bool {
	_, err := os.Readlink(Path(tid, "ns/ipc"))
	_, hidden := os.Stat(Path(tid, "stat"))
	return errors.Is(err, unix.ENOENT) && hidden == nil || errors.Is(unix.Kill(tid, 0), unix.ESRCH)
}
