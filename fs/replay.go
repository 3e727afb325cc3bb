package fs

import (
	"bytes"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
)

// replayer answers the requests that a dead worker left unanswered.
//
// A worker changes the store, commits the journal, and then replies. So it may
// have died with nothing done, with the store changed and the journal not, or
// with both changed. The kernel has held the directory's lock all along, so what
// the replayer finds under the request's name is that worker's doing.
//
// Each method here looks whether the store was changed. If so, it completes the
// record and replies; if not, it calls the ordinary handler. A request that has
// no method here gives the same result when it is handled twice.
type replayer struct{ *filesystem }

// find looks a name up in the store, without telling the table.
func (p replayer) find(dirID uint64, base string, st *unix.Stat_t) (files.Name, error) {
	dir, err := p.table.Borrow(dirID)
	if err != nil {
		return files.Name{}, err
	}
	defer dir.Close()
	return dir.Name(base), store.Stat(dir.FD, base, st)
}

// made returns the node of what the request has made already, or nil. in is nil
// unless the request also opens it.
func (p replayer) made(r *fusedev.Request, base string, fileType uint32, in *fuse.CreateIn, st *unix.Stat_t) *files.Node {
	h := r.Header()
	if _, err := p.find(h.NodeId, base, st); err != nil {
		return nil
	}
	m := p.prepareToMake(r, fileType)
	dir, err := p.table.Borrow(h.NodeId)
	if err != nil {
		return nil
	}
	defer dir.Close()
	id, err := p.identifyMade(dir, base, fileType, h.Uid, st)
	if err != nil {
		return nil
	}
	if in != nil {
		m.act = files.OpenedWith(in.Flags)
	}
	return p.recordMade(id, st, dir.Name(base), m)
}

// remake answers a request that makes an inode, if that is made already.
func (p replayer) remake(h *fuse.InHeader, base string, fileType uint32, out *fuse.EntryOut) (answered bool) {
	var st unix.Stat_t
	n := p.made(p.Conn.Request(h), base, fileType, nil, &st)
	if n != nil {
		p.entry(n, &st, out)
	}
	return n != nil
}

// reopen answers a request that has made n and is to open it.
func (p replayer) reopen(n *files.Node, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	var st unix.Stat_t
	_, err := p.table.Stat(n.ID, &st)
	if err == nil {
		err = p.addHandle(n, -1, &in.InHeader, in.Flags, &out.OpenOut)
	}
	if err == nil {
		p.entry(n, &st, &out.EntryOut)
	}
	return p.status(&in.InHeader, err)
}

func (p replayer) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	n := p.handles[in.Unique]
	if n == nil {
		n = p.made(p.Conn.Request(&in.InHeader), name, unix.S_IFREG, in, new(unix.Stat_t))
	}
	if n == nil {
		return p.filesystem.Create(cancel, in, name, out)
	}
	return p.reopen(n, in, out)
}

// Tmpfile has left nothing behind unless it was committed.
func (p replayer) Tmpfile(cancel <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	if n := p.handles[in.Unique]; n != nil {
		return p.reopen(n, in, out)
	}
	return p.filesystem.Tmpfile(cancel, in, out)
}

func (p replayer) Mknod(cancel <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	if p.remake(&in.InHeader, name, in.Mode&unix.S_IFMT, out) {
		return fuse.OK
	}
	return p.filesystem.Mknod(cancel, in, name, out)
}

func (p replayer) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	if p.remake(&in.InHeader, name, unix.S_IFDIR, out) {
		return fuse.OK
	}
	return p.filesystem.Mkdir(cancel, in, name, out)
}

func (p replayer) Symlink(cancel <-chan struct{}, h *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	if p.remake(h, name, unix.S_IFLNK, out) {
		return fuse.OK
	}
	return p.filesystem.Symlink(cancel, h, target, name, out)
}

func (p replayer) Link(cancel <-chan struct{}, in *fuse.LinkIn, base string, out *fuse.EntryOut) fuse.Status {
	var st unix.Stat_t
	name, err := p.find(in.NodeId, base, &st)
	if err != nil || !store.Same(in.Oldnodeid, &st) {
		return p.filesystem.Link(cancel, in, base, out)
	}
	n, err := p.table.Node(in.Oldnodeid)
	if err == nil {
		p.linked(&in.InHeader, n, name, &st, out)
	}
	return p.status(&in.InHeader, err)
}

// removed reports whether a name is gone from the store, and if so records that.
func (p replayer) removed(h *fuse.InHeader, base string) bool {
	name, err := p.find(h.NodeId, base, new(unix.Stat_t))
	if !errors.Is(err, unix.ENOENT) {
		return false
	}
	p.noteMissing(name)
	return true
}

func (p replayer) Unlink(cancel <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	if p.removed(h, name) {
		return fuse.OK
	}
	return p.filesystem.Unlink(cancel, h, name)
}

func (p replayer) Rmdir(cancel <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	if p.removed(h, name) {
		return fuse.OK
	}
	return p.filesystem.Rmdir(cancel, h, name)
}

func (p replayer) Rename(cancel <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	var atTarget unix.Stat_t
	from, sourceErr := p.find(in.NodeId, oldName, new(unix.Stat_t))
	to, targetErr := p.find(in.Newdir, newName, &atTarget)
	moved := p.table.At(from)
	committed := p.exchanged == in.Unique || moved == nil && errors.Is(sourceErr, unix.ENOENT)
	if committed {
		return fuse.OK
	}
	if moved == nil || targetErr != nil || !store.Same(moved.ID, &atTarget) {
		return p.filesystem.Rename(cancel, in, oldName, newName)
	}
	replaced := p.table.At(to)
	if replaced != nil {
		p.replacing(in, moved, replaced)
	}
	if replaced != nil && in.Flags&unix.RENAME_EXCHANGE == 0 && len(replaced.Names) == 1 {
		p.table.LostLastName(replaced)
	}
	p.renamed(in, from, to)
	return fuse.OK
}

// Release does not let the anchor linger, since its registration may be closed already.
func (p replayer) Release(cancel <-chan struct{}, in *fuse.ReleaseIn) {
	n := p.handles[in.Fh]
	p.filesystem.Release(cancel, in)
	if n != nil && n.Handles == 0 {
		p.unanchor(n)
	}
}

// SetXAttr with XATTR_CREATE has succeeded if the attribute has the value.
func (p replayer) SetXAttr(cancel <-chan struct{}, in *fuse.SetXAttrIn, attr string, value []byte) fuse.Status {
	status := p.filesystem.SetXAttr(cancel, in, attr, value)
	if control.UnpinsWhatIsGone(attr, string(value), unix.Errno(status)) {
		return fuse.OK
	}
	if status != fuse.Status(unix.EEXIST) {
		return status
	}
	found := make([]byte, len(value)+1)
	if size, got := p.GetXAttr(cancel, &in.InHeader, attr, found); got.Ok() && bytes.Equal(found[:size], value) {
		return fuse.OK
	}
	return status
}

func (p replayer) RemoveXAttr(cancel <-chan struct{}, h *fuse.InHeader, attr string) fuse.Status {
	if status := p.filesystem.RemoveXAttr(cancel, h, attr); status != fuse.ENODATA {
		return status
	}
	return fuse.OK
}
