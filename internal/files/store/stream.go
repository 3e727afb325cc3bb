package store

import (
	"errors"
	"io"
	"iter"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Entry is a name in a directory. Its Off is the offset of the next.
type Entry = fuse.DirEntry

// Stream is a directory being read. Its offsets are tmpfs's own, so it can be
// opened again at any of them. But before Linux 6.6 an offset is a position,
// which shifts as names are removed, so the descriptor is best kept open.
type Stream struct {
	FD     int
	offset uint64
}

// Read returns the entries from offset on, as many as the kernel fits in size bytes.
func (s *Stream) Read(offset uint64, size int) (entries []Entry, err error) {
	if offset != s.offset {
		if _, err := unix.Seek(s.FD, int64(offset), io.SeekStart); err != nil {
			return nil, err
		}
		s.offset = offset
	}
	buf := make([]byte, size)
	filled, err := unix.Getdents(s.FD, buf)
	if errors.Is(err, unix.ENOENT) {
		return nil, nil // the directory was removed
	}
	for rest := buf[:max(filled, 0)]; len(rest) > 0; {
		var e Entry
		rest = rest[e.Parse(rest):]
		entries = append(entries, e)
		s.offset = e.Off
	}
	return entries, err
}

// All yields the remaining entries, as far as they can be read.
func (s *Stream) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for {
			entries, _ := s.Read(s.offset, 4096)
			if len(entries) == 0 {
				return
			}
			for _, e := range entries {
				if !yield(e) {
					return
				}
			}
		}
	}
}
