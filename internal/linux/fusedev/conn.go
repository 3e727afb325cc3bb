// Package fusedev moves requests between the FUSE device and a go-fuse raw
// filesystem, in a way that a successor can resume.
//
// One goroutine reads a request, handles it under the daemon's lock, replies
// and reads the next. A handler that has to wait calls Aside, which passes the
// reading on to a new goroutine.
//
// Requests are read straight into a memory file that the supervisor holds. A
// worker killed at any instant thus leaves each request either unread in the
// kernel or in that file, and its successor answers those. Unlike
// FUSE_NOTIFY_RESEND this works on every kernel and loses no FORGET.
package fusedev

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"sync"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/quota"
)

const (
	// MaxAside bounds the requests that wait off the lock at one time.
	MaxAside = 512
	// maxDeaths is how many workers may die over one request before it is failed.
	maxDeaths = 32

	outHeaderSize = int(unsafe.Sizeof(fuse.OutHeader{}))
)

// Conn is a worker's end of a FUSE connection.
type Conn struct {
	dev    int // non-blocking
	slots  slots
	init   *slot
	left   []*slot // by earlier workers
	lock   sync.Locker
	fs     fuse.RawFileSystem
	server *fuse.ProtocolServer
	done   chan error
	poller poller

	// Guarded by lock.
	current *turn
	aside   *quota.Quota
	stats   Stats
	names   [2]string // see nameAfter
}

// turn is a goroutine's work on one request after another.
type turn struct {
	slot     *slot
	reading  bool // it is the one that reads the device
	replayed bool
	in, out  [1][]byte
}

// Open completes the connection's INIT, or recalls how an earlier worker did.
func Open(dev, slotFile int, passthrough bool) (*Conn, error) {
	c := &Conn{dev: dev, slots: slots{fd: slotFile}, done: make(chan error, 1), aside: quota.New(MaxAside)}
	all, err := c.slots.existing()
	if err != nil {
		return nil, err
	}
	c.init, c.left = all[0], all[1:]
	if len(c.init.request()) == 0 {
		if err := c.read(c.init.buffer()); err != nil {
			return nil, fmt.Errorf("read the kernel's INIT: %w", err)
		}
	}
	// The reply may be a repeat, which the kernel ignores.
	reply := c.negotiate(fuse.NewDefaultRawFileSystem(), passthrough)
	if _, err := unix.Write(dev, reply); err != nil && !errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("answer the kernel's INIT: %w", err)
	}
	return c, nil
}

func (c *Conn) negotiate(fs fuse.RawFileSystem, passthrough bool) (reply []byte) {
	opts := &fuse.MountOptions{
		MaxWrite: maxWrite,
		// RELEASE is a background request. Held back, it could arrive after the
		// restart of the process that sent it, and its file would seem in use.
		MaxBackground:      1<<16 - 1,
		DisableReadDirPlus: true,
		// Without this the kernel asks for security.capability on each write.
		ExtraCapabilities: fuse.CAP_HANDLE_KILLPRIV_V2,
		Logger:            log.New(io.Discard, "", 0),
		// State may be half changed after a panic; a successor starts clean.
		PanicHandler: func(v any) fuse.Status { panic(v) },
	}
	if !passthrough {
		opts.DisabledCapabilities = fuse.CAP_PASSTHROUGH
	}
	c.fs, c.server = fs, fuse.NewProtocolServer(fs, opts)
	reply = make([]byte, 512)
	n, _ := c.server.HandleRequest([][]byte{c.init.request()}, [][]byte{reply})
	return reply[:n]
}

// Serve answers what earlier workers left and then starts to read. Handlers
// run with lock held.
func (c *Conn) Serve(fs fuse.RawFileSystem, lock sync.Locker) {
	c.lock = lock
	c.negotiate(fs, true)
	for _, s := range c.left {
		if c.unanswered(s) {
			c.replay(s)
		} else {
			s.clear()
			c.slots.put(s)
		}
	}
	c.left = nil
	go c.readRequests()
}

