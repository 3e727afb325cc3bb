package fs

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files/store"
	"shmgc/internal/state/journal"
)

// node is an inode that the kernel knows, or that has something to remember.
// Where the store opens by id, a missing node can be made again from its id.
type node struct {
	collector.Item
	fs    *filesystem
	id    uint64
	links []link // as last seen; the store may have changed behind the mount's back

	lookups  int32  // that the kernel has not forgotten; a successor counts from 0
	children int32  // links whose dir it is
	handles  int32  // open files
	backing  int32  // the passthrough registration, or 0
	fd       int32  // or -1
	payer    uint32 // whose share of descriptors fd is from
	owner    uint32 // as last seen
	kind     uint16 // the S_IFMT bits

	unlinked bool // has no name in the store
	large    bool // when last seen
	kept     bool // the supervisor has a copy of fd
	idle     bool // is in pins.idle
	wanted   bool // found by a retry after ESTALE; see noteRetry
	noXattrs bool // made by this worker and never given an attribute
}

// link is a name in a directory.
type link struct {
	dir  *node
	name string
}

func (l link) key() collector.NameKey { return collector.KeyOf(l.dir.id, l.name) }

func (n *node) Ref() (source, key uint64) { return collector.SourceFiles, n.id }

// tracked reports whether n is a regular file that was made through the mount.
func (n *node) tracked() bool {
	return n.State() != gc.Untracked && n.Flags&(gc.Foreign|gc.Special) == 0
}

func (f *filesystem) addNode(id uint64, mode uint32) *node {
	n := &node{fs: f, id: id, kind: uint16(mode & unix.S_IFMT), fd: -1}
	f.nodes[id] = n
	f.saveNode(n)
	return n
}

func (f *filesystem) saveNode(n *node) {
	f.Collector.Journal.Put(journal.Node, n.id, uint64(n.kind), journal.Bit(n.unlinked))
}

// addForeign adds a node for an inode that was not made through the mount.
func (f *filesystem) addForeign(id uint64, st *unix.Stat_t) *node {
	n := f.addNode(id, st.Mode)
	f.Collector.Track(n, gc.Foreign|special(st.Mode), nil)
	return n
}

func special(mode uint32) gc.Flags {
	if mode&unix.S_IFMT == unix.S_IFREG {
		return 0
	}
	return gc.Special
}

// dropNode forgets n, which has no handles.
func (f *filesystem) dropNode(n *node) {
	f.unpin(n)
	for len(n.links) > 0 {
		f.dropLink(n.links[0])
	}
	f.Collector.Drop(n)
	if n.children == 0 { // else it stays to give their paths
		delete(f.nodes, n.id)
		f.Collector.Journal.Put(journal.NodeGone, n.id)
	}
}

func (f *filesystem) addLink(n *node, l link) {
	if old := f.names[l]; old != n {
		if old != nil {
			f.dropLink(l)
		}
		f.names[l], n.links = n, append(n.links, l)
		l.dir.children++
		f.saveLink(n, l)
	}
}

func (f *filesystem) saveLink(n *node, l link) {
	f.Collector.Journal.Begin(journal.Link).Uint(n.id, l.dir.id).Text(l.name).End()
}

func (f *filesystem) dropLink(l link) {
	if n := f.names[l]; n != nil {
		i := slices.Index(n.links, l)
		n.links = slices.Delete(n.links, i, i+1)
		l.dir.children--
		delete(f.names, l)
		f.Collector.Journal.Begin(journal.Unlink).Uint(l.dir.id).Text(l.name).End()
	}
}

// node returns the node that a request names.
func (f *filesystem) node(id uint64) (*node, error) {
	if n := f.nodes[id]; n != nil {
		return n, nil
	}
	if !f.Store.ByID || isGhost(id) {
		return nil, unix.ESTALE
	}
	fd, err := f.Store.Open(id, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	// An inode without a name or a node was collected, and is still being freed.
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Nlink == 0 && !f.stateLost {
		return nil, unix.ESTALE
	}
	return f.addForeign(id, &st), nil
}

// open returns a new descriptor of n, or ESTALE if n is gone.
func (f *filesystem) open(n *node, flags int) (int, error) {
	if flags&unix.O_PATH == 0 {
		flags |= unix.O_NONBLOCK // never wait for somebody's lease
	}
	switch {
	case f.Store.ByID && n != f.root:
		return f.Store.Open(n.id, flags)
	case n.fd >= 0:
		return store.Reopen(int(n.fd), flags)
	}
	fd, err := f.find(n, 0)
	if err != nil || flags == unix.O_PATH {
		return fd, err
	}
	defer unix.Close(fd)
	return store.Reopen(fd, flags)
}

// maxDepth ends a walk up the table, where changes behind the mount's back may
// have left a cycle.
const maxDepth = unix.PathMax / 2

// find opens n with O_PATH by walking down its names.
func (f *filesystem) find(n *node, depth int) (int, error) {
	if n.fd >= 0 {
		return unix.FcntlInt(uintptr(n.fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	for _, l := range n.links {
		if depth > maxDepth {
			break
		}
		dir, err := f.find(l.dir, depth+1)
		fd := -1
		if err == nil {
			fd, err = unix.Openat(dir, l.name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
			unix.Close(dir)
		}
		var st unix.Stat_t
		switch {
		case err == nil && unix.Fstat(fd, &st) == nil && st.Ino == n.id:
			return fd, nil
		case err == nil:
			unix.Close(fd)
		case !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE):
			return -1, err
		}
		if n.kind == unix.S_IFDIR {
			break // a directory has one name
		}
	}
	return -1, unix.ESTALE
}

// inode is a node with a descriptor of it, which may be O_PATH.
type inode struct {
	*node
	fd    int
	owned bool
}

// borrow returns the node with this id and a descriptor for one operation. The
// descriptor is not valid after stepping aside.
func (f *filesystem) borrow(id uint64) (inode, error) {
	n, err := f.node(id)
	if err != nil {
		return inode{}, err
	}
	if n.fd >= 0 {
		return inode{n, int(n.fd), false}, nil
	}
	fd, err := f.open(n, unix.O_PATH)
	return inode{n, fd, err == nil}, err
}

func (i inode) close() {
	if i.owned {
		unix.Close(i.fd)
	}
}

// openID is open for the node that a request names. It must be a regular file.
func (f *filesystem) openID(id uint64, flags int) (*node, int, error) {
	n, err := f.node(id)
	if err != nil {
		return nil, -1, err
	}
	if n.kind != unix.S_IFREG {
		return nil, -1, unix.EINVAL
	}
	fd, err := f.open(n, flags)
	return n, fd, err
}

// path returns l's path below the mount, and the flags that its directories
// pass down: Pinned, or Moved if the way to the root is not known.
func (f *filesystem) path(l link) (string, gc.Flags) {
	if l.dir == f.root {
		return l.name, f.root.Flags & gc.Pinned
	}
	parts, flags := []string{l.name}, f.root.Flags&gc.Pinned
	for dir := l.dir; dir != f.root; dir = dir.links[0].dir {
		if flags |= dir.Flags & gc.Pinned; len(dir.links) == 0 || len(parts) > maxDepth {
			flags |= gc.Moved
			break
		}
		parts = append(parts, dir.links[0].name)
	}
	slices.Reverse(parts)
	return strings.Join(parts, "/"), flags
}

// facts returns what the rule needs to know of n's names.
func (f *filesystem) facts(n *node) (facts gc.Facts) {
	for _, l := range n.links {
		path, flags := f.path(l)
		facts.Paths, facts.Flags = append(facts.Paths, path), facts.Flags|flags
	}
	return facts
}
