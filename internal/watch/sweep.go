package watch

import (
	"errors"

	"shmgc/internal/base/place"
	"shmgc/internal/control"
	"shmgc/internal/files"
	"shmgc/internal/files/lease"
	"shmgc/internal/files/leftover"
	"shmgc/internal/holders"
)

// Sweep carries out by's order for a directory of one filesystem, or on all for 0.
// It is called without the lock.
func (e *Engine) Sweep(filesystem uint64, dir control.Inode, order control.SweepOrder, by *holders.Holder, job *leftover.Job) (all []*control.Finding, err error) {
	var sites []*site
	e.config.State.Do(func() { sites = e.selected(filesystem) })
	var devices []uint64
	for _, s := range sites {
		devices = append(devices, s.device)
	}
	if err := order.AddMounts(devices...); err != nil {
		return nil, err
	}
	for _, s := range sites {
		findings, err := s.sweep(dir, order, by, job)
		if err != nil && filesystem != 0 {
			return nil, err
		} else if err != nil && !errors.Is(err, errUnreachable) { // or else its container has ended
			f := &control.Finding{Entry: control.Entry{Kind: control.KindFile, Name: control.NameOf("."), Type: "directory"}}
			f.Fail("sweep it", err)
			findings = append(findings, f)
		}
		var where place.Place
		e.config.State.Do(func() { where = s.place() })
		for _, f := range findings {
			f.Place = where
		}
		all = append(all, findings...)
	}
	return all, nil
}

// sweep is called without the lock.
func (s *site) sweep(dir control.Inode, order control.SweepOrder, by *holders.Holder, job *leftover.Job) (_ []*control.Finding, err error) {
	e, host := s.engine, &sweeper{site: s}
	e.config.State.Do(func() {
		if err = errUnreachable; !s.isEnded() {
			err = s.prepare()
		}
		if err == nil {
			host.Sweeper, err = s.table.NewSweeper(s.idOfInode(dir), order, by, job)
		}
		if err == nil {
			s.reach.users++
			host.Host, host.Place, host.Wait = host, s.place(), lease.StragglerTime
			host.Leases = min(spareLeases+e.config.Holders.Descriptors.Free()/4, maxLeases) / 2
		}
	})
	if err != nil {
		return nil, err
	}
	defer e.config.State.Do(func() { s.reach.users-- })
	return host.Run()
}

// sweeper is the leftover.Host of a site.
type sweeper struct {
	*files.Sweeper
	site   *site
	parked int // messages
}

func (w *sweeper) Turn(removes bool, fn func()) (ended error) {
	s := w.site
	err := w.Sweeper.Turn(removes, func() {
		if removes {
			s.engine.Stop()                     // so that all names that are set aside are the sweep's
			s.staged[s.table.Root] = &removal{} // and no walk gives them back
			defer delete(s.staged, s.table.Root)
		}
		if s.catchUp(); s.isEnded() {
			ended = errUnreachable
			return
		}
		fn()
		s.engine.removals.parking.Clear(w.parked)
		w.parked = 0
	})
	return errors.Join(err, ended)
}

func (w *sweeper) Park(r *lease.Removal) { w.parked += w.site.engine.removals.parking.Park(r) }

func (w *sweeper) Step() { w.site.engine.spoolAll() }

func (w *sweeper) CatchUp() { w.site.catchUp() }
