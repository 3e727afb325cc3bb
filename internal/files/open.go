package files

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/internal/files/store"
)

// Node returns the node that a client names, or ESTALE if that is gone.
func (t *Table) Node(id uint64) (*Node, error) {
	t.purge(t.Known(id))
	if n := t.Known(id); n != nil {
		return n, nil
	}
	if !t.config.Store.ByID || !store.IsID(id) {
		return nil, unix.ESTALE
	}
	fd, err := t.config.Store.Open(id, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	// An inode without a name or a node was collected, and is still being freed.
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Nlink == 0 && !t.stateLost {
		return nil, unix.ESTALE
	}
	return t.AddForeign(id, &st), nil
}

// Open returns a new descriptor of n, or ESTALE if n is gone.
func (t *Table) Open(n *Node, flags int) (int, error) {
	if flags&unix.O_PATH == 0 {
		flags |= unix.O_NONBLOCK // never wait for somebody's lease
	}
	switch {
	case t.config.Store.ByID && n != t.Root:
		return t.config.Store.Open(n.ID, flags)
	case n.FD >= 0:
		return store.Reopen(int(n.FD), flags)
	}
	fd, err := t.find(n, 0)
	if err != nil || flags == unix.O_PATH {
		return fd, err
	}
	defer unix.Close(fd)
	return store.Reopen(fd, flags)
}

// find opens n with O_PATH by walking down its names.
func (t *Table) find(n *Node, depth int) (int, error) {
	if n.FD >= 0 {
		return unix.FcntlInt(uintptr(n.FD), unix.F_DUPFD_CLOEXEC, 0)
	}
	for _, name := range n.Names {
		if depth > t.maxDepth() {
			break
		}
		dir, err := t.find(name.Dir, depth+1)
		fd := -1
		if err == nil {
			fd, err = unix.Openat(dir, name.Base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
			unix.Close(dir)
		}
		var st unix.Stat_t
		switch {
		case err == nil && unix.Fstat(fd, &st) == nil && st.Ino == n.ID:
			return fd, nil
		case err == nil:
			unix.Close(fd)
		case !isGone(err):
			return -1, err
		}
		if n.IsDir() {
			break // a directory has one name
		}
	}
	return -1, unix.ESTALE
}

func isGone(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) }

// Inode is a node with a descriptor of it, which may be O_PATH.
type Inode struct {
	Node *Node
	FD   int
	// Owned says that Close closes FD. Otherwise FD is the node's, and is not
	// valid after stepping aside.
	Owned bool
}

// Close ends the use of the descriptor.
func (i Inode) Close() {
	if i.Owned {
		unix.Close(i.FD)
	}
}

// Name returns a name in the directory i.
func (i Inode) Name(base string) Name { return Name{i.Node, base} }

// Borrow returns the node with this id and a descriptor for one operation.
func (t *Table) Borrow(id uint64) (Inode, error) {
	n, err := t.Node(id)
	if err != nil {
		return Inode{}, err
	}
	if n.FD >= 0 {
		return Inode{Node: n, FD: int(n.FD)}, nil
	}
	fd, err := t.Open(n, unix.O_PATH)
	return Inode{Node: n, FD: fd, Owned: err == nil}, err
}

// OpenRegular returns the regular file with this id and a new descriptor of it.
func (t *Table) OpenRegular(id uint64, flags int) (Inode, error) {
	n, err := t.Node(id)
	if err != nil {
		return Inode{}, err
	}
	if !n.IsRegular() {
		return Inode{}, unix.EINVAL
	}
	fd, err := t.Open(n, flags)
	return Inode{Node: n, FD: fd, Owned: err == nil}, err
}

// Stat returns the node with this id, and fills st for it.
func (t *Table) Stat(id uint64, st *unix.Stat_t) (*Node, error) {
	i, err := t.Borrow(id)
	if err != nil {
		return nil, err
	}
	defer i.Close()
	return i.Node, unix.Fstat(i.FD, st)
}
