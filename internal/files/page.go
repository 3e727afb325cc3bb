package files

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/files/store"
)

// namesPerPage bounds the names that ListBelow looks at, and so the size of a page.
const namesPerPage = 2048

// ListBelow returns a page of the viewer's own files below the directory top, named
// relative to it, and moves at on. Directories come in the order of their ids.
func (t *Table) ListBelow(top uint64, at *control.Bookmark, viewer report.Viewer) (entries []control.Entry, done bool) {
	var dirs []uint64
	for id, n := range t.nodes {
		if n.IsDir() && id >= at.Dir {
			dirs = append(dirs, id)
		}
	}
	slices.Sort(dirs)
	looked := 0
	for _, id := range dirs {
		if id != at.Dir {
			at.Dir, at.Offset = id, 0
		}
		dir := t.nodes[id]
		prefix, isBelow := t.pathBelow(top, dir)
		if !isBelow {
			continue
		}
		fd, err := t.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			continue // it is gone
		}
		stream := store.Stream{FD: fd}
		for looked < namesPerPage {
			found, _ := stream.Read(at.Offset, 8192)
			if len(found) == 0 {
				break
			}
			for _, d := range found {
				if entry, ok := t.describe(Name{dir, d.Name}, fd, viewer); ok && viewer.Owns(entry.UID) {
					entry.Name = control.NameOf(path.Join(prefix, d.Name))
					entries = append(entries, entry)
				}
				at.Offset = d.Off
			}
			looked += len(found)
		}
		unix.Close(fd)
		if looked >= namesPerPage {
			return entries, false
		}
	}
	return entries, true
}

// pathBelow returns the path from the directory top down to dir, which may be nil.
func (t *Table) pathBelow(top uint64, dir *Node) (below string, ok bool) {
	var parts []string
	for ; dir != nil && dir.ID != top; dir = dir.Names[0].Dir {
		if len(dir.Names) == 0 || len(parts) > t.maxDepth() {
			return "", false
		}
		parts = append(parts, dir.Names[0].Base)
	}
	slices.Reverse(parts)
	return path.Join(parts...), dir != nil
}
