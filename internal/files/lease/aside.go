package lease

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
)

// An open looks its name up first, and meets the lease only afterwards. If the
// name is unlinked in between, the opener gets a file that nobody else can find.
// A mount sees both steps. Elsewhere, a Removal takes the names away, gives such
// an open some time to arrive, and puts the names back if one does.
//
// Of several files the oldest loses its name last, and gets it back first. So a
// database is there, and its lease makes openers wait, whenever its journal is not
// the same. And a marker that says that data is complete is never there without it.

// StragglerTime outlasts the wait for a processor on all but a swamped machine.
const StragglerTime = 100 * time.Millisecond

// Place is a name of a file.
type Place struct {
	// In calls a function with a descriptor of the directory.
	In    func(func(dir int) error) error
	Base  string
	Inode uint64 // of which only the lower half counts

	alias string // the name that it has instead, or ""
}

// Removal is the removal of some files in two steps, all or none.
type Removal struct {
	// Progress is called now and then while many names are dealt with. It may be nil.
	Progress func()

	keys   keys
	files  []*File
	places []Place
	due    time.Time
	steps  int
}

// Add adds a file, which is younger than those before, and takes it over. Its lease
// was granted. It is nil if the caller learns of opens in another way.
func (r *Removal) Add(f *File, places ...Place) {
	if f != nil {
		r.files = append(r.files, f)
	}
	r.places = append(r.places, places...)
}

func (r *Removal) step() {
	if r.steps++; r.steps%128 == 0 && r.Progress != nil {
		r.Progress()
	}
}

// Due reports whether the wait for stragglers is over.
func (r *Removal) Due() bool { return !time.Now().Before(r.due) }

// Await sleeps until then.
func (r *Removal) Await() { time.Sleep(time.Until(r.due)) }

// Intact reports whether nobody has tried to open any of the files.
func (r *Removal) Intact() bool {
	return !slices.ContainsFunc(r.files, func(f *File) bool { return !f.Intact() })
}

// Unopened is Intact, and passes over whoever has tried and did not wait. They
// have got EAGAIN, and must not find that the file stays.
func (r *Removal) Unopened() bool {
	return !slices.ContainsFunc(r.files, func(f *File) bool { return !f.Intact() && !f.Renew() })
}

// SetAside gives the files hidden names, and so long a wait for stragglers. After
// an error it has called Cancel.
func (r *Removal) SetAside(wait time.Duration) error {
	r.keys = newKeys()
	journalsLast(r.places)
	for i := range slices.Backward(r.places) {
		p := &r.places[i]
		if err := p.In(func(dir int) error { return p.setAside(dir, r.keys, i) }); err != nil {
			return r.Cancel(err)
		}
		r.step()
	}
	r.due = time.Now().Add(wait)
	return nil
}

func (p *Place) isAt(dir int, name string) error {
	var st unix.Stat_t
	err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) || err == nil && uint32(st.Ino) != uint32(p.Inode) {
		return ErrReplaced
	}
	return err
}

func (p *Place) setAside(dir int, k keys, index int) error {
	if err := p.isAt(dir, p.Base); err != nil {
		return err
	}
	alias := k.alias(dir, index, p.Base)
	err := unix.Renameat2(dir, p.Base, dir, alias, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.ENOENT) {
		return ErrReplaced
	} else if err != nil {
		return err
	}
	// A program that starts just now may have put a new file there.
	if err := p.isAt(dir, alias); err != nil {
		return errors.Join(err, unix.Renameat2(dir, alias, dir, p.Base, unix.RENAME_NOREPLACE))
	}
	p.alias = alias
	return nil
}

// Superseded reports whether a program has made one of the names anew, once all are
// set aside. It has found none of the files, and must not get some of them back.
func (r *Removal) Superseded() bool {
	return slices.ContainsFunc(r.places, func(p Place) bool {
		return p.In(func(dir int) error {
			return unix.Fstatat(dir, p.Base, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW)
		}) == nil
	})
}

// Finish waits for stragglers, unlinks the names that were set aside, and closes
// the files. If anybody came it is Cancel instead, and returns ErrWanted, unless it is Superseded.
func (r *Removal) Finish() error {
	r.Await()
	if !r.Intact() && !r.Superseded() {
		return r.Cancel(ErrWanted)
	}
	if first := &r.places[0]; len(r.places) > 1 { // from here on, Recover goes on
		err := first.In(func(dir int) error {
			return unix.Renameat2(dir, first.alias, dir, aliasPrefix+r.keys.final, unix.RENAME_NOREPLACE)
		})
		if isFailure(err) {
			return r.Cancel(err)
		}
		first.alias = aliasPrefix + r.keys.final
	}
	defer r.close()
	return r.unlink()
}

// unlink takes the first place last.
func (r *Removal) unlink() (failed error) {
	for _, p := range slices.Backward(r.places) {
		err := p.In(func(dir int) error { return unix.Unlinkat(dir, p.alias, 0) })
		if isFailure(err) {
			failed = fmt.Errorf("it is left as %s: %w", p.alias, err)
		}
		r.step()
	}
	return failed
}

// Cancel puts the names back and closes the files. It returns cause, unless a
// name could not be put back.
func (r *Removal) Cancel(cause error) error {
	defer r.close()
	if err := r.putBack(); err != nil {
		return err
	}
	return cause
}

// putBack unlinks a file whose name is taken, since that has been replaced. Its
// journal goes too, which must not come to lie beside another database.
func (r *Removal) putBack() (failed error) {
	type name struct {
		dir  uint64
		base string
	}
	taken := map[name]bool{}
	for i, p := range r.places {
		if p.Base == "" { // Recover does not know it
			continue
		}
		err := p.In(func(dir int) error {
			var st unix.Stat_t
			_ = unix.Fstat(dir, &st) // cannot fail on an open directory
			if p.alias == "" {
				var now unix.Stat_t
				err := unix.Fstatat(dir, p.Base, &now, unix.AT_SYMLINK_NOFOLLOW)
				taken[name{st.Ino, p.Base}] = err == nil && uint32(now.Ino) != uint32(p.Inode)
				return nil
			}
			if !taken[name{st.Ino, gc.CompanionOf(p.Base)}] {
				if err := unix.Renameat2(dir, p.alias, dir, p.Base, unix.RENAME_NOREPLACE); !errors.Is(err, unix.EEXIST) {
					return err
				}
			}
			taken[name{st.Ino, p.Base}] = true
			return unix.Unlinkat(dir, p.alias, 0)
		})
		if isFailure(err) && p.alias != "" {
			failed = fmt.Errorf("it is left as %s: %w", p.alias, err)
		}
		r.places[i].alias = ""
		r.step()
	}
	return failed
}

// isFailure passes over what somebody else has removed.
func isFailure(err error) bool {
	return err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE)
}

// journalsLast moves the journals behind all else, whatever their age.
func journalsLast(places []Place) {
	rank := func(p Place) int { return min(len(gc.CompanionOf(p.Base)), 1) }
	slices.SortStableFunc(places, func(a, b Place) int { return rank(a) - rank(b) })
}

func (r *Removal) close() {
	for _, f := range r.files {
		f.Close()
	}
	r.files = nil
}
