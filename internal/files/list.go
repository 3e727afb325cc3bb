package files

import (
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/files/store"
)

// List returns a page of shmgc ls for a directory that the viewer may read.
func (t *Table) List(dirID, cursor uint64, viewer report.Viewer) ([]byte, error) {
	var st unix.Stat_t
	dir, err := t.Stat(dirID, &st)
	if err != nil {
		return nil, err
	}
	// Sizes and owners take the right to search too.
	readableButNotSearchable := st.Mode&0o044>>2&^st.Mode != 0
	if readableButNotSearchable && !viewer.Owns(st.Uid) {
		return nil, unix.EACCES
	}
	fd, err := t.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	entries, err := (&store.Stream{FD: fd}).Read(cursor, 8192)
	var page control.PageWriter
	for _, d := range entries {
		entry, ok := t.describe(Name{dir, d.Name}, fd, viewer)
		if !ok {
			page.Skip(d.Off)
		} else if !page.Add(entry, d.Off) {
			break
		}
	}
	if len(entries) == 0 {
		page.Finish(cursor)
	}
	return page.Bytes(), err
}

func (t *Table) describe(name Name, dir int, viewer report.Viewer) (e control.Entry, ok bool) {
	if n := t.names[name]; n != nil {
		t.config.Collector.Settle(&n.Object)
	}
	var st unix.Stat_t
	t.purge(t.names[name])
	if isDot(name.Base) || store.Stat(dir, name.Base, &st) != nil {
		return e, false
	}
	e = control.Entry{
		Kind: control.KindFile, Name: control.NameOf(name.Base), Type: typeNames[st.Mode&unix.S_IFMT],
		Size: st.Size, Allocated: st.Blocks * 512, UID: st.Uid,
		Modified: control.TimeOf(st.Mtim.Unix()),
	}
	o, facts := t.objectAt(name, &st)
	report.Describe(&e, t.config.Collector, o, facts, viewer)
	return e, true
}

func isDot(base string) bool { return base == "." || base == ".." }

var typeNames = map[uint32]string{
	unix.S_IFREG: "regular", unix.S_IFDIR: "directory", unix.S_IFLNK: "symlink", unix.S_IFSOCK: "socket",
	unix.S_IFIFO: "fifo", unix.S_IFCHR: "device", unix.S_IFBLK: "device",
}

// objectAt returns what is tracked of the inode st, found under name, or nil.
func (t *Table) objectAt(name Name, st *unix.Stat_t) (*collector.Object, gc.Facts) {
	n := t.names[name]
	if n == nil || !store.Same(n.ID, st) {
		return nil, gc.Facts{Flags: flagsOfType(st.Mode)}
	}
	names := n.Names
	if len(names) > fewNames { // or else a listing of them all would take their number squared
		names = []Name{name}
	}
	facts := t.facts(names)
	facts.Flags |= flagsOfContents(st)
	facts.Partial = len(names) < len(n.Names)
	if n.IsRegular() && len(n.Names) < int(st.Nlink) {
		facts.Flags |= gc.Moved
	}
	return &n.Object, facts
}
