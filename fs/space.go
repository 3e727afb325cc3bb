package fs

import (
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/collector"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
)

// StatFs is sent for statfs. What a reclaim would free counts as available.
func (f *filesystem) StatFs(_ <-chan struct{}, h *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	r := f.Conn.Request(h)
	f.Holders.Refresh(r)
	f.Collector.Spare() // may remove what is past its grace
	f.awaitFreed(r)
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
func (f *filesystem) awaitFreed(r *fusedev.Request) {
	f.awaitReleases(r)
	if n := f.anchors.unlinked; n != nil && f.table.Known(n.ID) == n && n.Handles == 0 {
		f.anchors.unlinked = nil
		r.Aside(func() { time.Sleep(forgetTime) })
	}
	if f.Store.Freeing() {
		r.AsideOrHere(f.Store.AwaitFreed)
	}
}

// hasRoom reports whether this much is free for sure. Passthrough writes ask
// nobody, so in a tight store they must not start before space that is on its
// way back has arrived.
func (f *filesystem) hasRoom(space store.Space, bytes, inodes int64) bool {
	return space.Fits(bytes, inodes) && (space.Roomy() || !f.Store.Freeing())
}

// makeRoom reclaims orphans until the store has this much free, or none is left.
// It spares the nodes that the request needs.
func (f *filesystem) makeRoom(r *fusedev.Request, bytes, inodes int64, needed ...uint64) {
	space := f.Store.Space()
	if f.hasRoom(space, bytes, inodes) || bytes > space.Size && space.Size > 0 {
		return
	}
	f.Holders.Refresh(r)
	for progress := true; ; {
		f.awaitFreed(r)
		space = f.Store.Space()
		if space.Fits(bytes, inodes) || !progress {
			return
		}
		progress = false
		for _, o := range f.Collector.Candidates(1024) {
			if o.Source != collector.Files || slices.Contains(needed, o.ID) || space.Fits(bytes, inodes) {
				continue
			}
			var st unix.Stat_t
			_, err := f.table.Stat(o.ID, &st)
			if err == nil && (st.Blocks > 0 || space.Inodes < inodes) && f.Collector.Reclaim(o, r.Thread()) {
				progress = true
				space.Free += st.Blocks * 512
				space.Inodes++
			}
		}
	}
}
