package files

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files/store"
	"shmgc/internal/holders"
)

// Tell is the one way in for what a process has done to a file. Package gc says
// what that means. The table fills in what it knows itself: the file's type, its
// name unless the act has one, and whether the process is its maker.
func (t *Table) Tell(n *Node, act gc.Act, who holders.Sighting) {
	c, o := t.config.Collector, &n.Object
	act.Type = types[n.Type]
	if act.Name == "" && len(n.Names) > 0 {
		act.Name, act.InRoot = n.Names[0].Base, n.Names[0].Dir == t.Root
	}
	if act.Deed == gc.Made && !n.Collectable() {
		t.begin(n, act, who)
	}
	if !n.Tracked() || n.Flags&gc.Special != 0 {
		return
	}
	act.ByMaker = c.Made(o, who.Holder)
	act.OlderThanSight = who.Holder.StartedBefore(t.blindUntil)
	meaning := act.Mean(n.Flags)
	c.SetFlags(o, meaning.Flags)
	if meaning.Holds {
		delete(t.surveyor.waiting, n)
		c.HoldSighted(o, who, meaning.Role)
	}
	if act.Deed == gc.Made || act.Deed == gc.Opened {
		return
	}
	t.joinDirectories(n) // it may have turned out to be plain
}

func (t *Table) joinDirectories(n *Node) {
	for _, name := range n.Names[:min(len(n.Names), fewNames)] {
		t.joinDirectory(n, name)
	}
}

// Recognize looks at how a segment starts, and reports whether that makes it a plain file. fd may be O_PATH.
func (t *Table) Recognize(n *Node, fd int) bool {
	flags := n.Flags.ByContents(func() []byte { return startOf(fd) })
	if flags != 0 {
		t.config.Collector.Mark(&n.Object, flags)
		t.joinDirectories(n)
	}
	return flags != 0
}

// startOf returns zeros for what it cannot read.
func startOf(fd int) []byte {
	start := make([]byte, gc.StartLength)
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK|unix.O_NOATIME)
	if errors.Is(err, unix.EBADF) { // it is O_PATH
		if fd, err = store.Reopen(fd, unix.O_RDONLY|unix.O_NONBLOCK); err != nil {
			return start
		}
		defer unix.Close(fd)
		return startOf(fd)
	}
	_, _ = unix.Pread(fd, start, 0)
	return start
}

// begin starts to track a file that was just made.
func (t *Table) begin(n *Node, act gc.Act, maker holders.Sighting) {
	if maker.Unsure {
		maker.Holder = nil
	}
	t.config.Collector.Drop(&n.Object)
	t.config.Collector.Track(&n.Object, act.Birth(), maker.Holder)
}

var types = map[uint16]gc.Type{
	unix.S_IFREG: gc.Regular, unix.S_IFDIR: gc.Directory, unix.S_IFSOCK: gc.Socket, unix.S_IFIFO: gc.FIFO,
	unix.S_IFLNK: gc.Symlink, unix.S_IFCHR: gc.Device, unix.S_IFBLK: gc.Device,
}

// OpenedWith returns what the flags of an open say.
func OpenedWith(flags uint32) gc.Act {
	access := [...]gc.Access{unix.O_RDONLY: gc.ForReading, unix.O_WRONLY: gc.ForWriting, unix.O_RDWR: gc.ForBoth, unix.O_ACCMODE: gc.ForBoth}
	return gc.Act{Deed: gc.Opened, Access: access[flags&unix.O_ACCMODE], NoFollow: flags&unix.O_NOFOLLOW != 0}
}

// Naming returns the act that gives n, which is like st, a name.
func (t *Table) Naming(deed gc.Deed, n *Node, name Name, st *unix.Stat_t) gc.Act {
	act := gc.Act{Deed: deed, Name: name.Base, InRoot: name.Dir == t.Root, Size: st.Size, Untouched: st.Blocks == 0}
	if len(n.Names) > 0 {
		act.OldName = n.Names[0].Base
	}
	return act
}
