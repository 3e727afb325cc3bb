package fs

import (
	"errors"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files"
)

// Lookup is sent for a name that is not cached, and always for O_CREAT|O_EXCL
// and for the target of a link. The kernel answers ENOENT to an unlink and
// EEXIST to a create from this reply alone, so both forgiving and reclaiming
// have to happen here.
func (f *filesystem) Lookup(_ <-chan struct{}, h *fuse.InHeader, base string, out *fuse.EntryOut) fuse.Status {
	r := f.Conn.Request(h)
	var st unix.Stat_t
	name, n, err := f.table.Resolve(h.NodeId, base, &st)
	if err == nil && n.Collectable() && f.reclaimName(r, n, name, &st) {
		name, n, err = f.table.Resolve(h.NodeId, base, &st)
	}
	if errors.Is(err, unix.ENOENT) && f.showGhost(r, name, out) {
		return fuse.OK
	}
	if len(f.retrying) > 0 && (err != nil || !n.IsDir()) {
		f.noteRetry(n, h.Pid)
	}
	if err == nil {
		f.entry(n, &st, out)
	}
	return f.status(h, err)
}

// entry tells the kernel of n.
func (f *filesystem) entry(n *files.Node, st *unix.Stat_t, out *fuse.EntryOut) {
	n.Lookups++
	out.NodeId = n.ID
	out.SetEntryTimeout(cacheTime)
	out.SetAttrTimeout(cacheTime)
	f.fillAttr(n, st, &out.Attr)
}

// Forget is sent when the kernel drops an inode: at once when an unlinked one
// is no longer open or mapped, and otherwise only under memory pressure.
func (f *filesystem) Forget(id, lookups uint64) {
	n := f.table.Known(id)
	if n == nil || n == f.table.Root {
		return
	}
	n.Lookups = int32(max(int64(n.Lookups)-int64(lookups), 0))
	if n.Lookups == 0 && n.Handles == 0 && n.Dispensable() {
		f.table.Drop(n)
	}
}

// noteRetry is called with what a lookup found. The kernel retries only once
// after ESTALE, so what a retry finds must stay until the caller has got to it.
func (f *filesystem) noteRetry(n *files.Node, tid uint32) {
	if _, ok := f.retrying[tid]; !ok {
		return
	}
	delete(f.retrying, tid)
	if n != nil && n.Collectable() && !n.Wanted {
		n.Wanted = true
		time.AfterFunc(time.Second, func() { f.State.Do(func() { n.Wanted = false }) })
	}
}
