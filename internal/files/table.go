// Package files is what a daemon knows of one tmpfs, the store: its inodes and
// their names, which of them are pinned, and how they are listed and collected.
// It knows nothing of FUSE.
//
// The store is the truth. It may change without the daemon's knowledge, which is
// called "behind the mount" here, so a name is verified before anything depends on it.
//
// Everything here runs with the lock of package state held, unless it says otherwise.
package files

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files/store"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// Engine is whatever shows the store to programs.
type Engine interface {
	// LetGo closes all that the engine has open of n, which would count as a use.
	LetGo(n *Node)
	// Stale says that n was changed, or removed, by other means than a client's request.
	Stale(n *Node)
}

// Watch is what a Table needs of an engine that hears of changes afterwards.
type Watch interface {
	// Missed reports whether no news will come of the making of an inode.
	Missed(st *unix.Stat_t) bool
}

// Config is what a Table is made of.
type Config struct {
	Store     *store.Store
	State     *state.State
	Holders   *holders.Table
	History   *history.History
	Collector *collector.Collector
	Engine    Engine
	// Watch is set if programs use the store itself, and the engine only hears of that.
	Watch Watch
	// Otherwise Device is that of the filesystem through which the engine shows the
	// store, and Top the directory of that in which it does, with its slash.
	Device uint64
	Top    string
}

// Table has a Node for each inode that a client knows, or that has something to
// remember. Where the store opens by id, a missing Node can be made again from its id.
type Table struct {
	config Config
	source collector.SourceID
	Root   *Node

	// INVARIANT: each node is under its ID, and the root is one of them.
	nodes map[uint64]*Node
	// INVARIANT: names[name] == n exactly when name is in n.Names, and then n and name.Dir are in nodes.
	// INVARIANT: a node's children is the number of names whose Dir it is.
	names map[Name]*Node
	// INVARIANT: places has exactly the names that are at index fewNames or later of a node's Names, with that index.
	places map[Name]int

	// INVARIANT: each key of sockets is in nodes. See Bound.
	sockets  map[*Node]uint64
	surveyor surveyor
	audits   map[*Node]audit // dropped when the node gains a name
	closes   closes
	walk     walk

	pathBuffer []byte // for Path

	// blindUntil is when files may last have been made unseen: see NoteBlindness.
	blindUntil uint64
	// stateLost says that clients may know nodes that the table does not.
	stateLost bool
}

// fewNames is how many of a node's names are searched one by one.
const fewNames = 16

// Node is an inode of the store. Its ID is the one that package store gives it.
type Node struct {
	collector.Object
	Names    []Name // as last seen
	children int32
	Owner    uint32 // as last seen
	Type     uint16 // the S_IFMT bits
	Unlinked bool   // has no name in the store
	Large    bool   // as last seen: freeing it takes a while

	// The engine maintains the rest.

	FD       int32 // a descriptor that the table may borrow, or -1
	Handles  int32 // open files of clients
	Lookups  int32 // that the kernel has not forgotten; a successor counts from 0
	Wanted   bool  // a client has found it, and is about to use it
	NoXattrs bool  // made by this worker, and never given an attribute
}

// Name is a name in a directory.
type Name struct {
	Dir  *Node
	Base string
}

// Key returns what the history calls the name.
func (name Name) Key() history.NameKey { return keyOf(name.Dir.Source, name.Dir.ID, name.Base) }

// KeyOf is Key for a name in the directory with this id, which may be gone.
func (t *Table) KeyOf(dir uint64, base string) history.NameKey { return keyOf(t.source, dir, base) }

// keyOf keeps a watcher's stores apart, whose roots all have the same id.
func keyOf(source collector.SourceID, dir uint64, base string) history.NameKey {
	return history.KeyOf(dir+uint64(source)<<40, base)
}

// New returns a Table that knows only its root, and adds it to the state and the collector.
func New(config Config) *Table {
	t := NewPart(collector.Files, config)
	config.Collector.SetSource(collector.Files, t)
	config.State.Add(t)
	return t
}

// NewPart is New for one of several tables, which the engine saves and inspects.
func NewPart(source collector.SourceID, config Config) *Table {
	t := &Table{config: config, source: source, nodes: map[uint64]*Node{}, names: map[Name]*Node{}, places: map[Name]int{}}
	t.sockets, t.audits = map[*Node]uint64{}, map[*Node]audit{}
	t.surveyor = surveyor{waiting: map[*Node]bool{}, entered: map[*Node]time.Duration{}}
	t.Root = t.Ensure(store.RootID, unix.S_IFDIR)
	t.Root.FD = int32(config.Store.Root)
	config.Collector.Track(&t.Root.Object, gc.Special, nil)
	return t
}

// Govern gives all that is in the table, now and later, a policy of its own.
func (t *Table) Govern(p *gc.Policy) {
	t.config.Collector.GovernNew(t.source, p)
	for _, n := range t.nodes {
		t.config.Collector.Govern(&n.Object, p)
	}
}

func (t *Table) policy() *gc.Policy { return t.config.Collector.PolicyOf(&t.Root.Object) }

// IsDir reports whether n is a directory.
func (n *Node) IsDir() bool { return n.Type == unix.S_IFDIR }

// IsRegular reports whether n is a regular file.
func (n *Node) IsRegular() bool { return n.Type == unix.S_IFREG }

