package fusedev

import (
	"github.com/hanwen/go-fuse/v2/fuse"

	"shmgc/internal/base/checked"
	"shmgc/internal/linux/proc"
)

// Request is a request that is being handled. Only through it can a handler give
// up the lock, so a function that takes none keeps the lock throughout.
type Request struct {
	conn     *Conn
	slot     *slot
	reading  bool // its goroutine is the one that reads the device
	replayed bool
	in, out  [1][]byte // for go-fuse
}

// Request returns the request with this header. go-fuse's handlers are given
// only the header, so a handler that may step aside calls this before it does.
func (c *Conn) Request(h *fuse.InHeader) *Request {
	if c.entering.Header().Unique != h.Unique {
		panic("a handler asked for its request after it had stepped aside")
	}
	return c.entering
}

// Header returns the header of the request.
func (r *Request) Header() *fuse.InHeader { return header(r.slot.request()) }

// Thread returns the caller.
func (r *Request) Thread() proc.Thread { return ThreadOf(r.Header()) }

// ThreadOf returns the caller of the request with this header.
func ThreadOf(h *fuse.InHeader) proc.Thread { return proc.Thread{ID: int(h.Pid), UID: h.Uid} }

// Aside runs fn without the lock while other requests are served, so whatever
// the handler learnt before may be stale after. It refuses, and returns false,
// if too many of this user's requests wait already.
func (r *Request) Aside(fn func()) bool {
	c, uid := r.conn, r.Header().Uid
	if !c.aside.Take(uid) {
		return false
	}
	if r.reading {
		r.reading = false
		go c.readRequests()
	}
	c.lock.Unlock()
	fn()
	c.lock.Lock()
	c.aside.Give(uid, 1)
	return true
}

// AsideOrHere is Aside, but runs fn with the lock if that refuses. It is for
// work that takes a while and cannot be made to take for ever.
func (r *Request) AsideOrHere(fn func()) {
	if !r.Aside(fn) {
		fn()
	}
}

// crashAt has a test build die over each request that can change something,
// the first time that it is handled. With ACLs, only the supervisor uses the
// root, while it mounts and replaces no worker.
func (r *Request) crashAt(point string) {
	if !checked.Enabled || r.replayed || r.conn.ACLs() && r.Header().NodeId == fuse.FUSE_ROOT_ID {
		return
	}
	if opcode := r.Header().Opcode; opcode != opGetattr && opcode != opInterrupt {
		checked.CrashAt(point)
	}
}