// Done yields nil once the filesystem is unmounted, or what else ended it.
func (c *Conn) Done() <-chan error { return c.done }

// unanswered reports whether the kernel still waits for the request in s. One
// that was answered must not run again: its caller has moved on, and a second
// truncate would destroy what it wrote since.
func (c *Conn) unanswered(s *slot) bool {
	if len(s.request()) < int(unsafe.Sizeof(fuse.InHeader{})) {
		return false
	}
	h := header(s.request())
	// An empty reply to a request's interrupt has no effect, but fails if the
	// request is unknown.
	const interruptBit = 1
	return h.Opcode == opForget || h.Opcode == opBatchForget ||
		h.Opcode != opInterrupt && c.fail(h.Unique|interruptBit, 0) == nil
}

// replay handles a request until it is answered or steps aside.
func (c *Conn) replay(s *slot) {
	if s.mem[0]++; s.mem[0] > maxDeaths {
		_ = c.fail(header(s.request()).Unique, unix.EIO) // a FORGET takes no reply
		s.clear()
		c.slots.put(s)
		return
	}
	s.warm()
	locked := make(chan struct{})
	go func() {
		c.lock.Lock()
		close(locked)
		c.handle(&turn{slot: s, replayed: true})
		c.slots.put(s)
	}()
	<-locked
}

func (c *Conn) readRequests() {
	s, err := c.slots.get()
	for t := (&turn{slot: s, reading: true}); err == nil && t.reading; {
		if err = c.read(s.buffer()); err == nil {
			c.lock.Lock()
			c.handle(t)
		}
	}
	if err == nil {
		c.slots.put(s)
	} else if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ECONNABORTED) {
		c.done <- nil
	} else {
		c.done <- fmt.Errorf("read /dev/fuse: %w", err)
	}
}

// handle answers the request in t's slot. It is entered with the lock held.
func (c *Conn) handle(t *turn) {
	c.current = t
	request, start := t.slot.request(), now()
	n := c.dispatch(t, request)
	c.stats.count(header(request).Opcode, now()-start)
	c.current = nil
	c.lock.Unlock() // commits, so the caller never sees what a successor would not know
	if n > 0 {
		_ = c.write(t.slot.reply[:n]) // fails only if nobody waits for it any more
	}
	t.slot.clear()
}

// Aside runs fn without the lock while other requests are served, so whatever
// the handler learnt before may be stale after. It refuses, and returns false,
// if too many of this user's requests wait already.
func (c *Conn) Aside(fn func()) bool {
	t := c.current
	uid := header(t.slot.request()).Uid
	if !c.aside.Take(uid) {
		return false
	}
	if t.reading {
		t.reading = false
		go c.readRequests()
	}
	c.lock.Unlock()
	fn()
	c.lock.Lock()
	c.current = t
	c.aside.Give(uid, 1)
	return true
}

// Replayed reports whether an earlier worker may have carried out the current
// request, wholly or in part.
func (c *Conn) Replayed() bool { return c.current != nil && c.current.replayed }

func header(request []byte) *fuse.InHeader { return view[fuse.InHeader](request) }

func putHeader(reply []byte, size int, status int32, unique uint64) {
	binary.NativeEndian.PutUint32(reply, uint32(size))
	binary.NativeEndian.PutUint32(reply[4:], uint32(status))
	binary.NativeEndian.PutUint64(reply[8:], unique)
}

func (c *Conn) fail(unique uint64, errno unix.Errno) error {
	var reply [outHeaderSize]byte
	putHeader(reply[:], len(reply), -int32(errno), unique)
	return c.write(reply[:])
}

func (c *Conn) write(reply []byte) error {
	_, _, errno := unix.RawSyscall(unix.SYS_WRITE, uintptr(c.dev), uintptr(unsafe.Pointer(&reply[0])), uintptr(len(reply)))
	return orNil(errno)
}
