package lease

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/linux/proc"
)

// Dataless is a directory, a socket, a FIFO or a symlink. None takes a lease, so whoever removes
// one must have confirmed by other means that it is unused.
type Dataless struct{ *File }

// NewDataless takes over a descriptor that was opened with O_PATH.
func NewDataless(fd int) Dataless { return Dataless{New(fd)} }

// Binding asks whether a socket is bound to this very inode, in any network
// namespace. A datagram's connect sends nothing, and a listener does not notice it.
func (d Dataless) Binding() gc.Use {
	probe, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return gc.Unconfirmed
	}
	defer unix.Close(probe)
	if errors.Is(unix.Connect(probe, &unix.SockaddrUnix{Name: proc.FDPath(d.fd)}), unix.ECONNREFUSED) {
		return gc.Unused
	}
	return gc.InUse
}

// Remove removes one of its names. The kernel refuses that for a directory that is not empty.
func (d Dataless) Remove(dir int, name string) error {
	if err := d.IsAt(dir, name); err != nil {
		return err
	}
	if d.Stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	}
	var r Removal // since a server that starts just now unlinks the name and binds it anew
	r.Add(nil, Place{In: func(fn func(int) error) error { return fn(dir) }, Base: name, Inode: d.Stat.Ino})
	if err := r.SetAside(0); err != nil {
		return err
	}
	return r.Finish()
}
