package fusedev

import (
	"encoding/binary"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	iocBackingOpen  = 0x4010e501
	iocBackingClose = 0x4004e502
)

// OpenBacking registers fd's inode for passthrough. The registration keeps the
// inode alive, outlives both fd and the worker, and its ids only count up.
func (c *Conn) OpenBacking(fd int) (int32, error) {
	m := fuse.BackingMap{Fd: int32(fd)}
	id, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(c.dev), iocBackingOpen, uintptr(unsafe.Pointer(&m)))
	if errno != 0 {
		return 0, errno
	}
	return int32(id), nil
}

// CloseBacking ends a registration, if it exists.
func (c *Conn) CloseBacking(id int32) {
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(c.dev), iocBackingClose, uintptr(unsafe.Pointer(&id)))
}

// ProbePassthrough makes a real registration, since INIT offers passthrough
// even where it is refused. It returns the id that was used up.
func (c *Conn) ProbePassthrough() (int32, error) {
	fd, err := unix.MemfdCreate("shmgc-probe", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	id, err := c.OpenBacking(fd)
	if err == nil {
		c.CloseBacking(id)
	}
	return id, err
}

// Invalidate makes the kernel ask again for a node's attributes, and with pages
// drop its cached data too, which waits for any I/O on them.
//
// There is no way here to invalidate a name. That takes the directory's lock,
// and a process killed while it waits for that lock behind an unanswered
// request can never exit.
func (c *Conn) Invalidate(node uint64, pages bool) {
	var message [outHeaderSize + 24]byte
	putHeader(message[:], len(message), -fuse.NOTIFY_INVAL_INODE, 0)
	binary.NativeEndian.PutUint64(message[outHeaderSize:], node)
	if !pages {
		binary.NativeEndian.PutUint64(message[outHeaderSize+8:], ^uint64(0))
	}
	_, _ = unix.Write(c.dev, message[:]) // ENOENT if the kernel has forgotten the node
}
