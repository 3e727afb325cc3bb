package fs

import (
	"errors"
	"path"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/proc"
)

// Lookup is sent for a name that is not cached, and always for O_CREAT|O_EXCL
// and for the target of a link. The kernel answers ENOENT to an unlink and
// EEXIST to a create from this reply alone, so both forgiving and reclaiming
// have to happen here.
func (f *filesystem) Lookup(_ <-chan struct{}, h *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	var st unix.Stat_t
	l, n, err := f.resolve(h.NodeId, name, &st)
	if err == nil && n.tracked() && f.reclaimName(n, name, &st, h) {
		l, n, err = f.resolve(h.NodeId, name, &st)
	}
	if errors.Is(err, unix.ENOENT) && f.wantsGhost(l, h) {
		// It stepped aside, but an unlink holds the directory's lock.
		if gone, ok := f.Collector.Recall(l.key()); ok {
			f.ghost(gone, out)
			return fuse.OK
		}
	}
	if len(f.retrying) > 0 && (err != nil || n.kind != unix.S_IFDIR) {
		f.noteRetry(n, h.Pid)
	}
	if err == nil {
		f.entry(n, &st, out)
	}
	return f.status(h, err)
}

// resolve finds a name in the store, and brings the table up to date with it.
func (f *filesystem) resolve(dirID uint64, name string, st *unix.Stat_t) (link, *node, error) {
	dir, err := f.borrow(dirID)
	if err != nil {
		return link{}, nil, err
	}
	defer dir.close()
	l := link{dir.node, name}
	n := f.names[l]
	if n != nil {
		if err = store.Stat(dir.fd, name, st); err == nil && store.Same(n.id, st) {
			return l, n, nil
		} else if err != nil && !errors.Is(err, unix.ENOENT) {
			return l, nil, err
		}
		f.lostName(n, l)
	}
	id, err := f.Store.Identify(dir.fd, name, st)
	if err != nil {
		return l, nil, err
	}
	if n = f.nodes[id]; n == nil {
		n = f.addForeign(id, st)
	} else if n.kind == unix.S_IFDIR {
		for len(n.links) > 0 {
			f.dropLink(n.links[0])
		}
		f.Collector.Reconsider()
	} else {
		f.Collector.Mark(n, gc.Moved, true)
	}
	f.gainedName(n, l)
	return l, n, nil
}

// gainedName records that l is a name of n now.
func (f *filesystem) gainedName(n *node, l link) {
	f.addLink(n, l)
	f.Collector.Revive(l.key())
	if n.unlinked {
		n.unlinked = false
		f.saveNode(n)
	}
}

// lostName records that l was removed behind the mount's back.
func (f *filesystem) lostName(n *node, l link) {
	if n.kind != unix.S_IFDIR {
		f.Collector.Remember(l.key(), n, n.owner, 0)
	}
	f.dropLink(l)
	f.Collector.Changed(n)
}

// entry tells the kernel of n.
func (f *filesystem) entry(n *node, st *unix.Stat_t, out *fuse.EntryOut) {
	n.lookups++
	out.NodeId = n.id
	out.SetEntryTimeout(cacheTime)
	out.SetAttrTimeout(cacheTime)
	f.fillAttr(n, st, &out.Attr)
}

// Forget is sent when the kernel drops an inode: at once when an unlinked one
// is no longer open or mapped, and otherwise only under memory pressure.
func (f *filesystem) Forget(id, lookups uint64) {
	n := f.nodes[id]
	if n == nil || n == f.root {
		return
	}
	if n.lookups = int32(max(int64(n.lookups)-int64(lookups), 0)); n.lookups > 0 || n.handles > 0 {
		return
	}
	if n.unlinked || !n.tracked() && n.Flags&gc.Pinned == 0 && n.children == 0 {
		f.dropNode(n)
	}
}

// noteRetry is called with what a lookup found. The kernel retries only once
// after ESTALE, so what a retry finds must stay until the caller has got to it.
func (f *filesystem) noteRetry(n *node, tid uint32) {
	if _, ok := f.retrying[tid]; !ok {
		return
	}
	delete(f.retrying, tid)
	if n != nil && n.tracked() && !n.wanted {
		n.wanted = true
		time.AfterFunc(time.Second, func() {
			f.Collector.Lock()
			defer f.Collector.Unlock()
			n.wanted = false
		})
	}
}

// reclaimName removes n if it is only waiting out its grace and the caller is
// about to fail on it. It reports whether the caller's view may be stale now.
func (f *filesystem) reclaimName(n *node, name string, st *unix.Stat_t, h *fuse.InHeader) (stale bool) {
	stale = f.Collector.Refresh()
	if !collector.Unheld(n) {
		return stale
	}
	call, ok := f.call(h, name, proc.Call.MayCreate)
	// A plain O_CREAT is hindered only by another user's file that it may not
	// open. If the group or the others may, it is meant to be shared.
	hindered := h.Uid != st.Uid && h.Uid != 0 && st.Mode&0o022 == 0 && call.Flags&unix.O_ACCMODE != unix.O_RDONLY
	if ok && (call.Op == proc.OpLink || call.Flags&unix.O_EXCL != 0 || hindered) {
		if n.handles > 0 {
			f.awaitReleases()
		}
		n.wanted = false
		f.Collector.Reclaim(n, h.Pid, h.Uid)
	}
	return true
}

// wantsGhost reports whether the caller is unlinking l, which was removed lately.
func (f *filesystem) wantsGhost(l link, h *fuse.InHeader) bool {
	if _, ok := f.Collector.Recall(l.key()); !ok {
		return false
	}
	_, ok := f.call(h, l.name, func(c proc.Call) bool { return c.Op == proc.OpUnlink })
	return ok
}

// call returns the caller's system call, if it matches and name, unless empty,
// is the last part of its path. It may step aside.
func (f *filesystem) call(h *fuse.InHeader, name string, matches func(proc.Call) bool) (call proc.Call, ok bool) {
	if h.Pid == 0 {
		return call, false
	}
	// The caller goes to sleep just after it has sent the request.
	err := proc.ErrRunning
	for try := 0; try < 16 && errors.Is(err, proc.ErrRunning); try++ {
		if try >= 4 {
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it may need this processor to get there
		}
		call, err = f.calls.Peek(int(h.Pid))
	}
	if err == nil && !matches(call) || err != nil && !errors.Is(err, proc.ErrRunning) {
		return call, false
	}
	f.Conn.Aside(func() {
		if err != nil {
			call, err = proc.AwaitCall(int(h.Pid))
		}
		if ok = err == nil && matches(call); ok && name != "" {
			// Without the path, go on only where a mistake removes nothing.
			full, err := call.Resolve()
			ok = err == nil && matches(call) && path.Base(full) == name || err != nil && call.Op == proc.OpUnlink
		}
	})
	return call, ok
}

// ghost shows a removed name to a caller that is unlinking it, and to nobody
// else: neither the name nor the attributes may be cached. It has the old
// owner, so that the kernel applies the sticky bit as it would have.
func (f *filesystem) ghost(gone collector.Removed, out *fuse.EntryOut) {
	f.ghosts = f.ghosts%(1<<31) + 1
	out.NodeId = uint64(f.ghosts) << 32
	out.Attr = fuse.Attr{Ino: out.NodeId, Mode: unix.S_IFREG, Nlink: 1}
	out.Uid, out.Gid = gone.Owner, uint32(unix.Getegid())
}

func isGhost(id uint64) bool { return uint32(id) == 0 }
