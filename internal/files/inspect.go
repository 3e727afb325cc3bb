package files

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files/lease"
)

// Object implements collector.Source.
func (t *Table) Object(id uint64) *collector.Object {
	if n := t.nodes[id]; n != nil {
		return &n.Object
	}
	return nil
}

// Owner implements collector.Source.
func (t *Table) Owner(id uint64) (uint32, time.Time, error) {
	var st unix.Stat_t
	_, err := t.Stat(id, &st)
	return st.Uid, time.Unix(st.Ctim.Unix()), err
}

// Inspect implements collector.Source.
func (t *Table) Inspect(id uint64) (seen collector.Inspection, err error) {
	n := t.nodes[id]
	if n.Handles > 0 || n.Wanted || n.Unlinked { // the engine says when that ends
		seen = t.InUse(n)
		seen.Facts.Use = gc.Announced
		return seen, nil
	}
	if n.Flags&gc.Dataless != 0 {
		return t.InspectDataless(n)
	}
	t.config.Engine.LetGo(n)
	fd, err := t.Open(n, unix.O_RDONLY)
	if errors.Is(err, unix.ESTALE) {
		return seen, collector.ErrGone
	}
	if err != nil {
		return seen, err
	}
	file := lease.New(fd)
	n.Saw(&file.Stat)
	if file.Stat.Nlink == 0 {
		t.config.Store.Free(n.Large, file.Close)
		return seen, collector.ErrGone
	}

	// No request marks the last munmap, so having no handles proves nothing.
	use := t.takeLease(file)
	if use == gc.InUse && t.hearOfClose(fd) {
		use = gc.Announced // a close just before that is found by the next check
	}
	if use != gc.Unused && len(n.Names) > namesAtOnce {
		file.Close()
		seen.Facts.Use = use
		return seen, nil
	}
	names, err := t.namesToInspect(n, file)
	if err == nil {
		seen, names, err = t.examine(n, names, file)
	}
	if err != nil {
		file.Close()
		return seen, err
	}
	seen.Facts.Use = use
	if use == gc.Unused {
		t.Recognize(n, fd)
	}
	seen.Remove = func() error { return t.remove(n, names, file) }
	seen.Close = func() { t.config.Store.Free(n.Large && len(n.Names) == 0, file.Close) }
	return seen, nil
}

// InUse returns the Inspection of a file that the engine knows to be in use.
func (t *Table) InUse(n *Node) (seen collector.Inspection) {
	seen.Facts = t.facts(n.Names[:min(len(n.Names), namesAtOnce)])
	seen.Facts.Use, seen.Facts.Partial = gc.InUse, len(n.Names) > namesAtOnce
	return seen
}

// Glance is Inspect without the lease, which no program can notice. The file counts
// as unused, and its removal is left to the engine. meanwhile gets an O_PATH descriptor.
func (t *Table) Glance(n *Node, meanwhile func(fd int)) (seen collector.Inspection, err error) {
	fd, err := t.Open(n, unix.O_PATH)
	if errors.Is(err, unix.ESTALE) {
		return seen, collector.ErrGone
	}
	if err != nil {
		return seen, err
	}
	defer unix.Close(fd)
	file := lease.New(fd)
	n.Saw(&file.Stat)
	if file.Stat.Nlink == 0 {
		return seen, collector.ErrGone
	}
	meanwhile(fd)
	seen, names, err := t.examine(n, n.Names, file)
	if err == nil && len(names) < len(n.Names) && seen.Lasting == 0 {
		for _, name := range slices.Clone(n.Names) {
			if !slices.Contains(names, name) {
				t.DropName(name)
			}
		}
	}
	seen.Facts.Use = gc.Unused
	return seen, err
}

// examine returns all of an Inspection that does not depend on a lease, and
// those among some of n's names that are in place.
func (t *Table) examine(n *Node, some []Name, file *lease.File) (seen collector.Inspection, names []Name, err error) {
	names, err = t.presentNames(some, file)
	if err != nil {
		return seen, nil, err
	}
	links := int(file.Stat.Nlink)
	if n.IsDir() {
		links = 1
	}
	isAboutAll := len(some) == len(n.Names)
	if len(n.Names)-len(some)+len(names) != links || !isAboutAll && len(names) < len(some) {
		seen.Lasting = gc.Moved
	}
	seen.Facts = t.verifiedFacts(n, names)
	seen.Facts.Partial = !isAboutAll
	seen.Facts.Bytes = file.Stat.Blocks * 512
	seen.Subject = subject("", &file.Stat)
	if len(names) > 0 {
		seen.Subject.Name = seen.Facts.Paths[0]
	}
	return seen, names, nil
}

func (t *Table) takeLease(file *lease.File) gc.Use {
	use := file.Take()
	if use == gc.Unconfirmed { // in a user namespace only the owner gets one
		_ = t.config.Store.As(file.Stat.Uid, file.Stat.Gid, func() error {
			use = file.Take()
			return nil
		})
	}
	return use
}

// presentNames returns those names that still lead to a file in the store.
func (t *Table) presentNames(names []Name, file *lease.File) (present []Name, err error) {
	for _, name := range names {
		err := t.inDir(name, file.IsAt)
		if err == nil {
			present = append(present, name)
		} else if !isGone(err) && !errors.Is(err, lease.ErrReplaced) {
			return nil, err
		}
	}
	return present, nil
}

// inDir calls fn with a descriptor of a name's directory.
func (t *Table) inDir(name Name, fn func(dir int, base string) error) error {
	dir, err := t.Borrow(name.Dir.ID)
	if err != nil {
		return err
	}
	defer dir.Close()
	return fn(dir.FD, name.Base)
}

// Places returns names of n as package lease has them.
func (t *Table) Places(n *Node, names []Name) (places []lease.Place) {
	for _, name := range names {
		places = append(places, t.place(name, n.ID))
	}
	return places
}

func (t *Table) place(name Name, inode uint64) lease.Place {
	return lease.Place{Base: name.Base, Inode: inode, In: func(fn func(dir int) error) error {
		return t.config.Store.AsOwner(func() error {
			return t.inDir(name, func(dir int, _ string) error { return fn(dir) })
		})
	}}
}

// Refusal returns collector.ErrWanted if a removal has failed for what a program did meanwhile.
func Refusal(err error) error {
	if errors.Is(err, lease.ErrWanted) || errors.Is(err, lease.ErrReplaced) || errors.Is(err, unix.ENOTEMPTY) || isGone(err) {
		return collector.ErrWanted
	}
	return err
}

// remove unlinks the names of a file whose lease was granted.
func (t *Table) remove(n *Node, names []Name, file *lease.File) error {
	for _, name := range names {
		if err := t.inDir(name, file.Unlink); err != nil {
			return Refusal(err)
		}
		t.Remember(n, name, file.Stat.Uid, file.Stat.Size)
		t.DropName(name)
		t.Collected(name)
		t.config.State.Step()
		if name.Dir != t.Root {
			t.config.Engine.Stale(name.Dir)
		}
	}
	if int(file.Stat.Nlink) > len(names) {
		t.resumeAudit(n)
		return collector.ErrUnfinished
	}
	return nil
}

// Forget implements collector.Source.
func (t *Table) Forget(id uint64) {
	n := t.nodes[id]
	for len(n.Names) > 0 { // which were removed behind the mount
		t.LostName(n, n.Names[0])
	}
	t.Drop(n)
	t.config.Engine.Stale(n)
}
