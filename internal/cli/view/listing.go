package view

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"iter"
	"path"
	"slices"
	"strings"
	"time"

	"shmgc/internal/control"
)

// Listing holds many entries in little memory. Files that were made together
// differ only in a few fields, and share the rest. The zero value is empty.
type Listing struct {
	items  []item
	dirs   map[string]string
	shared map[[sha256.Size]byte]*control.Entry // by the hash of its JSON
	total  control.ByState
}

// item is the fields that differ, and an entry with the rest.
type item struct {
	dir, base       string
	size, allocated int64
	modified        time.Time
	pids            []int32 // of the processes of rest
	rest            *control.Entry
}

// processes returns all that an entry names.
func processes(e *control.Entry) (all []*control.Process) {
	for i := range e.Holders {
		all = append(all, &e.Holders[i])
	}
	return slices.DeleteFunc(append(all, e.Maker, e.Heir), func(p *control.Process) bool { return p == nil })
}

// Add takes over an entry.
func (l *Listing) Add(e control.Entry) {
	if l.shared == nil {
		l.dirs, l.shared = map[string]string{}, map[[sha256.Size]byte]*control.Entry{}
	}
	l.total.Add(e.State, e.Allocated)
	dir, base := path.Split(e.Exact())
	if _, known := l.dirs[dir]; !known {
		dir = strings.Clone(dir)
		l.dirs[dir] = dir
	}
	it := item{dir: l.dirs[dir], base: strings.Clone(base), size: e.Size, allocated: e.Allocated, modified: e.Modified}
	e.Name, e.Size, e.Allocated, e.Modified = control.Name{}, 0, 0, time.Time{}
	for _, p := range processes(&e) {
		it.pids = append(it.pids, int32(p.PID))
		p.PID = 0
	}
	encoded, _ := json.Marshal(e) // an entry always encodes
	key := sha256.Sum256(encoded)
	if l.shared[key] == nil {
		l.shared[key] = &e
	}
	it.rest = l.shared[key]
	l.items = append(l.items, it)
}

// Sort puts the largest first, and then goes by directory, name and place.
func (l *Listing) Sort() {
	slices.SortFunc(l.items, func(a, b item) int {
		if order := cmp.Or(cmp.Compare(b.size, a.size), strings.Compare(a.dir, b.dir), strings.Compare(a.base, b.base)); order != 0 {
			return order
		}
		return cmp.Or(strings.Compare(a.rest.Label(), b.rest.Label()), strings.Compare(a.rest.Tmpfs, b.rest.Tmpfs))
	})
}

// Len returns the number of entries.
func (l *Listing) Len() int { return len(l.items) }

// Total returns the sums of the entries.
func (l *Listing) Total() control.ByState { return l.total }

// All yields the entries. Each is valid until the next.
func (l *Listing) All() iter.Seq[control.Entry] {
	return func(yield func(control.Entry) bool) {
		for _, it := range l.items {
			e := *it.rest
			e.Name, e.Size, e.Allocated, e.Modified = control.NameOf(it.dir+it.base), it.size, it.allocated, it.modified
			for i, p := range processes(&e) {
				p.PID = int(it.pids[i])
			}
			if !yield(e) {
				return
			}
		}
	}
}
