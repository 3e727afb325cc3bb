package fs

import (
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// The kernel may use a cached name whose node has gone since. The answer is
// ESTALE, on which it looks the path up again, but only once. No program may see
// a second one. So what such a retry finds is wanted for a while: the collector
// leaves it alone, and an unlink does not free it. A reclaim may still take it from
// any call but an open, and that call then gets ENOENT, as if it had come later.

const (
	wantedTime = time.Second
	// maxLookups allows for two paths, each of which the kernel may look up twice.
	maxLookups  = 4
	maxRetrying = 4096
)

// retry is a thread that was told ESTALE.
type retry struct {
	lookups int // that have found a file since
	// lost is a node that the kernel may ask for again in vain: the one for which
	// the thread was told, or one that it found and a reclaim took.
	lost uint64
}

// want is a retry's interest in a node.
type want struct {
	thread uint32
	toOpen bool
}

type retries struct {
	byThread map[uint32]*retry
	// INVARIANT: wants has exactly the nodes that are Wanted.
	wants map[*files.Node][]*want
}

// stale returns the answer to a request for a node that is not as the kernel thinks.
func (f *filesystem) stale(h *fuse.InHeader, id uint64) fuse.Status {
	n, earlier := f.table.Known(id), f.retries.byThread[h.Pid]
	if gone := n == nil || n.Unlinked; gone && earlier != nil && earlier.lost == id {
		// This may be a later call, through a name that is still cached.
		if call, err := f.peek(int(h.Pid)); err != nil || call.Op != proc.OpOpen || call.Flags&unix.O_CREAT == 0 {
			return fuse.ENOENT
		}
	}
	if len(f.retries.byThread) >= maxRetrying {
		clear(f.retries.byThread)
	}
	f.retries.byThread[h.Pid] = &retry{lost: id}
	return fuse.Status(unix.ESTALE)
}

// isRetrying reports whether a lookup may be part of the kernel's retry.
func (f *filesystem) isRetrying(h *fuse.InHeader) bool {
	rt := f.retries.byThread[h.Pid]
	return rt != nil && rt.lookups < maxLookups
}

// willOpen reports whether the caller's lookup will be followed by an OPEN.
func (f *filesystem) willOpen(r *fusedev.Request) bool {
	_, ok := f.call(r, func(c proc.Call) bool { return c.Opens() })
	return ok
}

// want records that a retry has found n.
func (f *filesystem) want(n *files.Node, h *fuse.InHeader, toOpen bool) {
	if rt := f.retries.byThread[h.Pid]; rt != nil {
		rt.lookups++
	}
	added := &want{h.Pid, toOpen}
	n.Wanted = true
	n.Disturb()
	f.retries.wants[n] = append(f.retries.wants[n], added)
	time.AfterFunc(wantedTime, func() {
		f.State.Do(func() { f.unwant(n, func(w *want) bool { return w == added }) })
	})
}

// unwant ends those wants of n for which ends holds.
func (f *filesystem) unwant(n *files.Node, ends func(*want) bool) {
	if !n.Wanted {
		return
	}
	f.retries.wants[n] = slices.DeleteFunc(f.retries.wants[n], ends)
	if len(f.retries.wants[n]) == 0 {
		delete(f.retries.wants, n)
		n.Wanted = false
		f.Collector.Changed(&n.Object)
	}
}

// arrived ends the retry of a thread that has opened n.
func (f *filesystem) arrived(n *files.Node, thread uint32) {
	delete(f.retries.byThread, thread)
	f.unwant(n, func(w *want) bool { return w.thread == thread })
}

// yieldTo has the retries give n up for a caller's reclaim, unless one is about to open it.
func (f *filesystem) yieldTo(caller proc.Thread, n *files.Node) {
	wants := f.retries.wants[n]
	if slices.ContainsFunc(wants, func(w *want) bool { return w.toOpen && int(w.thread) != caller.ID }) {
		return
	}
	for _, w := range wants {
		if rt := f.retries.byThread[w.thread]; rt != nil {
			rt.lost = n.ID
		}
	}
	f.unwant(n, func(*want) bool { return true })
}

// statGone answers an fstat of a node that has gone, which the kernel does not
// retry. Only a descriptor that was opened with O_PATH can outlast its node.
func (f *filesystem) statGone(r *fusedev.Request, out *fuse.AttrOut) (answered bool) {
	if _, ok := f.call(r, func(c proc.Call) bool { return c.Op == proc.OpStatDescriptor }); !ok {
		return false
	}
	h := r.Header()
	out.Attr = fuse.Attr{Ino: uint64(uint32(h.NodeId)), Mode: unix.S_IFREG, Owner: h.Owner}
	return true
}
