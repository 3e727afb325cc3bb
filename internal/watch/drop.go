package watch

import (
	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/state/journal"
)

// DropWork keeps every file for good, and then forgets the events that the
// predecessor had in hand. It is called before Start.
func (e *Engine) DropWork(why string) {
	for _, s := range e.sites() {
		s.loseSight(why)
	}
	e.config.State.Commit()
	_ = unix.Ftruncate(e.config.Buffer, 0) // or else they are taken in again
}

// RegainSight follows DropWork after Start, so that the very next file is tracked.
func (e *Engine) RegainSight() {
	for _, s := range e.sites() {
		_ = s.prepare() // or else the next event does
	}
}

// KeepWishes takes a site that has asked for anything from a journal that is not used. It is called before Start.
func (e *Engine) KeepWishes(r journal.Site) {
	if e.byFilesystem[r.Filesystem] != nil {
		return
	}
	s := e.addSite(e.lastSource+1, r.Filesystem, r.Device, int(r.Group))
	if err := s.recall(&r); err != nil {
		s.excludeAsUnreadable(err)
	}
	s.save()
}

// watchAgain is for a site of KeepWishes, whose mark has gone with the state.
func (s *site) watchAgain() {
	err := s.use()
	if err == nil {
		err = s.engine.groups.all[s.group].Watch(s.store.Root)
	}
	if err != nil {
		s.exclude(exclusion{Reason: control.ReasonFailed, Detail: "it could not be watched again: " + err.Error()})
	}
}
