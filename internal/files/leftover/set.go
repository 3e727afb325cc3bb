package leftover

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/files/lease"
)

// set is regular files that go together or not at all:
//
//   - all that are below one top-level directory of the tmpfs;
//   - X, X-wal, X-shm and X-journal;
//   - two sets that have a name each of one file; and
//   - two sets that have a file each of one of the host's.
//
// Scratch is in no set.
type set struct {
	files  []*File
	dirs   []*File
	keeper *File // one that stays, or a directory that may hide one
}

// key returns what a path has in common with those of its set.
func (s *Sweep) key(name string, isDir bool) string {
	top, _, isBelow := strings.Cut(cmp.Or(s.Above, name), "/")
	if isBelow || isDir || s.Above != "" {
		return top + "/"
	}
	return databaseOf(lease.Unalias(top))
}

func databaseOf(name string) string {
	for gc.CompanionOf(name) != "" {
		name = gc.CompanionOf(name)
	}
	return name
}

// isScratch reports whether all names of f are scratch. It has been asked about the directories above f.
func (s *Sweep) isScratch(f *File) bool {
	// The default list goes by one name at a time, which spares a deep tree the rest of each path.
	byDefault, byOption := gc.Policy{DefaultScratch: s.Scratch.DefaultScratch}, gc.Policy{Scratch: s.Scratch.Scratch}
	matches := func(p *gc.Policy, name string) bool {
		return p.WithScratch(0, gc.Facts{Paths: []string{name}})&gc.Scratch != 0
	}
	if len(f.Names) == 0 {
		return matches(&byDefault, s.Above)
	}
	isData := func(name Name) bool {
		return !name.Dir.scratch && !matches(&byDefault, name.Base) && !matches(&byOption, name.Path)
	}
	return !slices.ContainsFunc(f.Names, isData) && (f.IsDir() || len(f.Names) == int(f.Stat.Nlink))
}

// formSets puts each file and directory in its set, and keeps all files of a set if one stays.
func (s *Sweep) formSets(t *tree) {
	joined := map[string]string{} // from a key to that of the set which it has become a part of
	current := func(key string) string {
		for joined[key] != "" {
			joined[key] = cmp.Or(joined[joined[key]], joined[key]) // which keeps the chains short
			key = joined[key]
		}
		return key
	}
	keyOf := func(name string, isDir bool) string { return current(s.key(name, isDir)) }
	join := func(f *File, other string) {
		if first, other := keyOf(f.path(), false), current(other); first != other {
			joined[other] = first
		}
	}
	var members []*File
	for _, f := range slices.Concat(t.dirs, t.files) {
		if f.scratch = s.isScratch(f); !f.scratch {
			members = append(members, f)
		}
	}
	for _, f := range members {
		for i := 1; i < len(f.Names); i++ {
			join(f, s.key(f.Names[i].Path, false))
		}
		if f.hostFiles > 1 {
			join(f, fmt.Sprint("/", f.hostSet))
		}
	}
	sets := make(map[string]*set, len(members))
	for _, f := range members {
		if f.set != nil || len(f.Names) == 0 && s.Above == "" { // the tmpfs's root is in no set
			continue
		}
		key := keyOf(f.path(), f.IsDir())
		if sets[key] == nil {
			sets[key] = &set{}
		}
		sets[key].add(f)
	}
	if set := sets[keyOf(".", true)]; set != nil && strings.Contains(s.Above, "/") { // the rest of its top-level directory cannot be reached
		set.keeper = &File{}
		set.keeper.Name = control.NameOf(path.Join(s.shown("."), ".."))
	}
	for _, set := range sets {
		if f := set.incomplete(); f != nil && set.keeper == nil {
			s.stays(f, errInLargerSet)
			set.keeper = f
		}
		set.report()
	}
}

// incomplete returns a file that the host has in one set with a file which is not in this, or nil.
func (set *set) incomplete() *File {
	found := map[uint64]int{}
	for _, f := range set.files {
		found[f.hostSet]++
	}
	for _, f := range set.files {
		if f.hostFiles > found[f.hostSet] {
			return f
		}
	}
	return nil
}

func (set *set) add(f *File) {
	f.set = set
	if f.IsDir() {
		set.dirs = append(set.dirs, f)
	} else {
		set.files = append(set.files, f)
	}
	stays := f.IsDir() && f.entries < 0 || !f.IsDir() && f.State != control.StateOrphan
	if stays && (set.keeper == nil || f.Exact() < set.keeper.Exact()) {
		set.keeper = f
	}
}

// report settles the files that stay for the keeper's sake.
func (set *set) report() {
	for _, f := range set.files {
		if len(set.files) > 1 {
			f.Set = &control.Set{Files: len(set.files)}
		}
		if f.State == control.StateOrphan {
			set.spares(f)
		}
	}
}

// spares settles f if the set has a keeper.
func (set *set) spares(f *File) bool {
	if set == nil || set.keeper == nil {
		return false
	}
	f.Settle(control.StateKept, "stays with its set")
	f.Set = &control.Set{Files: len(set.files), KeptBy: &set.keeper.Name}
	return true
}
