package fs

import (
	"errors"
	"math"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files"
)

// On the cached path, what is stored through a mapping stays in the kernel's
// cache until write-back, and the store has a hole in its place. Programs such
// as cp and tar skip holes. So whatever may be dirty is reported as data: a page
// can be only if the kernel has read it, and the file was opened for mapping.

// cache is what the kernel may have cached of an open file.
type cache struct {
	from, to int64 // the bytes that it has read all lie in between
	mappable bool  // the file was opened for reading and writing

	modified unix.Timespec // the store's time when it was opened
	changed  bool          // through the mount, since
}

// unknownCache is for a file that was opened under an earlier worker.
func unknownCache() *cache { return &cache{to: math.MaxInt64, mappable: true, changed: true} }

// openCached records an open of n, and returns the flags to answer it with.
func (f *filesystem) openCached(n *files.Node, openFlags uint32) (flags uint32) {
	c := f.caches[n]
	if c == nil {
		c = &cache{} // without FOPEN_KEEP_CACHE the kernel drops its pages
		f.caches[n] = c
	}
	var st unix.Stat_t
	_, _ = f.table.Stat(n.ID, &st) // or else it seems modified
	// Dropping the cache would unmap the file from all its other users.
	modifiedBehind := st.Mtim != c.modified && !c.changed && !c.mappable
	if n.Handles > 0 && !modifiedBehind {
		flags = fuse.FOPEN_KEEP_CACHE
	}
	c.modified, c.changed = st.Mtim, false
	if openFlags&unix.O_ACCMODE == unix.O_RDWR && !c.mappable {
		c.mappable = true
		f.forgetBlocks(n, c)
	}
	return flags
}

// noteRead records that the kernel reads these bytes of a node into its cache.
func (f *filesystem) noteRead(n *files.Node, from, to int64) {
	c := f.caches[n]
	if c == nil || from >= c.from && to <= c.to {
		return
	}
	if c.from < c.to {
		from, to = min(from, c.from), max(to, c.to)
	}
	c.from, c.to = from, to
	f.forgetBlocks(n, c)
}

// noteChange records that n is changed through the mount.
func (f *filesystem) noteChange(n *files.Node) {
	if c := f.caches[n]; c != nil {
		c.changed = true
	}
}

// forgetBlocks has the kernel ask for n's attributes again, if more may be dirty now.
func (f *filesystem) forgetBlocks(n *files.Node, c *cache) {
	if c.mappable && c.from < c.to {
		f.Conn.Invalidate(n.ID, false)
	}
}

// mayBeDirty returns the part of n that the store may lack. It is empty if from >= to.
func (f *filesystem) mayBeDirty(n *files.Node, size int64) (from, to int64) {
	if c := f.caches[n]; c != nil && c.mappable {
		return c.from, min(c.to, size)
	}
	return 0, 0
}

// blocks returns st_blocks for n, which is like st in the store.
func (f *filesystem) blocks(n *files.Node, st *unix.Stat_t) int64 {
	from, to := f.mayBeDirty(n, st.Size)
	if from >= to {
		return st.Blocks
	}
	inBlocks := func(bytes int64) int64 { return ((bytes-1)/4096 + 1) * 8 }
	return max(st.Blocks, min(st.Blocks+inBlocks(to-from), inBlocks(st.Size)))
}

// Lseek is sent for SEEK_DATA and SEEK_HOLE.
func (f *filesystem) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	i, err := f.file(&in.InHeader, unix.O_RDONLY)
	if err != nil {
		return f.status(&in.InHeader, err)
	}
	defer i.Close()
	var st unix.Stat_t
	_ = unix.Fstat(i.FD, &st) // cannot fail on an open file
	from, to := f.mayBeDirty(i.Node, st.Size)
	start := int64(in.Offset)
	found, err := unix.Seek(i.FD, start, int(in.Whence))
	switch {
	case from >= to || start < 0 || start >= to:
	case in.Whence == unix.SEEK_DATA && (errors.Is(err, unix.ENXIO) || found > max(start, from)):
		found, err = max(start, from), nil
	case in.Whence == unix.SEEK_HOLE && err == nil && found >= from && found < to:
		found = to
		if to < st.Size {
			found, err = unix.Seek(i.FD, to, unix.SEEK_HOLE)
		}
	}
	out.Offset = uint64(found)
	return f.status(&in.InHeader, err)
}
