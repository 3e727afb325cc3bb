package watch

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// While a lease is held, an open with O_NONBLOCK fails, and musl's shm_open is one.
// So the kernel is asked about a file only when that is about to go, and until
// then it counts as unused. Any close from its first check on starts its grace anew.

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
	n := s.table.Known(id)
	if n == nil {
		return
	}
	names := slices.Clone(n.Names)
	s.table.Drop(n)
	for _, name := range names {
		s.table.Collected(name)
		if s.forgives && s.table.At(name) == nil && n.IsRegular() {
			s.table.Remember(n, name, n.Owner, 0)
		}
	}
}

// Probe implements collector.Prober.
func (s *site) Probe(id uint64) error {
	if err := s.use(); err != nil {
		return err
	}
	return s.table.Probe(id)
}

// Inspect implements collector.Source.
func (s *site) Inspect(id uint64) (seen collector.Inspection, err error) {
	s.catchUp()
	n := s.table.Known(id)
	if n == nil {
		return seen, collector.ErrGone
	}
	if s.staged[n] != nil {
		return s.table.InUse(n), nil
	}
	if until, ok := s.busy[n]; ok && state.Now() < until {
		seen = s.table.InUse(n)
		seen.Facts.Use = gc.Announced
		return seen, nil
	}
	if err := s.prepare(); err != nil {
		return seen, err
	}
	if n.Flags&gc.Dataless != 0 {
		seen, err = s.table.InspectDataless(n)
	} else {
		seen, err = s.table.Glance(n, func(fd int) {
			if n.State() != gc.Orphan {
				s.table.Recognize(n, fd)
				s.hearOfClose(fd)
			}
		})
	}
	if s.engine.config.ForJob { // a successor could not tell that the open just now was the daemon's own
		s.engine.spoolAll()
	}
	if errors.Is(err, collector.ErrGone) && !s.store.ByID { // or renamed; its event tells
		return collector.Inspection{}, nil
	}
	seen.Subject.Place = s.placeOf(n)
	if err == nil && s.tenant.Stranger != 0 && s.policy.Keeps(n.Flags, seen.Facts) == "" && s.waitsForRecord(n) {
		seen.Facts.Use = gc.Unconfirmed
	}
	if seen.Lasting&gc.Moved != 0 { // the news of a name is on its way, or else it is kept already
		seen.Lasting, seen.Facts.Use = 0, gc.Unconfirmed
	}
	return seen, err
}

// hearOfClose has an event come when anybody closes a file. fd may be O_PATH.
func (s *site) hearOfClose(fd int) {
	group := int(s.engine.groups.all[s.group])
	_ = unix.FanotifyMark(group, unix.FAN_MARK_ADD, fanotify.Closed, unix.AT_FDCWD, proc.FDPath(fd)) // or else the lease tells
}
