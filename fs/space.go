package fs

import (
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// StatFs is sent for statfs. What a reclaim would free counts as available.
func (f *filesystem) StatFs(_ <-chan struct{}, h *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	r := f.Conn.Request(h)
	if f.meetOldGlibc(r) {
		return fuse.Status(syscall.ESTALE) // and the kernel asks what is mounted there now
	}
	f.refresh(r)
	f.Collector.CheckDue(r) // may remove what has no grace
	f.awaitFreed(r)
	f.Collector.CheckDue(r)
	bytes, count := f.Collector.Spare()
	var st syscall.Statfs_t
	if err := syscall.Fstatfs(f.Store.Root, &st); err != nil {
		return f.status(h, err)
	}
	out.FromStatfsT(&st)
	spare := uint64(bytes) / uint64(st.Bsize)
	out.Bfree, out.Bavail = min(out.Bfree+spare, out.Blocks), min(out.Bavail+spare, out.Blocks)
	out.Ffree = min(out.Ffree+uint64(count), out.Files)
	return fuse.OK
}

// refresh takes in the deaths and the closes so far. It may step aside.
func (f *filesystem) refresh(r *fusedev.Request) {
	f.Holders.Refresh(r)
	f.table.TakeInCloses()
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
	isPlenty := space.Roomy() || space.Fits(bytes+max(ample, f.headStart), inodes)
	return space.Fits(bytes, inodes) && (isPlenty || !f.Store.Freeing())
}

// makeRoom reclaims orphans until the store has this much free, or none is left.
// It spares the nodes that the request needs.
func (f *filesystem) makeRoom(r *fusedev.Request, bytes, inodes int64, needed ...uint64) {
	space := f.Store.Space()
	if f.hasRoom(space, bytes, inodes) || bytes > space.Size && space.Size > 0 {
		return
	}
	f.refresh(r)
	for progress := true; ; {
		f.awaitFreed(r)
		f.Collector.CheckDue(r)
		space = f.Store.Space()
		if space.Fits(bytes, inodes) || !progress {
			return
		}
		if space.Inodes < inodes {
			f.surveyForInodes(r, inodes-space.Inodes+int64(len(needed)))
		}
		progress = f.reclaimSpace(bytes-space.Free, inodes-space.Inodes, r.Thread(), func() { r.Aside(f.State.LetOthersIn) }, needed...)
	}
}

// surveyForInodes lets a reclaim of so many inodes take directories and sockets too.
func (f *filesystem) surveyForInodes(r *fusedev.Request, count int64) {
	var nodes []*files.Node
	for _, o := range f.Collector.Candidates(0, count, true) {
		nodes = append(nodes, f.table.Known(o.ID))
	}
	f.table.SurveyFor(r, nodes...)
}

// reclaimSpace reclaims orphans that together free this much, as far as there
// are any, and reports whether it did. It calls yield now and then.
func (f *filesystem) reclaimSpace(bytes, inodes int64, caller proc.Thread, yield func(), needed ...uint64) (progress bool) {
	for i, o := range f.Collector.Candidates(bytes, inodes+int64(len(needed)), inodes > 0) {
		if bytes <= 0 && inodes <= 0 {
			break
		}
		if i%64 == 63 {
			yield()
		}
		n := f.table.Known(o.ID)
		if n == nil || slices.Contains(needed, o.ID) {
			continue
		}
		f.yieldTo(caller, n)
		f.Collector.Settle(o)
		frees := o.Bytes()
		if (frees > 0 || inodes > 0) && f.Collector.ReclaimYielding(o, caller, yield) || !o.Tracked() {
			progress = true
			bytes -= frees
			inodes--
		}
	}
	return progress
}
