package fs

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files/store"
)

// Examine implements collector.Thing. This is the only place where the daemon
// removes a file of its own accord.
func (n *node) Examine(judge func(collector.Sighting) bool) (removed bool) {
	f, facts := n.fs, n.fs.facts(n)
	if n.handles > 0 || n.wanted || n.unlinked {
		facts.Use = gc.InUse
		judge(collector.Sighting{Facts: facts})
		return false
	}
	f.unpin(n) // the daemon's own descriptor would count as a user

	var st unix.Stat_t
	fd, err := f.open(n, unix.O_RDONLY)
	if err == nil {
		defer func() { f.release(fd, st.Nlink == 0 && isLarge(&st)) }()
		err = unix.Fstat(fd, &st)
	}
	if errors.Is(err, unix.ESTALE) || err == nil && st.Nlink == 0 {
		f.forgetRemoved(n, n.owner, 0) // somebody did it behind the mount's back
		return false
	} else if err != nil {
		return false
	}

	// Under passthrough no request marks the last munmap, so handles prove
	// nothing. Only a lease shows that nobody has the file open or mapped.
	if facts.Use = store.Lease(fd); facts.Use == gc.Unconfirmed {
		_ = f.Store.As(st.Uid, st.Gid, func() error { // in a user namespace only the owner gets one
			facts.Use = store.Lease(fd)
			return nil
		})
	}
	if known, err := f.namesKnown(n, &st); err != nil {
		facts.Use = gc.Unconfirmed
	} else if !known {
		f.Collector.Mark(n, gc.Moved, true)
	}
	seen := sighting("", &st)
	facts.Bytes = seen.Bytes
	if seen.Facts = facts; len(facts.Paths) > 0 {
		seen.Name = facts.Paths[0]
	}
	if !judge(seen) {
		return false
	}
	for len(n.links) > 0 {
		if !store.Leased(fd) || f.unlinkExactly(n.links[0], st.Ino) != nil {
			return false
		}
		f.Collector.Remember(n.links[0].key(), n, st.Uid, st.Size)
		f.dropLink(n.links[0])
	}
	st.Nlink = 0
	f.forgetRemoved(n, st.Uid, st.Size)
	return true
}

// namesKnown reports whether n's links are exactly its names in the store.
func (f *filesystem) namesKnown(n *node, st *unix.Stat_t) (bool, error) {
	for i := 0; i < len(n.links); i++ {
		dir, err := f.holding(n.links[i], st.Ino)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) {
			f.lostName(n, n.links[i])
			i--
		} else if err != nil {
			return false, err
		}
		dir.close()
	}
	return len(n.links) == int(st.Nlink), nil
}

// holding returns l's directory if l is a name of inode ino, and otherwise
// ENOENT. The caller has that inode open, so its number cannot pass to another.
func (f *filesystem) holding(l link, ino uint64) (inode, error) {
	dir, err := f.borrow(l.dir.id)
	if err != nil {
		return inode{}, err
	}
	var st unix.Stat_t
	if err = store.Stat(dir.fd, l.name, &st); err == nil && st.Ino != ino {
		err = unix.ENOENT
	}
	if err != nil {
		dir.close()
		return inode{}, err
	}
	return dir, nil
}

func (f *filesystem) unlinkExactly(l link, ino uint64) error {
	dir, err := f.holding(l, ino)
	if err != nil {
		return err
	}
	defer dir.close()
	if l.dir != f.root {
		defer f.Conn.Invalidate(l.dir.id, false)
	}
	return unix.Unlinkat(dir.fd, l.name, 0)
}

// forgetRemoved drops a node that is gone from the store. The kernel may still
// have its name. With the attributes invalid, any use of that name comes here,
// gets ESTALE and is retried without it.
func (f *filesystem) forgetRemoved(n *node, owner uint32, size int64) {
	for _, l := range n.links {
		f.Collector.Remember(l.key(), n, owner, size)
	}
	f.dropNode(n)
	f.Conn.Invalidate(n.id, false)
	if id := n.id; !f.Passthrough {
		f.Store.Later(func() { f.Conn.Invalidate(id, true) })
	}
}
