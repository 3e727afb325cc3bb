package files

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/files/store"
)

// census counts the regular files. However deep the tree, it has one
// directory open at a time, and goes back up by "..".
type census struct {
	table   *Table
	total   control.Census
	counted map[uint64]bool // the inode numbers of those that have several names
}

// level is a directory on the way down.
type level struct {
	node  *Node // nil if the table does not have it
	inode uint64
	todo  []string // its subdirectories
}

// IncompleteCensus is the warning for a census that did not get to every file.
const IncompleteCensus = "these counts leave some directories out, which could not be opened or were being moved; ask again"

// censusTries is how often a census starts over because a directory was moved under it.
const censusTries = 3

// Census is Count by state alone.
func (t *Table) Census() (total control.ByState, complete bool) {
	counted, complete := t.Count()
	return counted.ByState, complete
}

// Count counts the regular files, and says whether it got to all of them. It is
// called without the lock, and takes it for one file at a time.
func (t *Table) Count() (total control.Census, complete bool) {
	for try := 0; try < censusTries && !complete; try++ {
		c := &census{table: t, counted: map[uint64]bool{}}
		complete = c.walk()
		total = c.total
	}
	return total, complete
}

func openDirectory(parent int, base string) (int, error) {
	return unix.Openat(parent, base, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func (c *census) walk() (complete bool) {
	fd, err := openDirectory(c.table.config.Store.Root, ".")
	if err != nil {
		return false
	}
	defer func() { unix.Close(fd) }()
	complete = true
	for levels := []level{c.read(fd, c.table.Root)}; ; {
		at := &levels[len(levels)-1]
		if len(at.todo) > 0 {
			name := Name{at.node, at.todo[0]}
			at.todo = at.todo[1:]
			below, err := openDirectory(fd, name.Base)
			if err != nil {
				complete = complete && (isGone(err) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP))
				continue
			}
			var node *Node
			c.table.config.State.Do(func() { node = c.table.names[name] })
			next := c.read(below, node)
			if len(next.todo) == 0 {
				unix.Close(below)
				continue
			}
			unix.Close(fd)
			fd, levels = below, append(levels, next)
			continue
		}
		levels = levels[:len(levels)-1]
		if len(levels) == 0 {
			return complete
		}
		above, err := openDirectory(fd, "..")
		if err != nil {
			return false
		}
		unix.Close(fd)
		fd = above
		if inodeOf(fd) != levels[len(levels)-1].inode {
			return false
		}
	}
}

func inodeOf(fd int) uint64 {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st) // cannot fail on an open directory
	return st.Ino
}

// read counts the files in an open directory.
func (c *census) read(fd int, dir *Node) level {
	found := level{node: dir, inode: inodeOf(fd)}
	for d := range (&store.Stream{FD: fd}).All() {
		var st unix.Stat_t
		if isDot(d.Name) || c.counted[d.Ino] || store.Stat(fd, d.Name, &st) != nil {
			continue
		}
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFREG:
			c.count(Name{dir, d.Name}, &st)
		case unix.S_IFDIR:
			found.todo = append(found.todo, d.Name)
		}
	}
	return found
}

func (c *census) count(name Name, st *unix.Stat_t) {
	t := c.table
	t.config.State.Lock()
	defer t.config.State.Unlock()
	o, facts := t.objectAt(name, st)
	state, _ := report.Standing(t.config.Collector, o, facts)
	c.total.Add(state, st.Uid, st.Blocks*512)
	if st.Nlink > 1 {
		c.counted[st.Ino] = true
	}
}
