package watch

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files"
	"shmgc/internal/files/lease"
	"shmgc/internal/state"
)

// While a lease is held, an open with O_NONBLOCK fails, and musl's shm_open is one.
// So the kernel is asked about a file only when that is about to go, and until
// then it counts as unused. If it was in use after all, its last close is awaited,
// and its grace starts anew from there.

const (
	// stragglerTime is how long a name is set aside for an open that has looked it up already.
	stragglerTime = 10 * time.Millisecond
	// maxRemovals bounds those that are under way, each with two descriptors.
	maxRemovals = 256
	// maxNames bounds the names of one file that are set aside, each with a descriptor.
	maxNames = 1000
	// busyTime is how long a file counts as in use if no close is heard of. With
	// many such files it is busyTimeEach for each.
	busyTime, busyTimeEach = 5 * time.Second, 20 * time.Millisecond
)

// removal is a file whose names are set aside.
type removal struct {
	*lease.Removal
	site *site
	node *files.Node
	file *lease.File
	done func()
}

var errNeeded = errors.New("it is needed after all")

// Object implements collector.Source.
func (s *site) Object(id uint64) *collector.Object { return s.table.Object(id) }

// Owner implements collector.Source.
func (s *site) Owner(id uint64) (uint32, time.Time, error) {
	if err := s.use(); err != nil {
		return 0, time.Time{}, err
	}
	return s.table.Owner(id)
}

// Forget implements collector.Source.
func (s *site) Forget(id uint64) {
	if n := s.table.Known(id); n != nil {
		s.table.Drop(n)
	}
}

// Inspect implements collector.Source.
func (s *site) Inspect(id uint64) (seen collector.Inspection, err error) {
	s.catchUp()
	n := s.table.Known(id)
	if n == nil {
		return seen, collector.ErrGone
	}
	if n.Wanted {
		return s.table.InUse(n), nil
	}
	if until, ok := s.busy[n]; ok && state.Now() < until {
		seen = s.table.InUse(n)
		seen.Facts.Use = gc.Announced
		return seen, nil
	}
	if len(n.Names) > maxNames {
		s.engine.config.History.Warn(fmt.Sprintf("a file with more than %d hard links is kept", maxNames))
		seen.Lasting = gc.Moved
		return seen, nil
	}
	if err := s.prepare(); err != nil {
		return seen, err
	}
	if n.Flags&gc.Dataless != 0 {
		seen, err = s.table.InspectDataless(n)
	} else {
		seen, err = s.glance(n)
	}
	seen.Subject.Where = s.name
	if seen.Lasting&gc.Moved != 0 { // the news of a name is on its way, or else it is kept already
		seen.Lasting, seen.Facts.Use = 0, gc.Unconfirmed
	}
	return seen, err
}

func (s *site) glance(n *files.Node) (collector.Inspection, error) {
	seen, names, err := s.table.Glance(n)
	dirsMoved := s.dirsMoved
	seen.Remove = func(done func()) error { return s.remove(n, names, dirsMoved, done) }
	return seen, err
}

// remove begins to remove an orphan, unless anything has happened to it since it was inspected.
func (s *site) remove(n *files.Node, names []files.Name, dirsMoved int, done func()) error {
	e := s.engine
	if len(e.removals) >= maxRemovals {
		e.finishOldestRemoval()
	}
	fd, err := s.table.Open(n, unix.O_RDONLY)
	if err != nil {
		return err
	}
	file := lease.New(fd)
	r := &removal{lease.Remove(file, stragglerTime), s, n, file, done}
	if file.Take() != gc.Unused {
		_ = e.groups.all[s.group].WatchClose(fd) // or else it is asked about again after busyTime
		if file.Take() != gc.Unused {
			s.busy[n] = state.Now() + max(busyTime, time.Duration(len(s.busy))*busyTimeEach)
			return r.Cancel(errNeeded)
		}
	}
	if !r.stillUnneeded() || n.State() != gc.Orphan || s.dirsMoved != dirsMoved && belowADirectory(s, names) {
		return r.Cancel(errNeeded)
	}
	if err := s.store.AsOwner(func() error { return r.setAside(names) }); err != nil {
		return err
	}
	n.Wanted = true
	s.reach.users++
	e.removals = append(e.removals, r)
	time.AfterFunc(stragglerTime, func() { e.config.State.Do(e.finishDueRemovals) })
	return nil
}

func (r *removal) setAside(names []files.Name) error {
	for _, name := range names {
		dir, err := r.site.table.Open(name.Dir, unix.O_PATH)
		if err == nil {
			err = r.SetAside(dir, name.Base)
		}
		if err != nil {
			return r.Cancel(err)
		}
	}
	return nil
}

func belowADirectory(s *site, names []files.Name) bool {
	for _, name := range names {
		if name.Dir != s.table.Root {
			return true
		}
	}
	return false
}

// stillUnneeded reports whether nobody has opened the file. One who tried and did
// not wait has got EAGAIN, and must not find that the file stays.
func (r *removal) stillUnneeded() bool {
	if !r.file.Intact() && !r.file.Renew() {
		return false
	}
	r.site.catchUp()
	return r.node.Unheld() && r.node.Flags&(gc.Unidentified|gc.AnyPin) == 0 && !r.site.optedOut
}

func (e *Engine) finishDueRemovals() {
	for len(e.removals) > 0 && e.removals[0].Due() {
		e.finishOldestRemoval()
	}
}

func (e *Engine) finishOldestRemoval() {
	r := e.removals[0]
	e.removals = e.removals[1:]
	defer func() { r.site.reach.users-- }()
	if r.node.Large { // then it is freed in the background
		if last, err := r.site.table.Open(r.node, unix.O_PATH); err == nil {
			defer func() { go unix.Close(last) }()
		}
	}
	r.Await()
	end := r.Finish
	if !r.stillUnneeded() {
		end = func() error { return r.Cancel(errNeeded) }
	}
	err := r.site.store.AsOwner(end)
	r.node.Wanted = false
	if err == nil {
		r.done()
	}
}
