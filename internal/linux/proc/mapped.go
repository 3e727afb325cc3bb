package proc

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// The functions here ask what a process does with its files, and wait for it only
// for a moment. Where it cannot be asked, they return nothing.

// FileID names a file by its device and the lower half of its inode number.
type FileID struct {
	Device   uint64
	LowInode uint32
}

// MappedFiles returns the files that a process has mapped shared and for writing,
// and how many mappings it has in all.
func MappedFiles(pid int) (files []FileID, mappings int) {
	maps, _ := AtOnce(pid, func() ([]byte, error) { return os.ReadFile(Path(pid, "maps")) }, nil)
	return sharedMappings(string(maps))
}

// sharedMappings reads lines like "7f00-7f01 rw-s 00000000 00:1a 5 /dev/shm/name".
func sharedMappings(maps string) (files []FileID, mappings int) {
	for line := range strings.Lines(maps) {
		mappings++
		_, rest, _ := strings.Cut(line, " ")
		access, rest, _ := strings.Cut(rest, " ")
		if len(access) != len("rw-s") || access[1] != 'w' || access[3] != 's' {
			continue
		}
		var offset, inode uint64
		var major, minor uint32
		if _, err := fmt.Sscanf(rest, "%x %x:%x %d", &offset, &major, &minor, &inode); err == nil {
			files = append(files, FileID{unix.Mkdev(major, minor), uint32(inode)})
		}
	}
	return files, mappings
}

// SizedFiles returns the files with a size but no page that a process has open as
// shm_open opens them, and how many descriptors it has in all.
func SizedFiles(pid int) (files []FileID, descriptors int) {
	type found struct {
		files       []FileID
		descriptors int
	}
	all, _ := AtOnce(pid, func() (all found, _ error) {
		entries, err := os.ReadDir(Path(pid, "fd"))
		for _, fd := range entries {
			var st unix.Statx_t
			const wanted = unix.STATX_INO | unix.STATX_SIZE | unix.STATX_BLOCKS
			err := unix.Statx(unix.AT_FDCWD, Path(pid, "fd/"+fd.Name()), unix.AT_STATX_DONT_SYNC, wanted, &st)
			if err == nil && st.Size > 0 && st.Blocks == 0 && isOpenLikeASegment(pid, fd.Name(), st.Ino) {
				all.files = append(all.files, FileID{unix.Mkdev(st.Dev_major, st.Dev_minor), uint32(st.Ino)})
			}
		}
		all.descriptors = len(entries)
		return all, err
	}, nil)
	return all.files, all.descriptors
}

func isOpenLikeASegment(pid int, fd string, inode uint64) bool {
	info, _ := os.ReadFile(Path(pid, "fdinfo/"+fd))
	var position, flags, mount int64
	var inodeNow uint64 // the descriptor may be another file's by now
	_, err := fmt.Sscanf(string(info), "pos: %d\nflags: %o\nmnt_id: %d\nino: %d", &position, &flags, &mount, &inodeNow)
	return err == nil && inodeNow == inode && flags&(unix.O_ACCMODE|unix.O_NOFOLLOW) == unix.O_RDWR|unix.O_NOFOLLOW
}
