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
	roll    Roll
	counted map[uint64]bool // the inode numbers of those that have several names
}

// Roll is the result of a census.
type Roll struct {
	control.Census
	Complete bool          // it got to every file
	files    []countedFile // the first maxRecounted, and one more
}

type countedFile struct {
	name Name
	stat unix.Stat_t
}

// maxRecounted bounds the memory of a Roll.
const maxRecounted = 64

// CanRecount reports whether the roll has every file.
func (r Roll) CanRecount() bool { return r.Complete && len(r.files) <= maxRecounted }

// Recount returns a roll that CanRecount, with the states that its files have now.
func (t *Table) Recount(r Roll) Roll {
	r.Census = control.Census{}
	for i := range r.files {
		t.addTo(&r.Census, r.files[i].name, &r.files[i].stat)
	}
	return r
}

func (t *Table) addTo(total *control.Census, name Name, st *unix.Stat_t) {
	o, facts := t.objectAt(name, st)
	state, _ := report.Standing(t.config.Collector, o, facts)
	total.Add(state, st.Uid, st.Blocks*512)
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
	roll := t.Count()
	return roll.ByState, roll.Complete
}

// Count counts the regular files. It is called without the lock, and takes it for one file at a time.
func (t *Table) Count() (roll Roll) {
	for try := 0; try < censusTries && !roll.Complete; try++ {
		c := &census{table: t, counted: map[uint64]bool{}}
		isComplete := c.walk()
		roll = c.roll
		roll.Complete = isComplete
	}
	return roll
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
	t.addTo(&c.roll.Census, name, st)
	if len(c.roll.files) <= maxRecounted {
		c.roll.files = append(c.roll.files, countedFile{name, *st})
	}
	if st.Nlink > 1 {
		c.counted[st.Ino] = true
	}
}
