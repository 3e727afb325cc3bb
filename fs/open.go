package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/state/journal"
)

// Open is sent for each open of a regular file, and makes the caller a holder.
// The collector works under the same lock, so it either sees this holder or has
// removed the file already, and then the answer is ESTALE.
func (f *filesystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	h := &in.InHeader
	n, err := f.node(h.NodeId)
	if err == nil && n.State() != gc.Untracked {
		caller := f.Collector.Identify(h.Pid, h.Uid, n)
		if n, err = f.node(h.NodeId); err == nil {
			f.Collector.Hold(n, caller)
			n.wanted = false
		}
	}
	if err == nil {
		err = f.addHandle(n, -1, h, out)
	}
	return f.status(h, err)
}

// addHandle records an open file, and takes over fd unless it is -1. The handle
// is the request's own number, so a replay adds no second one.
func (f *filesystem) addHandle(n *node, fd int, h *fuse.InHeader, out *fuse.OpenOut) error {
	// Without a descriptor to spare, a file that has a name is opened for each read and write.
	if err := f.pin(n, fd, h.Uid); err != nil && (f.Passthrough || n.unlinked || !errors.Is(err, unix.ENFILE)) {
		return err
	}
	if n.unlinked {
		f.keep(n)
	}
	out.Fh, out.OpenFlags = h.Unique, fuse.FOPEN_NOFLUSH
	if f.Passthrough {
		out.OpenFlags, out.BackingID = out.OpenFlags|fuse.FOPEN_PASSTHROUGH, n.backing
	} else if n.handles > 0 {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE // else each open would unmap it from the others
	}
	f.opened(n, out.Fh)
	return nil
}

func (f *filesystem) opened(n *node, fh uint64) {
	if f.handles[fh] == nil {
		f.handles[fh] = n
		n.handles++
		f.Collector.Journal.Put(journal.Opened, n.id, fh)
	}
}

// Release is sent in the background after the last close of an open file. On
// the cached path it waits for munmap too; under passthrough it does not.
func (f *filesystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	n := f.closed(in.Fh)
	if n == nil || n.handles > 0 {
		return
	}
	switch f.closeNewest(n); {
	case f.Conn.Replayed(): // its registration may be closed already
		f.unpin(n)
	case !n.unlinked:
		f.linger(n)
	case !f.Store.Space().Roomy():
		f.unpin(n)
	}
	f.Collector.Changed(n)
}

// awaitReleases steps aside until the files of dead processes are released. On
// the cached path, older kernels send RELEASE only once the last write-back has
// been answered, so it can come after the first request of a restarted program.
func (f *filesystem) awaitReleases() {
	if !f.Passthrough {
		f.Conn.Drain()
	}
}

func (f *filesystem) closed(fh uint64) *node {
	n := f.handles[fh]
	if n != nil {
		delete(f.handles, fh)
		n.handles--
		f.Collector.Journal.Put(journal.Released, fh)
	}
	return n
}
