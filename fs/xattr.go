package fs

import (
	"bytes"
	"errors"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/collector"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
)

const aclAccess = "system.posix_acl_access"

// forwarded reports whether an attribute is the store's business. The kernel
// checks the caller's rights for these namespaces, and for no other.
func forwarded(attr string) bool {
	space, _, _ := strings.Cut(attr, ".")
	return (space == "user" || space == "trusted" || space == "security") && !strings.HasPrefix(attr, control.AttrList)
}

// onPath calls fn with a name for the node, since the xattr calls take no O_PATH descriptor.
func (f *filesystem) onPath(id uint64, fn func(n *node, path string) error) error {
	i, err := f.borrow(id)
	if err != nil {
		return err
	}
	defer i.close()
	return fn(i.node, proc.FDPath(i.fd))
}

// GetXAttr is sent for getxattr, which also carries the control protocol. The
// kernel itself asks for security.capability before a truncate or a first write.
func (f *filesystem) GetXAttr(_ <-chan struct{}, h *fuse.InHeader, attr string, dest []byte) (uint32, fuse.Status) {
	if !forwarded(attr) {
		value, err := f.getControl(h, attr)
		if err == nil && copy(dest, value) < len(value) {
			err = unix.ERANGE
		}
		return uint32(len(value)), f.status(h, err)
	}
	if n := f.nodes[h.NodeId]; n != nil && n.noXattrs && attr == "security.capability" {
		return 0, fuse.ENODATA
	}
	var size int
	err := f.onPath(h.NodeId, func(_ *node, path string) (err error) {
		size, err = unix.Getxattr(path, attr, dest)
		return err
	})
	return uint32(max(size, 0)), f.status(h, err)
}

func (f *filesystem) getControl(h *fuse.InHeader, attr string) ([]byte, error) {
	if cursor, ok := control.Cursor(attr, control.AttrList); ok {
		return f.list(h, cursor)
	}
	return f.Control(h.Caller, attr, nil)
}

// SetXAttr is sent for setxattr, which also carries the control protocol.
func (f *filesystem) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, attr string, value []byte) fuse.Status {
	h := &in.InHeader
	if attr == control.AttrPin {
		return f.status(h, f.setPin(h, string(value)))
	}
	if !forwarded(attr) {
		_, err := f.Control(h.Caller, attr, append([]byte{}, value...))
		return f.status(h, err)
	}
	return f.status(h, f.onPath(h.NodeId, func(n *node, path string) error {
		n.noXattrs = false
		err := unix.Setxattr(path, attr, value, int(in.Flags))
		if errors.Is(err, unix.EEXIST) && f.Conn.Replayed() {
			found := make([]byte, len(value)+1)
			if size, _ := unix.Getxattr(path, attr, found); size >= 0 && bytes.Equal(found[:size], value) {
				return nil
			}
		}
		return err
	}))
}

// RemoveXAttr is sent for removexattr.
func (f *filesystem) RemoveXAttr(_ <-chan struct{}, h *fuse.InHeader, attr string) fuse.Status {
	if !forwarded(attr) {
		return fuse.ENOTSUP
	}
	return f.status(h, f.onPath(h.NodeId, func(_ *node, path string) error {
		if err := unix.Removexattr(path, attr); !errors.Is(err, unix.ENODATA) || !f.Conn.Replayed() {
			return err
		}
		return nil
	}))
}

// ListXAttr is sent for listxattr. The kernel does not filter the reply.
func (f *filesystem) ListXAttr(_ <-chan struct{}, h *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	var shown []byte
	err := f.onPath(h.NodeId, func(_ *node, path string) error {
		size, err := unix.Listxattr(path, nil)
		if err != nil || size == 0 {
			return err
		}
		all := make([]byte, control.MaxReply)
		size, err = unix.Listxattr(path, all)
		for name := range strings.SplitSeq(string(all[:max(size, 0)]), "\x00") {
			if forwarded(name) && (!strings.HasPrefix(name, "trusted.") || collector.Viewer(h.Uid).Admin()) {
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
