package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files/store"
	"shmgc/internal/linux/proc"
)

// StatFs is sent for statfs. What a reclaim would free counts as available.
func (f *filesystem) StatFs(_ <-chan struct{}, h *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	f.Collector.Refresh()
	f.Collector.Spare() // may remove what is past its grace
	f.awaitFreed()
	bytes, files := f.Collector.Spare()
	var st syscall.Statfs_t
	if err := syscall.Fstatfs(f.Store.Root, &st); err != nil {
		return f.status(h, err)
	}
	out.FromStatfsT(&st)
	spare := uint64(bytes) / uint64(st.Bsize)
	out.Bfree, out.Bavail = min(out.Bfree+spare, out.Blocks), min(out.Bavail+spare, out.Blocks)
	out.Ffree = min(out.Ffree+uint64(files), out.Files)
	return fuse.OK
}

// forgetTime is ample for the FORGET that follows an unlink to be read.
const forgetTime = 2 * time.Millisecond

// awaitFreed steps aside until the space of removed files is back.
func (f *filesystem) awaitFreed() {
	f.awaitReleases()
	if n := f.pins.unlinked; n != nil && f.nodes[n.id] == n && n.handles == 0 {
		f.pins.unlinked = nil
		f.Conn.Aside(func() { time.Sleep(forgetTime) })
	}
	if f.Store.Freeing() {
		f.slowly(f.Store.AwaitFreed)
	}
}

// hasRoom reports whether this much is free for sure. Passthrough writes ask
// nobody, so in a tight store they must not start before space that is on its
// way back has arrived.
func (f *filesystem) hasRoom(space store.Space, bytes, inodes int64) bool {
	return space.Fits(bytes, inodes) && (space.Roomy() || !f.Store.Freeing())
}

// makeRoom reclaims orphans until the store has this much free, or none is
// left. It may step aside.
func (f *filesystem) makeRoom(h *fuse.InHeader, bytes, inodes int64) {
	space := f.Store.Space()
	if f.hasRoom(space, bytes, inodes) || bytes > space.Size && space.Size > 0 {
		return
	}
	enough := func() bool { return space.Fits(bytes, inodes) }
	f.Collector.Refresh()
	for progress := true; ; {
		f.awaitFreed()
		if space = f.Store.Space(); enough() || !progress {
			return
		}
		progress = false
		for _, t := range f.Collector.Candidates(1024) {
			n, ok := t.(*node)
			if !ok || enough() {
				continue
			}
			var st unix.Stat_t
			if _, err := f.stat(n.id, &st); err == nil && (st.Blocks > 0 || space.Inodes < inodes) && f.Collector.Reclaim(n, h.Pid, h.Uid) {
				progress, space.Free, space.Inodes = true, space.Free+st.Blocks*512, space.Inodes+1
			}
		}
	}
}

// Fallocate is sent for fallocate, also under passthrough.
func (f *filesystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	h := &in.InHeader
	n, fd, err := f.openID(h.NodeId, unix.O_WRONLY)
	if err != nil {
		return f.status(h, err)
	}
	defer unix.Close(fd)
	r := store.Range{Mode: in.Mode, Offset: int64(in.Offset), Length: int64(in.Length)}
	n.large = n.large || r.Length >= store.Large
	if r.Mode&^unix.FALLOC_FL_KEEP_SIZE != 0 { // only frees, or is refused
		f.slowly(func() { err = unix.Fallocate(fd, r.Mode, r.Offset, r.Length) })
		return f.status(h, err)
	}
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st) // cannot fail on an open file
	f.makeRoom(h, r.Length-min(st.Blocks*512, max(st.Size-r.Offset, 0)), 0)
	if err = f.allocate(h, fd, r); errors.Is(err, unix.ENOSPC) && !f.Collector.Idle() {
		block := int64(st.Blksize)         //nolint:unconvert // it is an int32 on arm64
		f.makeRoom(h, r.Length+2*block, 0) // less of the range was there than it seemed
		err = f.allocate(h, fd, r)
	}
	return f.status(h, err)
}

// allocate allocates pages on the account of the caller's memory cgroup.
func (f *filesystem) allocate(h *fuse.InHeader, fd int, r store.Range) error {
	groups, err := proc.ReadCgroups(int(h.Pid))
	if !f.Store.SameAccount(groups) || err != nil {
		// A frozen cgroup can hold this up for ever, so it never runs under the lock.
		if !f.Conn.Aside(func() { err = f.Store.AllocateFor(groups, fd, r) }) {
			return unix.EAGAIN
		}
		return err
	}
	direct := func() {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Fallocate(fd, r.Mode, r.Offset, r.Length)
		}
	}
	if r.Length < store.Large {
		direct()
	} else {
		f.slowly(direct)
	}
	return err
}
