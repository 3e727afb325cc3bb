package files

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files/store"
	"shmgc/internal/state/journal"
)

func (t *Table) in() journal.In { return journal.In{Source: uint64(t.source)} }

func (t *Table) saveNode(n *Node) {
	t.config.State.Journal.Append(&journal.Node{In: t.in(), ID: n.ID, Type: n.Type, Unlinked: n.Unlinked})
}

func (t *Table) saveName(n *Node, name Name) {
	t.config.State.Journal.Append(&journal.Name{In: t.in(), Node: n.ID, Dir: name.Dir.ID, Base: name.Base})
}

// Save implements state.Part. Directories come first, since names refer to them.
func (t *Table) Save() {
	for _, n := range t.nodes {
		if n.children > 0 {
			t.saveNode(n)
		}
	}
	for _, n := range t.nodes {
		if n.children == 0 {
			t.saveNode(n)
		}
		for _, name := range n.Names {
			t.saveName(n, name)
		}
		t.config.Collector.SaveObject(&n.Object)
	}
	for _, n := range t.nodes {
		t.config.Collector.SaveSet(&n.Object)
	}
	t.saveBlindness()
	for n, socket := range t.sockets {
		t.Bound(n, socket)
	}
}

// Restore implements state.Part.
func (t *Table) Restore(record journal.Record) error {
	switch r := record.(type) {
	case *journal.Node:
		n := t.Ensure(r.ID, uint32(r.Type))
		n.Unlinked, n.Large = r.Unlinked, true
	case *journal.NodeGone:
		n := t.nodes[r.ID]
		if n == nil || n == t.Root || n.Tracked() || len(n.Names) > 0 || n.Handles > 0 || n.children > 0 {
			return journal.ErrInconsistent
		}
		delete(t.nodes, n.ID)
		delete(t.sockets, n)
	case *journal.Blind:
		t.blindUntil = r.Until
	case *journal.Bound:
		n := t.nodes[r.Node]
		if n == nil {
			return journal.ErrInconsistent
		}
		t.sockets[n] = r.Socket
	case *journal.Name:
		n, dir := t.nodes[r.Node], t.nodes[r.Dir]
		if n == nil || dir == nil {
			return journal.ErrInconsistent
		}
		t.addName(n, Name{dir, r.Base})
	case *journal.NameGone:
		t.DropName(Name{t.nodes[r.Dir], r.Base})
	default:
		return errors.ErrUnsupported
	}
	return nil
}

// StartOver follows a Restore that could read only the frozen records. It keeps
// for good the files that clients have open, and forgets the other nodes.
func (t *Table) StartOver() {
	t.stateLost = true
	for _, n := range t.nodes {
		switch {
		case n == t.Root:
		case n.Handles == 0 && n.FD < 0:
			t.Drop(n)
		default:
			t.config.Collector.Track(&n.Object, gc.Foreign, nil)
		}
	}
	if !t.config.Store.ByID {
		t.rediscover(t.Root)
	}
}

// rediscover enters all that is below dir in the table. Where the store does not
// open by id, a file that a client knows can be reached only by its name.
func (t *Table) rediscover(dir *Node) {
	fd, err := t.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return
	}
	entries := slices.Collect((&store.Stream{FD: fd}).All()) // what is missed stays stale
	unix.Close(fd)
	for _, d := range entries {
		if isDot(d.Name) {
			continue
		}
		_, n, err := t.Resolve(dir.ID, d.Name, new(unix.Stat_t))
		if err == nil && n.IsDir() {
			t.rediscover(n)
		}
	}
}
