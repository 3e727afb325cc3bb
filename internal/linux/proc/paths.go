package proc

import (
	"bytes"
	"encoding/binary"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// MayCreate reports whether the call might create its name. After WithPaths it is sure.
func (c Call) MayCreate() bool {
	return c.Op == OpLink || c.Op == opOpenHow || c.Op == OpOpen && c.Flags&unix.O_CREAT != 0
}

// EndsIn reports whether base may be the last part of the call's path.
func (c Call) EndsIn(base string) bool { return c.Path == "" || path.Base(c.Path) == base }

// Opens reports whether the call may go on to open a file that it finds.
func (c Call) Opens() bool {
	const exclusive = unix.O_CREAT | unix.O_EXCL
	return c.Op == opOpenHow || c.Op == OpOpen && c.Flags&unix.O_PATH == 0 && c.Flags&exclusive != exclusive
}

// WithPaths returns the call completed from the thread's memory, or as it is if
// that cannot be read. It may wait for a moment.
func (c Call) WithPaths() Call {
	complete, err := Promptly(c.tid, c.readPaths, nil)
	if err != nil {
		return c
	}
	return complete
}

func (c Call) readPaths() (_ Call, err error) {
	if c.Op == opOpenHow {
		var how [8]byte
		if n, err := c.peek(c.Flags, how[:]); err != nil || n < len(how) {
			return c, unix.EFAULT
		}
		c.Op, c.Flags = OpOpen, binary.NativeEndian.Uint64(how[:])
	}
	if c.signature.path > 0 {
		c.Path, err = c.readString(c.args[c.signature.path-1])
	}
	if c.signature.source > 0 && err == nil {
		c.Source, err = c.readString(c.args[c.signature.source-1])
	}
	return c, err
}

// readString reads a page at a time, since the one after the string's end may be unmapped.
func (c Call) readString(address uint64) (string, error) {
	const page = 4096
	var text []byte
	for len(text) < unix.PathMax {
		chunk := make([]byte, page-address%page)
		n, err := c.peek(address, chunk)
		if err != nil || n == 0 {
			return "", unix.EFAULT
		}
		before, _, ended := bytes.Cut(chunk[:n], []byte{0})
		text = append(text, before...)
		if ended {
			return string(text), nil
		}
		address += uint64(n)
	}
	return "", unix.ENAMETOOLONG
}

func (c Call) peek(address uint64, buf []byte) (int, error) {
	local := []unix.Iovec{{Base: &buf[0]}}
	local[0].SetLen(len(buf))
	return unix.ProcessVMReadv(c.tid, local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buf)}}, 0)
}

// SourceMayBeElsewhere reports whether a link follows a symlink, so that its
// source may be a name that is not in Source. The links in /proc lead to no name.
func (c Call) SourceMayBeElsewhere() bool {
	return c.Flags&unix.AT_SYMLINK_FOLLOW != 0 && !strings.HasPrefix(c.Source, "/proc/")
}

// PathsShareStart reports whether a link's two paths start from one directory.
func (c Call) PathsShareStart() bool {
	if path.IsAbs(c.Path) || path.IsAbs(c.Source) {
		return path.IsAbs(c.Path) && path.IsAbs(c.Source)
	}
	return c.signature == sigLink || int32(c.args[0]) == int32(c.args[2])
}
