package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
)

// Lookup is sent for a name that is not cached, and always for O_CREAT|O_EXCL
// and for the target of a link. The kernel answers ENOENT to an unlink and
// EEXIST to a create from this reply alone, so both forgiving and reclaiming
// have to happen here.
func (f *filesystem) Lookup(_ <-chan struct{}, h *fuse.InHeader, base string, out *fuse.EntryOut) fuse.Status {
	r := f.Conn.Request(h)
	if h.NodeId == store.RootID && f.Conn.ACLs() {
		return f.status(h, f.showTop(out))
	}
	if dir, ok := f.ghosts.dirs[h.NodeId]; ok {
		if f.showGhost(r, dir, base, out) {
			return fuse.OK
		}
		return fuse.ENOENT
	}
	retrying := f.isRetrying(h)
	toOpen := retrying && f.willOpen(r)
	var st unix.Stat_t
	name, n, err := f.table.Resolve(h.NodeId, base, &st)
	if err == nil && n.Collectable() && f.reclaimName(r, n, name, &st) {
		name, n, err = f.table.Resolve(h.NodeId, base, &st)
	}
	if errors.Is(err, unix.ENOENT) && f.showGhostOf(r, name, out) {
		return fuse.OK
	}
	if err != nil {
		return f.status(h, err)
	}
	if retrying && n.IsRegular() {
		f.want(n, h, toOpen)
	}
	f.noteOutsider(r, n)
	f.entry(n, &st, out)
	return fuse.OK
}

// showGhostOf is showGhost for a name in a directory that exists.
func (f *filesystem) showGhostOf(r *fusedev.Request, name files.Name, out *fuse.EntryOut) bool {
	gone, remembered := f.History.Recall(name.Key())
	if !remembered {
		return false
	}
	dir := ghostDir{id: name.Dir.ID}
	if gone.IsDir() && len(name.Dir.Names) > 0 {
		dir.path, _ = f.table.Path(name.Dir.Names[0])
	}
	return f.showGhost(r, dir, name.Base, out)
}

// entry tells the kernel of n.
func (f *filesystem) entry(n *files.Node, st *unix.Stat_t, out *fuse.EntryOut) {
	n.Lookups++
	out.NodeId = n.ID
	out.SetEntryTimeout(cacheTimeOf(n))
	out.SetAttrTimeout(attrTimeOf(n))
	f.fillAttr(n, st, &out.Attr)
}

// Forget is sent when the kernel drops an inode: at once when an unlinked one
// is no longer open or mapped, and otherwise only under memory pressure.
func (f *filesystem) Forget(id, lookups uint64) {
	delete(f.ghosts.dirs, id)
	n := f.table.Known(id)
	if n == nil || n == f.table.Root {
		return
	}
	n.Lookups = int32(max(int64(n.Lookups)-int64(lookups), 0))
	if n.Lookups == 0 && n.Handles == 0 && n.Dispensable() {
		f.table.Drop(n)
	}
}
