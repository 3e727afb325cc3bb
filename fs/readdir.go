package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/files/store"
)

// stream is an open directory that is being read.
type stream struct {
	store.Stream
	payer uint32 // whose share of descriptors it is from
}

// OpenDir is sent for each open of a directory. Nothing is opened until it is read.
func (f *filesystem) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	n, err := f.table.Node(in.NodeId)
	if err == nil {
		f.table.Entering(n)
	}
	out.Fh = in.Unique
	return f.status(&in.InHeader, err)
}

// ReadDir is sent for getdents.
func (f *filesystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	s := f.streams[in.Fh]
	if s == nil {
		n, err := f.table.Node(in.NodeId)
		if err != nil {
			return f.status(&in.InHeader, err)
		}
		fd, err := f.table.Open(n, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return f.status(&in.InHeader, err)
		}
		s = &stream{store.Stream{FD: fd}, in.Uid}
		if f.Descriptors.Take(in.Uid) {
			f.streams[in.Fh] = s
		} else {
			defer unix.Close(fd)
		}
	}
	// An entry grows by at most a third on its way to the kernel, so all that
	// is read fits. The kernel drops what its caller has no room for.
	dir := f.table.Known(in.NodeId)
	for offset, shown := in.Offset, 0; ; {
		entries, err := s.Read(offset, int(min(in.Size, 4096)*3/4))
		for _, e := range entries {
			offset = e.Off
			if n := f.table.At(files.Name{Dir: dir, Base: e.Name}); n == nil || n.Flags&gc.Condemned == 0 {
				out.AddDirEntry(e)
				shown++
			}
		}
		if shown > 0 || len(entries) == 0 { // an empty reply ends the listing
			return f.status(&in.InHeader, err)
		}
	}
}

// ReleaseDir is sent after the last close of an open directory.
func (f *filesystem) ReleaseDir(in *fuse.ReleaseIn) {
	if s := f.streams[in.Fh]; s != nil {
		delete(f.streams, in.Fh)
		unix.Close(s.FD)
		f.Descriptors.Give(s.payer, 1)
	}
}
