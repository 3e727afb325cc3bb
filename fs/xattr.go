package fs

import (
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/files"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// forwarded reports whether an attribute is the store's business. The kernel
// checks the caller's rights for these, and for no other.
func (f *filesystem) forwarded(attr string) bool {
	if attr == aclAccess || attr == aclDefault {
		return f.Conn.ACLs()
	}
	space, _, _ := strings.Cut(attr, ".")
	return (space == "user" || space == "trusted" || space == "security") && !strings.HasPrefix(attr, control.AttrList)
}

// onPath calls fn with a name for the node, since the xattr calls take no O_PATH descriptor.
func (f *filesystem) onPath(id uint64, fn func(n *files.Node, path string) error) error {
	i, err := f.table.Borrow(id)
	if err != nil {
		return err
	}
	defer i.Close()
	return fn(i.Node, proc.FDPath(i.FD))
}

// GetXAttr is sent for getxattr, which also carries the control protocol. The
// kernel itself asks for security.capability before a truncate or a first write.
func (f *filesystem) GetXAttr(_ <-chan struct{}, h *fuse.InHeader, attr string, dest []byte) (uint32, fuse.Status) {
	if !f.forwarded(attr) {
		value, err := f.getControl(f.Conn.Request(h), attr)
		if err == nil && copy(dest, value) < len(value) {
			err = unix.ERANGE
		}
		return uint32(len(value)), f.status(h, err)
	}
	_, isGhost := f.ghosts.dirs[h.NodeId]
	if n := f.table.Known(h.NodeId); isGhost || n != nil && n.NoXattrs && attr == "security.capability" {
		return 0, fuse.ENODATA
	}
	var size int
	err := f.onPath(h.NodeId, func(_ *files.Node, path string) (err error) {
		size, err = unix.Getxattr(path, attr, dest)
		return err
	})
	return uint32(max(size, 0)), f.status(h, err)
}

func (f *filesystem) getControl(r *fusedev.Request, attr string) ([]byte, error) {
	if strings.HasPrefix(attr, control.AttrSwept) {
		return f.sweeps.Page(attr)
	}
	cursor, ok := control.Cursor(attr, control.AttrList)
	if !ok {
		return f.Control(r, attr, nil)
	}
	f.Holders.Refresh(r)
	return f.table.List(r.Header().NodeId, cursor, report.Viewer(r.Thread().UID))
}

// SetXAttr is sent for setxattr, which also carries the control protocol.
func (f *filesystem) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, attr string, value []byte) fuse.Status {
	h := &in.InHeader
	if !f.forwarded(attr) {
		return f.status(h, f.setControl(f.Conn.Request(h), attr, string(value)))
	}
	return f.status(h, f.onPath(h.NodeId, func(n *files.Node, path string) error {
		n.NoXattrs = false
		if err := unix.Setxattr(path, attr, value, int(in.Flags)); err != nil || attr != aclAccess {
			return err
		}
		return dropSetGID(path, h)
	}))
}

func (f *filesystem) setControl(r *fusedev.Request, attr, value string) error {
	id, viewer := r.Header().NodeId, report.Viewer(r.Thread().UID)
	if attr == control.AttrPermit {
		return f.permit(r)
	}
	if attr == control.AttrPinWhile {
		while, err := f.NamedProcess(r, value)
		if err != nil {
			return err
		}
		return f.table.Pin(id, true, while, viewer)
	}
	if attr == control.AttrSweep {
		return f.sweep(r, value)
	}
	if attr != control.AttrPin {
		_, err := f.Control(r, attr, append([]byte{}, value...))
		return err
	}
	if value != "0" && value != "1" {
		return unix.EINVAL
	}
	return f.table.Pin(id, value == "1", nil, viewer)
}

// RemoveXAttr is sent for removexattr.
func (f *filesystem) RemoveXAttr(_ <-chan struct{}, h *fuse.InHeader, attr string) fuse.Status {
	if !f.forwarded(attr) {
		return fuse.ENOTSUP
	}
	return f.status(h, f.onPath(h.NodeId, func(_ *files.Node, path string) error { return unix.Removexattr(path, attr) }))
}

// ListXAttr is sent for listxattr. The kernel does not filter the reply.
func (f *filesystem) ListXAttr(_ <-chan struct{}, h *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	var shown []byte
	err := f.onPath(h.NodeId, func(_ *files.Node, path string) error {
		size, err := unix.Listxattr(path, nil)
		if err != nil || size == 0 {
			return err
		}
		all := make([]byte, control.MaxReply)
		size, err = unix.Listxattr(path, all)
		for name := range strings.SplitSeq(string(all[:max(size, 0)]), "\x00") {
			if f.forwarded(name) && (!strings.HasPrefix(name, "trusted.") || report.Viewer(h.Uid).Admin()) {
				shown = append(append(shown, name...), 0)
			}
		}
		return err
	})
	if err == nil && copy(dest, shown) < len(shown) {
		err = unix.ERANGE
	}
	return uint32(len(shown)), f.status(h, err)
}
