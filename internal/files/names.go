package files

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files/store"
	"shmgc/internal/history"
	"shmgc/internal/holders"
)

// Resolve finds a name in the store, and brings the table up to date with it.
func (t *Table) Resolve(dirID uint64, base string, st *unix.Stat_t) (Name, *Node, error) {
	dir, err := t.Borrow(dirID)
	if err != nil {
		return Name{}, nil, err
	}
	defer dir.Close()
	name := dir.Name(base)
	t.purge(t.names[name])
	if n := t.names[name]; n != nil {
		err := store.Stat(dir.FD, base, st)
		if err == nil && store.Same(n.ID, st) {
			return name, n, nil
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return name, nil, err
		}
		t.LostName(n, name)
	}
	id, err := t.config.Store.Identify(dir.FD, base, st)
	if err != nil {
		return name, nil, err
	}
	n := t.nodes[id]
	switch {
	case n == nil:
		n = t.AddForeign(id, st)
	case n.IsDir():
		t.dropNames(n)
		t.config.Collector.Mark(&n.Object, gc.Moved)
		t.config.Collector.Reconsider()
	default:
		t.config.Collector.Mark(&n.Object, gc.Moved)
	}
	t.GainedName(n, name)
	return name, n, nil
}

// Expected returns the node of a name if the store agrees with the table, and
// otherwise ESTALE. A client's rights were checked against that node, and no other.
func (t *Table) Expected(dir Inode, base string, st *unix.Stat_t) (*Node, error) {
	t.purge(t.names[dir.Name(base)])
	if err := store.Stat(dir.FD, base, st); err != nil {
		return nil, err
	}
	if n := t.names[dir.Name(base)]; n != nil && store.Same(n.ID, st) {
		return n, nil
	}
	return nil, unix.ESTALE
}

// Made records an inode that a client has just made. name.Base is empty for O_TMPFILE.
func (t *Table) Made(id uint64, st *unix.Stat_t, name Name, act gc.Act, maker *holders.Holder) *Node {
	isNew := t.nodes[id] == nil
	n := t.Ensure(id, st.Mode)
	n.NoXattrs = n.NoXattrs || isNew
	act.Deed, act.Name, act.InRoot = gc.Made, name.Base, name.Dir == t.Root
	t.Tell(n, act, holders.Sighting{Holder: maker})
	if name.Base == "" {
		t.setUnlinked(n, true)
	} else {
		t.GainedName(n, name)
	}
	return n
}

// GainedName records that n has this name now.
func (t *Table) GainedName(n *Node, name Name) {
	t.addName(n, name)
	t.config.History.Revive(name.Key())
	t.setUnlinked(n, false)
	t.named(n, name)
}

// Renamed is GainedName for a node that has, or had, another name. n may be nil.
func (t *Table) Renamed(n *Node, to Name) {
	if n == nil {
		return
	}
	t.GainedName(n, to)
	if n.IsDir() {
		t.config.Collector.Reconsider() // what is below may have left a pin or a keep=
	} else {
		t.config.Collector.Changed(&n.Object)
	}
}

// LostName records that a name of n was removed behind the mount.
func (t *Table) LostName(n *Node, name Name) {
	if !n.IsDir() {
		t.Remember(n, name, n.Owner, 0)
	}
	t.DropName(name)
	t.config.Collector.Changed(&n.Object)
	t.Vacated(name.Dir)
	if n.Fellow() != nil && !n.Collectable() && len(n.Names) == 0 && t.config.Store.ByID && t.Unlinked(n) {
		t.LostLastName(n) // no check would find that out, and it keeps its set
	}
}

// Remember has later unlinks of a name of n forgiven.
func (t *Table) Remember(n *Node, name Name, owner uint32, size int64) {
	t.config.History.Remember(name.Key(), history.Removed{Owner: owner, Size: size, Maker: n.Maker, Last: n.Last})
}

// RememberDir has later unlinks of the names that were in the directory n forgiven.
func (t *Table) RememberDir(n *Node, name Name, st *unix.Stat_t) {
	t.config.History.Remember(name.Key(), history.Removed{Owner: st.Uid, Dir: n.ID, Mode: st.Mode, Group: st.Gid})
}

// IsLastName reports whether the inode st has no other name than the one it was found by.
func IsLastName(st *unix.Stat_t) bool { return st.Nlink <= 1 || st.Mode&unix.S_IFMT == unix.S_IFDIR }

