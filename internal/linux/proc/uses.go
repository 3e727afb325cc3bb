package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The functions here ask about any process, and wait for it only for a moment.
// Where it cannot be asked, they return nothing.

// FileID names a file by its device and the lower half of its inode number.
type FileID struct {
	Device   uint64
	LowInode uint32
}

// MappedFiles returns the files that a process has mapped shared and for writing.
func MappedFiles(pid int) map[FileID]bool {
	maps, _ := AtOnce(pid, func() ([]byte, error) { return os.ReadFile(Path(pid, "maps")) }, nil)
	return sharedMappings(string(maps))
}

// RedirectedFiles returns a process's standard input, output and error. If its
// parent is a shell, it adds the other descriptors that a redirect may have opened.
func RedirectedFiles(pid int) map[FileID]bool {
	files, _ := AtOnce(pid, func() (map[FileID]bool, error) {
		files := map[FileID]bool{}
		const standard, namedByShells = 3, 10
		for fd := range namedByShells {
			if fd == standard && !hasShellAsParent(pid) {
				break
			}
			var st unix.Statx_t
			err := unix.Statx(unix.AT_FDCWD, Path(pid, fmt.Sprint("fd/", fd)), unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st)
			if err == nil && (fd < standard || !closesOnExec(pid, fd)) {
				files[FileID{unix.Mkdev(st.Dev_major, st.Dev_minor), uint32(st.Ino)}] = true
			}
		}
		return files, nil
	}, nil)
	return files
}

// hasShellAsParent goes by the name of the program, which for sh, bash, zsh and the like ends alike.
func hasShellAsParent(pid int) bool {
	stat, _ := ReadStat(pid) // or else it has ended
	exe, _, _ := Link(stat.Parent, "exe")
	exe = strings.TrimSuffix(exe, " (deleted)")
	return strings.HasSuffix(exe, "sh") || strings.HasSuffix(exe, "/busybox")
}

func closesOnExec(pid, fd int) bool {
	info, _ := os.ReadFile(Path(pid, fmt.Sprint("fdinfo/", fd)))
	var position, flags int64
	_, _ = fmt.Sscanf(string(info), "pos: %d\nflags: %o", &position, &flags) // or else it counts as inherited
	return flags&unix.O_CLOEXEC != 0
}

// sharedMappings reads lines like "7f00-7f01 rw-s 00000000 00:1a 5 /dev/shm/name".
func sharedMappings(maps string) map[FileID]bool {
	found := map[FileID]bool{}
	for line := range strings.Lines(maps) {
		_, rest, _ := strings.Cut(line, " ")
		var offset, inode uint64
		var major, minor uint32
		if after, ok := strings.CutPrefix(rest, "rw-s "); ok {
			if _, err := fmt.Sscanf(after, "%x %x:%x %d", &offset, &major, &minor, &inode); err == nil {
				found[FileID{unix.Mkdev(major, minor), uint32(inode)}] = true
			}
		}
	}
	return found
}

// Environment returns the variables that a process was started with, or ErrStuck.
func Environment(pid int) ([]string, error) {
	text, err := Promptly(pid, func() ([]byte, error) { return os.ReadFile(Path(pid, "environ")) }, nil)
	return strings.Split(string(text), "\x00"), err
}

// Namespace returns a process's namespace of a kind, such as "mnt:[4026531841]".
func Namespace(pid int, kind string) string {
	link, _ := AtOnce(pid, func() (string, error) {
		link, _, err := Link(pid, "ns/"+kind)
		return link, err
	}, nil)
	return link
}

// NamespaceInode returns the number in Namespace.
func NamespaceInode(pid int, kind string) uint64 {
	inode, _ := strconv.ParseUint(strings.Trim(strings.TrimPrefix(Namespace(pid, kind), kind), ":[]"), 10, 64)
	return inode
}

// OpenLink opens what one of a process's links leads to.
func OpenLink(pid int, name string, flags int) (int, error) {
	return AtOnce(pid, func() (int, error) { return unix.Open(Path(pid, name), flags|unix.O_CLOEXEC, 0) }, func(late int) { unix.Close(late) })
}

// LastPID returns some text that changes whenever a process or a thread is made.
func LastPID() string {
	load, _ := os.ReadFile("/proc/loadavg")
	return string(load[strings.LastIndexByte(string(load), ' ')+1:])
}
