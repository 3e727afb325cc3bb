package sysv

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/control/presence"
	"shmgc/internal/history"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// Object implements collector.Source.
func (t *Tracker) Object(id uint64) *collector.Object {
	if s := t.bySerial[id]; s != nil {
		return &s.Object
	}
	return nil
}

// Owner implements collector.Source.
func (t *Tracker) Owner(id uint64) (uint32, time.Time, error) {
	s := t.bySerial[id]
	if s.tid != 0 { // an intent ends with its shmget
		return 0, time.Time{}, unix.EBUSY
	}
	return s.info.Perm.Uid, time.Unix(s.info.Ctime+1, 0), nil // it is in whole seconds
}

// Forget implements collector.Source.
func (t *Tracker) Forget(id uint64) { t.drop(t.bySerial[id]) }

// Inspect implements collector.Source.
func (t *Tracker) Inspect(id uint64) (seen collector.Inspection, err error) {
	s := t.bySerial[id]
	if s.tid != 0 { // an intent whose holder was never recorded
		return seen, collector.ErrGone
	}
	var info Info
	err = t.within(s.ns, func() (err error) {
		info, err = Stat(s.info.ID)
		return err
	})
	if errors.Is(err, errNoNamespace) {
		t.dropUnreachable()
	}
	if errors.Is(err, unix.EIDRM) || err == nil && t.known(s.ns, info) != s {
		return seen, collector.ErrGone
	}
	if err != nil {
		return seen, err
	}

	// An attach between two checks starts the grace anew.
	touched := s.State() == gc.Orphan && (info.Lpid != s.info.Lpid || info.Atime != s.info.Atime)
	unscannedUser := t.scans(s.ns) && info.Lpid != s.adopted && info.Lpid != 0 && proc.Alive(int(info.Lpid))
	// A process that has the creator's pid may have made a new segment that is
	// just like the old one. The creator itself is a holder, and so is dead.
	mayBeAnother := s.retimed && proc.Alive(int(info.Cpid))
	s.info = info
	seen.Facts = gc.Facts{Key: info.Key(), Use: gc.Unused}
	if info.Nattch > 0 || touched || unscannedUser || mayBeAnother {
		seen.Facts.Use = gc.InUse
	}
	seen.Subject = history.Subject{
		Kind: history.SysV, Name: s.nameFrom(t.own), Size: int64(info.Segsz), Allocated: int64(info.Segsz), Owner: info.Perm.Uid,
	}
	seen.Subject.Place = t.placeOf(s.ns)
	seen.Remove = func() error {
		if t.isSharedWithAnother(s.ns) {
			return collector.ErrWanted
		}
		err := t.within(s.ns, info.RemoveIfUnchanged)
		if errors.Is(err, errUsedMeanwhile) || errors.Is(err, unix.EIDRM) { // the next check tells more
			return collector.ErrWanted
		}
		return err
	}
	return seen, nil
}

// isSharedWithAnother reports whether a daemon that Yields has company in ns.
// The other may know of a pin, or of a holder.
func (t *Tracker) isSharedWithAnother(ns *namespace) bool {
	if !t.Yields {
		return false
	}
	if state.Now() < ns.sharedUntil {
		return true
	}
	daemons, err := presence.Find()
	for _, other := range daemons.Except(t.Announcer) {
		if other.Tracks(ns.inode) {
			ns.sharedUntil = state.Now() + seldom // since looking is slow
			return true
		}
	}
	return err != nil
}