// Intrusion is a stranger's attempt to take a name from a node that has a living holder.
type Intrusion struct {
	Node       *Node
	By, Holder *holders.Holder // By is nil if it cannot be identified
}

// Unnamed records that a caller took a name from n, which was like st before. intrusion may be nil.
func (t *Table) Unnamed(n *Node, name Name, st *unix.Stat_t, intrusion *Intrusion) {
	defer t.Vacated(name.Dir)
	if !IsLastName(st) {
		t.DropName(name)
		t.config.Collector.Changed(&n.Object)
		return
	}
	if intrusion != nil && intrusion.Node == n && !intrusion.Holder.IsCgroup() {
		path, _ := t.Path(name)
		t.config.History.Add(history.Event{
			Type: history.UnlinkHeld, Subject: subject(path, st), Class: n.Class(),
			Maker: n.Maker, Heir: n.Heir, Last: intrusion.Holder, By: intrusion.By,
		})
	}
	t.DropName(name)
	t.LostLastName(n)
}

// Refused records that an intrusion on a file like st was refused.
func (t *Table) Refused(intrusion *Intrusion, name Name, st *unix.Stat_t) {
	path, _ := t.Path(name)
	n := intrusion.Node
	t.config.History.Refused(subject(path, st), n.Class(), n.Maker, intrusion.Holder, intrusion.By)
}

// LostLastName records that n has no name any more, so that there is nothing to collect.
func (t *Table) LostLastName(n *Node) {
	t.config.Collector.Drop(&n.Object)
	t.setUnlinked(n, true)
}

func (t *Table) setUnlinked(n *Node, unlinked bool) {
	if n.Unlinked != unlinked {
		n.Unlinked = unlinked
		t.saveNode(n)
	}
}

// Path returns a name's path below the mount, and the flags that its directories
// pass down: pins, or Moved if the way to the root is not known.
func (t *Table) Path(name Name) (string, gc.Flags) {
	flags := t.Root.Flags & gc.AnyPin
	if name.Dir == t.Root {
		return name.Base, flags
	}
	// It is put together from its end, so that a deep tree is climbed only once.
	backward := appendBackward(t.pathBuffer[:0], name.Base)
	for depth, dir := 1, name.Dir; dir != t.Root; depth, dir = depth+1, dir.Names[0].Dir {
		flags |= dir.Flags & gc.AnyPin
		if len(dir.Names) == 0 || depth > t.maxDepth() {
			flags |= gc.Moved
			break
		}
		backward = appendBackward(append(backward, '/'), dir.Names[0].Base)
	}
	slices.Reverse(backward)
	t.pathBuffer = backward
	return string(backward), flags
}

func appendBackward(bytes []byte, text string) []byte {
	for i := len(text) - 1; i >= 0; i-- {
		bytes = append(bytes, text[i])
	}
	return bytes
}

// IsEndOf reports whether name could be where the path ours leads, given that the
// path theirs starts from the same directory and leads to a name in the table too.
// It goes by the table, and says no to a path through a symlink or "..".
func (t *Table) IsEndOf(name Name, ours, theirs string) bool {
	split := func(path string) []string {
		return slices.DeleteFunc(strings.Split(path, "/"), func(part string) bool { return part == "" || part == "." })
	}
	up, down := split(ours), split(theirs)
	for len(up) > 1 && len(down) > 1 && up[0] == down[0] {
		up, down = up[1:], down[1:]
	}
	at := name.Dir
	for _, base := range slices.Backward(up[:len(up)-1]) {
		if len(at.Names) == 0 || at.Names[0].Base != base {
			return false
		}
		at = at.Names[0].Dir
	}
	for _, base := range down {
		at = t.names[Name{at, base}]
		if at == nil {
			return false
		}
	}
	return true
}

// facts returns what the rule needs to know of a file's names.
func (t *Table) facts(names []Name) (facts gc.Facts) {
	for _, name := range names {
		path, flags := t.Path(name)
		facts.Paths = append(facts.Paths, path)
		facts.Flags |= flags
	}
	return facts
}

func subject(path string, st *unix.Stat_t) history.Subject {
	kind := history.File
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		kind = history.Directory
	case unix.S_IFSOCK:
		kind = history.Socket
	}
	return history.Subject{Kind: kind, Name: path, Size: st.Size, Allocated: st.Blocks * 512, Owner: st.Uid}
}
