package fs

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/files/store"
	"shmgc/internal/state/journal"
)

// A pin keeps a node's inode in the store alive whatever happens to its names.
// It has nothing to do with shmgc pin. Under passthrough a regular file's pin is
// its backing registration, which costs no descriptor; any other is a descriptor.
//
// A node is pinned while it is open and for up to lingerTime after, which makes
// the next open free. An unlinked node is pinned until the kernel forgets it.
type pins struct {
	idle   []*node // closed lately
	issued int32   // the last backing id
	// unlinked lost its last name most recently. Its space comes back with its
	// FORGET, which the kernel may be about to send.
	unlinked *node
	// newest was made most recently and is still open. Under passthrough newestFD
	// is the descriptor that made it, saved for the truncate that usually follows.
	newest   *node
	newestFD int
}

const lingerTime = 100 * time.Millisecond

func (f *filesystem) passes(n *node) bool { return f.Passthrough && n.kind == unix.S_IFREG }

// pin pins n on uid's behalf. fd is the descriptor that made n, to take over, or -1.
func (f *filesystem) pin(n *node, fd int, uid uint32) (err error) {
	if n.backing != 0 || n.fd >= 0 {
		if fd >= 0 {
			unix.Close(fd)
		}
		return nil
	}
	made := fd >= 0
	if !made {
		if fd, err = f.openToPin(n); err != nil {
			return err
		}
	}
	if f.passes(n) {
		if made {
			f.closeNewest(f.pins.newest)
			f.pins.newest, f.pins.newestFD = n, fd
		} else {
			defer unix.Close(fd)
		}
		if n.backing, err = f.Conn.OpenBacking(fd); err == nil {
			f.pins.issued = n.backing
			f.Collector.Journal.Put(journal.Issued, uint64(n.backing))
			f.saveBacking(n)
		}
		return err
	}
	if !f.Collector.FDs.Take(uid) {
		unix.Close(fd)
		return unix.ENFILE
	}
	n.fd, n.payer = int32(fd), uid
	return nil
}

func (f *filesystem) closeNewest(n *node) {
	if n != nil && f.pins.newest == n {
		unix.Close(f.pins.newestFD)
		f.pins.newest = nil
	}
}

func (f *filesystem) openToPin(n *node) (int, error) {
	if f.Passthrough || n.kind != unix.S_IFREG {
		return f.open(n, unix.O_PATH)
	}
	// On the cached path the descriptor also serves reads and writes.
	fd, err := f.open(n, unix.O_RDWR)
	if errors.Is(err, unix.ETXTBSY) || errors.Is(err, unix.EROFS) || errors.Is(err, unix.EPERM) {
		return f.open(n, unix.O_RDONLY)
	}
	return fd, err
}

func (f *filesystem) saveBacking(n *node) {
	f.Collector.Journal.Put(journal.Backing, n.id, uint64(n.backing))
}

// keep makes the pin of an open node survive the worker. That matters when it
// has no name: the descriptor is then all that keeps its contents.
func (f *filesystem) keep(n *node) {
	if n.fd >= 0 && !n.kept {
		f.Keep(n.id, int(n.fd))
		n.kept = true
	}
}

// unpin ends n's pin. If that frees a large file, it happens in the background.
func (f *filesystem) unpin(n *node) {
	if n == f.root {
		return
	}
	f.closeNewest(n)
	last := -1
	if n.backing != 0 {
		if n.unlinked && n.large {
			last, _ = f.open(n, unix.O_PATH)
		}
		f.Conn.CloseBacking(n.backing)
		n.backing = 0
		f.saveBacking(n)
	}
	if n.fd >= 0 {
		if n.kept {
			f.Keep(n.id, -1)
		}
		f.Collector.FDs.Give(n.payer, 1)
		last, n.fd, n.kept = int(n.fd), -1, false
	}
	if last >= 0 {
		f.release(last, n.unlinked && n.large)
	}
}

// release closes what may be the last descriptor of a file.
func (f *filesystem) release(fd int, large bool) {
	if large {
		f.Store.Later(func() { unix.Close(fd) })
	} else {
		unix.Close(fd)
	}
}

func isLarge(st *unix.Stat_t) bool { return st.Blocks*512 >= store.Large || st.Size >= store.Large }

// linger has n unpinned soon, unless it is open again or unlinked by then.
func (f *filesystem) linger(n *node) {
	if n.idle {
		return
	}
	if n.idle, f.pins.idle = true, append(f.pins.idle, n); len(f.pins.idle) == 1 {
		time.AfterFunc(lingerTime, f.unpinIdle)
	}
}

func (f *filesystem) unpinIdle() {
	f.Collector.Lock()
	defer f.Collector.Unlock()
	idle := f.pins.idle
	f.pins.idle = nil
	for i, n := range idle {
		if n.idle = false; n.handles == 0 && !n.unlinked {
			f.unpin(n)
		}
		if i%32 == 31 {
			f.Collector.Yield()
		}
	}
}
