package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/control"
	"shmgc/internal/files/store"
)

// list answers shmgc ls with a page of one directory. The kernel has checked
// that the caller may read it.
func (f *filesystem) list(h *fuse.InHeader, cursor uint64) ([]byte, error) {
	f.Collector.Refresh()
	var st unix.Stat_t
	dir, err := f.stat(h.NodeId, &st)
	if err != nil {
		return nil, err
	}
	// Sizes and owners take the right to search, which the kernel has not checked.
	viewer := collector.Viewer(h.Uid)
	if st.Mode&0o044>>2&^st.Mode != 0 && !viewer.Owns(st.Uid) {
		return nil, unix.EACCES
	}
	fd, err := f.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	entries, err := (&stream{fd: fd}).read(cursor, make([]byte, 8192))
	var page control.PageWriter
	empty := true
	for d := range entries {
		empty = false
		if entry, ok := f.describe(link{dir, d.Name}, fd, viewer); !ok {
			page.Skip(d.Off)
		} else if !page.Add(entry, d.Off) {
			break
		}
	}
	if empty {
		page.Finish(cursor)
	}
	return page.Bytes(), err
}

func (f *filesystem) describe(l link, dir int, viewer collector.Viewer) (e control.Entry, ok bool) {
	if n := f.names[l]; n != nil {
		f.Collector.Settle(n)
	}
	var st unix.Stat_t
	if l.name == "." || l.name == ".." || store.Stat(dir, l.name, &st) != nil {
		return e, false
	}
	e = control.Entry{
		Kind: control.KindFile, Name: control.NameOf(l.name), Type: typeNames[st.Mode&unix.S_IFMT],
		Size: st.Size, Allocated: st.Blocks * 512, UID: st.Uid,
		Modified: control.TimeOf(st.Mtim.Unix()),
	}
	thing, facts := f.thingAt(l, &st)
	f.Collector.Describe(&e, thing, facts, viewer)
	return e, true
}

var typeNames = map[uint32]string{
	unix.S_IFREG: "regular", unix.S_IFDIR: "directory", unix.S_IFLNK: "symlink", unix.S_IFSOCK: "socket",
	unix.S_IFIFO: "fifo", unix.S_IFCHR: "device", unix.S_IFBLK: "device",
}

// thingAt returns what is tracked of the inode st, found at l, or nil.
func (f *filesystem) thingAt(l link, st *unix.Stat_t) (collector.Thing, gc.Facts) {
	n := f.names[l]
	if n == nil || !store.Same(n.id, st) {
		return nil, gc.Facts{Flags: special(st.Mode)}
	}
	facts := f.facts(n)
	if n.kind == unix.S_IFREG && len(n.links) < int(st.Nlink) {
		facts.Flags |= gc.Moved
	}
	return n, facts
}

// setPin answers shmgc pin and unpin.
func (f *filesystem) setPin(h *fuse.InHeader, value string) error {
	var st unix.Stat_t
	n, err := f.stat(h.NodeId, &st)
	switch {
	case err != nil:
		return err
	case value != "0" && value != "1":
		return unix.EINVAL
	case !collector.Viewer(h.Uid).Owns(st.Uid):
		return unix.EPERM
	}
	f.Collector.Mark(n, gc.Pinned, value == "1")
	if n.kind == unix.S_IFDIR {
		f.Collector.Reconsider()
	}
	return nil
}

// Census counts the regular files by state. It is called without the lock, and
// takes it for a few files at a time.
func (f *filesystem) Census() (total control.ByState) {
	linked := map[uint64]bool{}
	var walk func(parent int, name string, dir *node, depth int)
	walk = func(parent int, name string, dir *node, depth int) {
		fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return
		}
		defer unix.Close(fd)
		for s, buf, more := (&stream{fd: fd}), make([]byte, 4096), true; more; {
			entries, _ := s.read(s.offset, buf)
			more = false
			for d := range entries {
				var st unix.Stat_t
				if more = true; d.Name == "." || d.Name == ".." || store.Stat(fd, d.Name, &st) != nil {
					continue
				}
				f.Collector.Lock()
				n := f.names[link{dir, d.Name}]
				state, _ := f.Collector.Standing(f.thingAt(link{dir, d.Name}, &st))
				f.Collector.Unlock()
				switch kind := st.Mode & unix.S_IFMT; {
				case kind == unix.S_IFDIR && depth < maxCensusDepth:
					walk(fd, d.Name, n, depth+1)
				case kind == unix.S_IFREG && !linked[st.Ino]:
					total.Add(state, st.Blocks*512)
					if st.Nlink > 1 {
						linked[st.Ino] = true
					}
				}
			}
		}
	}
	walk(f.Store.Root, ".", f.root, 0)
	return total
}

// maxCensusDepth bounds the descriptors that a census holds.
const maxCensusDepth = 64
