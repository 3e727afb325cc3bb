package fusedev

import (
	"encoding/binary"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

// Waking a thread on an idle processor costs more than handling a request, and
// one call of a program is often several requests. So the reader polls for a
// moment before it sleeps.
//
// A poll is wasted if nothing comes, or if it lasts far too long because another
// thread needed the processor. Each wasted microsecond is paid for with penalty
// microseconds without polling, so waste stays under 1/penalty of one core, and
// a busy machine is left alone.
const (
	penalty    = 16
	maxCredit  = 200 * time.Millisecond // so that a rare waste is free
	maxPenalty = time.Second
)

type poller struct {
	limit   atomic.Int64
	emptied atomic.Uint64 // how often the reader has found no request
	nudge   int           // an eventfd that has a sleeping reader look again
	paidUp  time.Duration // when polling may resume; the reader's own
}

// SetSpin sets how long the reader polls for the next request before it sleeps.
func (c *Conn) SetSpin(d time.Duration) { c.poller.limit.Store(int64(d)) }

// read waits for a request.
func (c *Conn) read(buf []byte) error {
	err := c.tryRead(buf)
	if err != unix.EAGAIN {
		return orNil(err)
	}
	p := &c.poller
	p.emptied.Add(1)
	if start, limit := now(), time.Duration(p.limit.Load()); limit > 0 && start >= p.paidUp {
		end := start
		for ; err == unix.EAGAIN && end-start < limit; end = now() {
			err = c.tryRead(buf)
		}
		if end-start >= limit {
			p.paidUp = min(max(p.paidUp, end-maxCredit)+penalty*(end-start), end+maxPenalty)
		}
	}
	if err == unix.EAGAIN {
		c.doze()
		err = c.tryRead(buf)
	}
	for ; err == unix.EAGAIN; err = c.tryRead(buf) {
		p.emptied.Add(1)
		awaited := []unix.PollFd{{Fd: int32(c.dev), Events: unix.POLLIN}, {Fd: int32(p.nudge), Events: unix.POLLIN}}
		_, _ = unix.Poll(awaited, -1) // the read tells
		if awaited[1].Revents != 0 {
			_, _ = unix.Read(p.nudge, make([]byte, 8))
		}
	}
	return orNil(err)
}

// doze waits a little for a request without telling Go's runtime. Each wait that
// the runtime notices has its monitor thread wake every 20 µs for a while, at
// the clients' expense. When it needs this thread, its signal ends the wait.
func (c *Conn) doze() {
	fd, timeout := unix.PollFd{Fd: int32(c.dev), Events: unix.POLLIN}, unix.NsecToTimespec(int64(5*time.Millisecond))
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fd)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
}

func (c *Conn) tryRead(buf []byte) unix.Errno {
	for {
		_, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(c.dev), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)))
		if errno != unix.EINTR && errno != unix.ENOENT {
			return errno
		}
	}
}

func orNil(errno unix.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}

// Drain steps aside until the requests that are queued, and those that their
// replies cause, have been handled. Under constant load it gives up after a while.
func (r *Request) Drain() {
	c := r.conn
	before, deadline := c.poller.emptied.Load(), now()+250*time.Millisecond
	r.Aside(func() {
		_, _ = unix.Write(c.poller.nudge, binary.NativeEndian.AppendUint64(nil, 1)) // or else the deadline comes
		pause := unix.NsecToTimespec(int64(20 * time.Microsecond))                  // time.Sleep would round up to a millisecond
		for c.poller.emptied.Load() == before && now() < deadline {
			_ = unix.Nanosleep(&pause, nil)
		}
	})
}
