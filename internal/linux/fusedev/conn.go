// Package fusedev moves requests between the FUSE device and a go-fuse raw
// filesystem, in a way that a successor can resume.
//
// One goroutine reads a request, handles it under the daemon's lock, replies
// and reads the next. A handler that has to wait calls Request.Aside, which
// passes the reading on to a new goroutine.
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

	"shmgc/internal/base/checked"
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
	fresh  handlers // of the requests that this worker reads
	done   chan error
	poller poller

	// Guarded by lock.
	entering *Request // whose handler was called last
	aside    *quota.Quota
	stats    Stats
	names    [2]string // see nameAfter
}

// handlers is a filesystem, and go-fuse's decoder for it.
type handlers struct {
	fs     fuse.RawFileSystem
	server *fuse.ProtocolServer
}

// Features are what a new connection asks the kernel for.
type Features struct{ Passthrough, ACLs bool }

// Open completes the connection's INIT, or recalls how an earlier worker did.
func Open(dev, slotFile int, features Features) (*Conn, error) {
	c := &Conn{dev: dev, slots: slots{fd: slotFile}, done: make(chan error, 1), aside: quota.New(MaxAside)}
	all, err := c.slots.existing()
	if err != nil {
		return nil, err
	}
	c.init, c.left = all[0], all[1:]
	c.poller.nudge, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	if len(c.init.request()) == 0 {
		if features.ACLs {
			c.init.mem[aclsOffset] = 1
		}
		if err := c.read(c.init.buffer()); err != nil {
			return nil, fmt.Errorf("read the kernel's INIT: %w", err)
		}
	}
	// The reply may be a repeat, which the kernel ignores.
	_, reply := c.negotiate(fuse.NewDefaultRawFileSystem(), features.Passthrough)
	if _, err := unix.Write(dev, reply); err != nil && !errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("answer the kernel's INIT: %w", err)
	}
	return c, nil
}

func (c *Conn) negotiate(fs fuse.RawFileSystem, passthrough bool) (h handlers, reply []byte) {
	opts := &fuse.MountOptions{
		MaxWrite: maxWrite,
		// RELEASE is a background request. Held back, it could arrive after the
		// restart of the process that sent it, and its file would seem in use.
		MaxBackground:      1<<16 - 1,
		DisableReadDirPlus: true,
		// Without this the kernel asks for security.capability on each write.
		// The umask is the daemon's to apply, since a default ACL overrides it.
		ExtraCapabilities: fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_DONT_MASK,
		EnableAcl:         c.ACLs(),
		// With this, each write would make the kernel write back and drop all of a file's pages.
		DisabledCapabilities: fuse.CAP_AUTO_INVAL_DATA,
		Logger:               log.New(io.Discard, "", 0),
		// State may be half changed after a panic; a successor starts clean.
		PanicHandler: func(v any) fuse.Status { panic(v) },
	}
	if !passthrough {
		opts.DisabledCapabilities |= fuse.CAP_PASSTHROUGH
	}
	h = handlers{fs, fuse.NewProtocolServer(fs, opts)}
	reply = make([]byte, 512)
	n, _ := h.server.HandleRequest([][]byte{c.init.request()}, [][]byte{reply})
	return h, reply[:n]
}

// ACLs reports whether the kernel enforces POSIX ACLs on this connection.
func (c *Conn) ACLs() bool { return c.init.mem[aclsOffset] != 0 }

// Resume has replayer answer the requests that earlier workers left. New ones
// are for fs, and wait for Serve. Handlers run with lock held.
func (c *Conn) Resume(fs, replayer fuse.RawFileSystem, lock sync.Locker) {
	c.lock = lock
	c.fresh, _ = c.negotiate(fs, true)
	replays, _ := c.negotiate(replayer, true)
	for _, s := range c.left {
		if c.unanswered(s) {
			c.replay(s, replays)
		} else {
			s.clear()
			c.slots.put(s)
		}
	}
	c.left = nil
}

// Serve answers new requests, after Resume. It returns nil once the filesystem is
// unmounted, or what else ended it.
func (c *Conn) Serve() error {
	go c.readRequests()
	return <-c.done
}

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
func (c *Conn) replay(s *slot, with handlers) {
	s.mem[deathsOffset]++
	if s.mem[deathsOffset] > maxDeaths {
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
		c.handle(&Request{conn: c, slot: s, replayed: true}, with)
		c.slots.put(s)
	}()
	<-locked
}

func (c *Conn) readRequests() {
	s, err := c.slots.get()
	for r := (&Request{conn: c, slot: s, reading: true}); err == nil && r.reading; {
		if err = c.read(s.buffer()); err == nil {
			c.lock.Lock()
			c.handle(r, c.fresh)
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

// handle answers a request. It is entered with the lock held.
func (c *Conn) handle(r *Request, with handlers) {
	c.entering = r
	r.crashIfPoison()
	start := now()
	size := c.dispatch(r, with)
	c.stats.count(r.Header().Opcode, now()-start)
	r.crashAt(checked.BeforeCommit)
	c.lock.Unlock() // commits, so the caller never sees what a successor would not know
	r.crashAt(checked.BeforeReply)
	if size > 0 {
		_ = c.write(r.slot.reply[:size]) // fails only if nobody waits for it any more
	}
	r.slot.clear()
}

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
