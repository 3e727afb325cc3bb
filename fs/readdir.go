package fs

import (
	"errors"
	"io"
	"iter"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// stream is a directory being read. Its offsets are tmpfs's own, so it can be
// opened again at any of them. But before Linux 6.6 an offset is a position,
// which shifts as names are removed, so the descriptor is kept where it may be.
type stream struct {
	fd     int
	offset uint64
	payer  uint32
}

// OpenDir is sent for each open of a directory. Nothing is opened until it is read.
func (f *filesystem) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	_, err := f.node(in.NodeId)
	out.Fh = in.Unique
	return f.status(&in.InHeader, err)
}

// ReadDir is sent for getdents.
func (f *filesystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	s := f.streams[in.Fh]
	if s == nil {
		n, err := f.node(in.NodeId)
		if err != nil {
			return f.status(&in.InHeader, err)
		}
		fd, err := f.open(n, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return f.status(&in.InHeader, err)
		}
		if s = (&stream{fd: fd, payer: in.Uid}); f.Collector.FDs.Take(in.Uid) {
			f.streams[in.Fh] = s
		} else {
			defer unix.Close(fd)
		}
	}
	// An entry grows by at most a third on its way to the kernel, so all that
	// is read fits. The kernel drops what its caller has no room for.
	entries, err := s.read(in.Offset, make([]byte, min(in.Size, 4096)*3/4))
	for e := range entries {
		out.AddDirEntry(e)
	}
	return f.status(&in.InHeader, err)
}

// read returns the entries from offset on that fit in buf.
func (s *stream) read(offset uint64, buf []byte) (iter.Seq[fuse.DirEntry], error) {
	var size int
	var err error
	if offset != s.offset {
		_, err = unix.Seek(s.fd, int64(offset), io.SeekStart)
	}
	if err == nil {
		s.offset = offset
		if size, err = unix.Getdents(s.fd, buf); errors.Is(err, unix.ENOENT) {
			err = nil // the directory was removed
		}
	}
	return func(yield func(fuse.DirEntry) bool) {
		for rest := buf[:max(size, 0)]; len(rest) > 0; {
			var e fuse.DirEntry
			rest = rest[e.Parse(rest):]
			if s.offset = e.Off; !yield(e) {
				return
			}
		}
	}, err
}

// ReleaseDir is sent after the last close of an open directory.
func (f *filesystem) ReleaseDir(in *fuse.ReleaseIn) {
	if s := f.streams[in.Fh]; s != nil {
		delete(f.streams, in.Fh)
		unix.Close(s.fd)
		f.Collector.FDs.Give(s.payer, 1)
	}
}
