package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files"
)

// file returns a descriptor of an open file for I/O. It is not valid after
// stepping aside.
func (f *filesystem) file(h *fuse.InHeader, flags int) (files.Inode, error) {
	if n := f.table.Known(h.NodeId); n != nil && n.FD >= 0 {
		return files.Inode{Node: n, FD: int(n.FD)}, nil
	}
	return f.table.OpenRegular(h.NodeId, flags)
}

// Read is sent on the cached path only, to fill the page cache.
func (f *filesystem) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	i, err := f.file(&in.InHeader, unix.O_RDONLY)
	if err != nil {
		return nil, f.status(&in.InHeader, err)
	}
	defer i.Close()
	size, err := unix.Pread(i.FD, buf, int64(in.Offset))
	f.noteRead(i.Node, int64(in.Offset), int64(in.Offset)+int64(len(buf)))
	return fuse.ReadResultData(buf[:max(size, 0)]), f.status(&in.InHeader, err)
}

// Write is sent on the cached path only: at once for write, and at write-back
// for a mapping. The kernel has worked out the offset for O_APPEND.
func (f *filesystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	size, err := f.write(in, data)
	if size < len(data) && (err == nil || errors.Is(err, unix.ENOSPC)) {
		f.makeRoom(f.Conn.Request(&in.InHeader), int64(len(data)), 0)
		size, err = f.write(in, data)
	}
	// The kernel would take a short write-back for a whole one.
	if err == nil && size < len(data) && in.WriteFlags&fuse.WRITE_CACHE != 0 {
		err = unix.ENOSPC
	}
	return uint32(max(size, 0)), f.status(&in.InHeader, err)
}

func (f *filesystem) write(in *fuse.WriteIn, data []byte) (int, error) {
	i, err := f.file(&in.InHeader, unix.O_WRONLY)
	if err != nil {
		return 0, err
	}
	defer i.Close()
	f.noteChange(i.Node)
	if in.WriteFlags&fuse.WRITE_KILL_SUIDGID != 0 {
		if err := dropSetID(i.FD, in.Gid); err != nil {
			return 0, err
		}
	}
	return unix.Pwrite(i.FD, data, int64(in.Offset))
}

// Ioctl is sent for any ioctl that the kernel does not know, such as isatty's.
func (f *filesystem) Ioctl(<-chan struct{}, *fuse.IoctlIn, []byte, *fuse.IoctlOut, []byte) fuse.Status {
	return fuse.Status(unix.ENOTTY)
}
