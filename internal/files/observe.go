package files

import (
	"errors"
	"iter"
	"maps"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files/lease"
	"shmgc/internal/files/store"
)

// This file is for an engine that is not asked about each change of the store,
// but hears of it afterwards.

// Observe looks a name up in the store, and returns the id and st of what it leads
// to. If that is not the node that the table had there, the name is dropped and
// that node is returned as lost, even with an error.
func (t *Table) Observe(dirID uint64, base string, st *unix.Stat_t) (name Name, lost *Node, id uint64, err error) {
	if known := t.nodes[dirID]; known != nil {
		name = Name{known, base}
	}
	dir, err := t.Borrow(dirID)
	if err == nil {
		defer dir.Close()
		name = dir.Name(base)
		id, err = t.config.Store.Identify(dir.FD, base, st)
	}
	if err != nil && !isGone(err) {
		return name, nil, 0, err
	}
	if had := t.names[name]; had != nil && (err != nil || had.ID != id) {
		lost = had
		t.DropName(name)
		t.config.Collector.Changed(&had.Object)
	}
	if err != nil {
		t.Vacated(name.Dir)
	}
	return name, lost, id, err
}

// Unlinked reports whether n has no name in the store any more. Where that is
// not opened by id, only the names that the table has are looked at.
func (t *Table) Unlinked(n *Node) bool {
	var st unix.Stat_t
	fd, err := t.Open(n, unix.O_PATH)
	if err == nil {
		err = unix.Fstat(fd, &st)
		unix.Close(fd)
	}
	return errors.Is(err, unix.ESTALE) || err == nil && st.Nlink == 0
}

// DropTree is Drop for a node that was removed, and for what the table still has below it.
// A node there that loses its last name is left in the table if spares says so.
func (t *Table) DropTree(n *Node, spares func(Name, *Node) bool) {
	for name, below := range t.names {
		if n.children == 0 {
			break
		}
		if name.Dir == n {
			t.DropName(name)
			if len(below.Names) == 0 && !spares(name, below) && t.Unlinked(below) {
				t.DropTree(below, spares)
			}
		}
	}
	t.Drop(n)
}

// EnterDirectory records the one name of a directory.
func (t *Table) EnterDirectory(id uint64, name Name) *Node {
	n := t.Ensure(id, unix.S_IFDIR)
	if !n.Tracked() {
		t.config.Collector.Track(&n.Object, gc.Special, nil)
	}
	if t.names[name] != n {
		t.dropNames(n)
		t.addName(n, name)
		t.named(n, name)
		if n.children > 0 {
			t.config.Collector.Reconsider() // what is below may have left a pin or a keep=
		}
	}
	return n
}

// Walk goes through the store. It enters the directories and files that were made unseen. With
// recovers it settles the removals that were cut short. It returns the highest inode number.
func (t *Table) Walk(progress func(), recovers bool) (highest uint64) {
	var aliases []lease.Place
	seen := 0
	for todo := []*Node{t.Root}; len(todo) > 0; todo = todo[1:] {
		fd, err := t.Open(todo[0], unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			continue // the files below it are kept
		}
		for d := range (&store.Stream{FD: fd}).All() {
			if seen++; seen%1024 == 0 {
				progress()
			}
			name, isDir := Name{todo[0], d.Name}, d.Mode&unix.S_IFMT == unix.S_IFDIR
			highest = max(highest, d.Ino)
			isOurs := t.config.Store.ByID || t.nodes[d.Ino] != nil && t.nodes[d.Ino].Collectable() // or else another job's
			if recovers && !isDir && lease.IsAlias(d.Name) && isOurs {
				aliases = append(aliases, t.place(name, d.Ino))
			}
			if d.Mode&unix.S_IFMT == unix.S_IFREG && !lease.IsAlias(d.Name) {
				t.discover(name) // or else a rename over it would go unnoticed
			}
			if isDot(d.Name) || !isDir {
				continue
			}
			var st unix.Stat_t
			id, err := t.config.Store.Identify(fd, d.Name, &st)
			if err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR && (t.nodes[id] != nil || t.config.Watch.Missed(&st)) {
				todo = append(todo, t.EnterDirectory(id, name))
			}
		}
		unix.Close(fd)
	}
	lease.Recover(aliases, progress)
	return highest
}

// DropUnlinked forgets the nodes whose removal was not heard of.
func (t *Table) DropUnlinked(progress func()) {
	seen := 0
	for _, n := range t.nodes {
		if seen++; seen%256 == 0 {
			progress()
		}
		if n != t.Root && t.Unlinked(n) {
			t.DropTree(n, func(Name, *Node) bool { return false })
		}
	}
}

// All yields the nodes.
func (t *Table) All() iter.Seq[*Node] { return maps.Values(t.nodes) }

// MarkAll sets flags of every file that might be collected.
func (t *Table) MarkAll(flags gc.Flags) {
	for _, n := range t.nodes {
		if n.Collectable() {
			t.config.Collector.Mark(&n.Object, flags)
		}
	}
}

// Untrack has the collector drop all nodes, because the table is about to go.
func (t *Table) Untrack() {
	for _, n := range t.nodes {
		t.config.Collector.Drop(&n.Object)
	}
}
