package fusedev

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

type poller struct {
	limit atomic.Int64
}

// SetSpin sets how long the reader polls for the next request before it sleeps.
func (c *Conn) SetSpin(d time.Duration) { c.poller.limit.Store(int64(d)) }

func (c *Conn) read(buf []byte) (int, error) {
	deadline := now() + time.Duration(c.poller.limit.Load())
	for {
		n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(c.dev), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)))
		switch errno {
		case 0:
			return int(n), nil
		case unix.EAGAIN:
			if now() >= deadline {
				_, _ = unix.Poll([]unix.PollFd{{Fd: int32(c.dev), Events: unix.POLLIN}}, -1)
			}
		case unix.EINTR, unix.ENOENT:
		default:
			return 0, errno
		}
	}
}
