package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/state/journal"
)

// Open is sent for each open of a regular file, and makes the caller a holder.
// The collector works under the same lock, so it either sees this holder or has
// removed the file already, and then the answer is ESTALE.
func (f *filesystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	h := &in.InHeader
	r := f.Conn.Request(h)
	if f.reclaimSemaphore(r, in) {
		return fuse.ENOENT
	}
	n, err := f.hold(r, in)
	if err == nil {
		err = f.addHandle(n, -1, h, in.Flags, out)
	}
	if err == nil {
		f.arrived(n, h.Pid)
	}
	return f.status(h, err)
}

// hold makes the caller a holder of the node that it opens.
func (f *filesystem) hold(r *fusedev.Request, in *fuse.OpenIn) (*files.Node, error) {
	n, err := f.table.Node(in.NodeId)
	if err != nil || !n.Tracked() {
		return n, err
	}
	caller := f.Holders.Unchanged(r.Thread())
	if !f.Collector.Holds(&n.Object, caller) {
		caller = f.Holders.Identify(r)
	}
	act := files.OpenedWith(in.Flags)
	if act.Mean(n.Flags).Role.Writes() && n.Flags.IsPlain() { // its hold may pass on
		f.Holders.Trace(r, caller)
	}
	n, err = f.table.Node(in.NodeId)
	if err != nil {
		return nil, err
	}
	f.table.Tell(n, act, holders.Sighting{Holder: caller})
	return n, nil
}

// addHandle records an open file, and takes over madeFD unless it is -1. The
// handle is the request's own number, so a replay adds no second one.
func (f *filesystem) addHandle(n *files.Node, madeFD int, h *fuse.InHeader, openFlags uint32, out *fuse.OpenOut) error {
	err := f.anchor(n, madeFD, h.Uid)
	// Without a descriptor to spare, a file that has a name is opened for each read and write.
	if err != nil && (f.Passthrough || n.Unlinked || !errors.Is(err, unix.ENFILE)) {
		return err
	}
	if n.Unlinked {
		f.share(n)
	}
	out.Fh, out.OpenFlags = h.Unique, fuse.FOPEN_NOFLUSH
	if f.Passthrough {
		out.OpenFlags |= fuse.FOPEN_PASSTHROUGH
		out.BackingID = f.anchors.byNode[n].backing
		if openFlags&unix.O_ACCMODE != unix.O_RDONLY {
			f.expectWrites()
		}
	} else {
		out.OpenFlags |= f.openCached(n, openFlags)
	}
	f.opened(n, out.Fh)
	return nil
}

func (f *filesystem) opened(n *files.Node, handle uint64) {
	if f.handles[handle] == nil {
		f.handles[handle] = n
		n.Handles++
		f.State.Journal.Append(&journal.Opened{Node: n.ID, Handle: handle})
	}
}

// Release is sent in the background after the last close of an open file. On
// the cached path it waits for munmap too; under passthrough it does not.
func (f *filesystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	n := f.closed(in.Fh)
	if n == nil || n.Handles > 0 {
		return
	}
	f.closeNewest(n)
	if !n.Unlinked {
		f.linger(n)
	} else if !n.Wanted && !f.Store.Space().Roomy() {
		f.unanchor(n)
	}
	f.Collector.Changed(&n.Object)
}

// awaitReleases steps aside until the files of dead processes are released. On
// the cached path, older kernels send RELEASE only once the last write-back has
// been answered, so it can come after the first request of a restarted program.
func (f *filesystem) awaitReleases(r *fusedev.Request) {
	if !f.Passthrough {
		r.Drain()
	}
}

func (f *filesystem) closed(handle uint64) *files.Node {
	n := f.handles[handle]
	if n != nil {
		delete(f.handles, handle)
		n.Handles--
		if n.Handles == 0 {
			delete(f.caches, n)
		}
		f.State.Journal.Append(&journal.Released{Handle: handle})
	}
	return n
}