// IsFIFO reports whether n is a FIFO.
func (n *Node) IsFIFO() bool { return n.Type == unix.S_IFIFO }

// Collectable reports whether n is of a type that may go, and the daemon saw it being made.
func (n *Node) Collectable() bool { return n.Tracked() && n.Flags&(gc.Foreign|gc.Special) == 0 }

// Dispensable reports whether n has nothing that would be lost with it.
func (n *Node) Dispensable() bool {
	return n.Unlinked || !n.Collectable() && n.Flags&gc.AnyPin == 0 && n.children == 0 && n.Fellow() == nil && n.SetFiles() == 0
}

// Saw takes in a new reading of n's attributes.
func (n *Node) Saw(st *unix.Stat_t) {
	n.Owner = st.Uid
	n.Large = st.Blocks*512 >= store.Large || st.Size >= store.Large
}

// Known returns the node with this id, or nil.
func (t *Table) Known(id uint64) *Node {
	if id == store.TopID {
		return t.Root
	}
	return t.nodes[id]
}

// At returns the node that had this name when last seen, or nil.
func (t *Table) At(name Name) *Node { return t.names[name] }

// Ensure returns the node with this id, and adds it if there is none.
func (t *Table) Ensure(id uint64, mode uint32) *Node {
	n := t.nodes[id]
	if n == nil {
		n = &Node{Type: uint16(mode & unix.S_IFMT), FD: -1}
		n.Source, n.ID = t.source, id
		t.nodes[id] = n
		t.saveNode(n)
	}
	return n
}

// AddForeign adds a node for an inode whose making the daemon did not see.
func (t *Table) AddForeign(id uint64, st *unix.Stat_t) *Node {
	n := t.Ensure(id, st.Mode)
	t.config.Collector.Track(&n.Object, gc.Foreign|flagsOfType(st.Mode), nil)
	return n
}

func flagsOfType(mode uint32) gc.Flags {
	if mode&unix.S_IFMT == unix.S_IFREG {
		return 0
	}
	return gc.Special
}

// Drop forgets n, which has no handles.
func (t *Table) Drop(n *Node) {
	t.config.Engine.LetGo(n)
	t.dropNames(n)
	t.config.Collector.Drop(&n.Object)
	delete(t.sockets, n)
	delete(t.audits, n)
	delete(t.surveyor.waiting, n)
	delete(t.surveyor.entered, n)
	if n.children == 0 && t.nodes[n.ID] == n { // else it stays to give their paths
		delete(t.nodes, n.ID)
		t.config.State.Journal.Append(&journal.NodeGone{In: t.in(), ID: n.ID})
	}
}

func (t *Table) addName(n *Node, name Name) {
	if old := t.names[name]; old == n {
		return
	} else if old != nil {
		t.DropName(name)
	}
	t.names[name] = n
	delete(t.audits, n)
	if len(n.Names) >= fewNames {
		t.places[name] = len(n.Names)
	}
	n.Names = append(n.Names, name)
	name.Dir.children++
	t.saveName(n, name)
}

// DropName takes a name out of the table, if it is there.
func (t *Table) DropName(name Name) {
	n := t.names[name]
	if n == nil {
		return
	}
	t.takeOut(n, name)
	name.Dir.children--
	delete(t.names, name)
	t.config.State.Journal.Append(&journal.NameGone{In: t.in(), Dir: name.Dir.ID, Base: name.Base})
}

// takeOut removes one of n.Names, in a time that does not grow with their number.
func (t *Table) takeOut(n *Node, name Name) {
	i, isPlaced := t.places[name]
	if !isPlaced {
		i = slices.Index(n.Names, name)
	}
	if last := len(n.Names) - 1; last >= fewNames { // that one fills the gap
		moved := n.Names[last]
		n.Names[i], t.places[moved] = moved, i
		if i < fewNames {
			delete(t.places, moved)
		}
		i = last
	}
	delete(t.places, name)
	n.Names = slices.Delete(n.Names, i, i+1)
}

func (t *Table) dropNames(n *Node) {
	for len(n.Names) > 0 {
		t.DropName(n.Names[0])
	}
}

// Check implements state.Part.
func (t *Table) Check() error {
	children, names := map[*Node]int32{}, 0
	for name, n := range t.names {
		if t.nodes[n.ID] != n || t.nodes[name.Dir.ID] != name.Dir {
			return fmt.Errorf("the name %q refers to a node that was dropped", name.Base)
		}
		children[name.Dir]++
	}
	for id, n := range t.nodes {
		if n.ID != id || n.children != children[n] {
			return fmt.Errorf("node %d is under id %d, and counts %d of its %d children", n.ID, id, n.children, children[n])
		}
		for i, name := range n.Names {
			if place, isPlaced := t.places[name]; isPlaced != (i >= fewNames) || isPlaced && place != i {
				return fmt.Errorf("name %d of node %d is placed at %d", i, id, place)
			}
			if t.names[name] != n {
				return fmt.Errorf("node %d has the name %q, and the table does not say so", id, name.Base)
			}
		}
		names += len(n.Names)
	}
	if names != len(t.names) || t.nodes[store.RootID] != t.Root {
		return fmt.Errorf("the nodes have %d of the %d names, or the root is missing", names, len(t.names))
	}
	return nil
}
