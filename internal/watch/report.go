package watch

import (
	"math"
	"strconv"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/state"
)

// Watches reports whether a filesystem is watched, and the name of its site. It
// first looks at the process that asks, which may be newer than the last round.
func (e *Engine) Watches(filesystem uint64, pid int) (name string, ok bool) {
	if e.byFilesystem[filesystem] == nil && e.config.Dir == "" && pid != 0 {
		e.discovery.round = state.Now()
		delete(e.discovery.refused, filesystem)
		if v := e.lookAsNew(pid).view; v != nil && filesystem != 0 {
			v.judged = 0
			e.discover(false) // so that it is not taken for the only one there
		}
		e.judgeTouched()
	}
	if s := e.byFilesystem[filesystem]; s != nil {
		return s.name, true
	}
	return "", filesystem == 0 && e.config.ForJob
}

// visit calls fn without the lock, for each of sites that can be reached.
func (e *Engine) visit(sites []*site, fn func(*site)) {
	for _, s := range sites {
		wasQuiet := s.store.Root < 0
		if s.isEnded() || s.use() != nil {
			continue
		}
		s.reach.users++
		holders.Background(e.config.State).Aside(func() { fn(s) })
		s.reach.users--
		if wasQuiet {
			s.reach.lastUsed = 0
		}
	}
}

func (s *site) idOfInode(i control.Inode) uint64 {
	return s.store.IDOf(i.Generation, max(i.Number, 1))
}

// Describe fills in what a status says of the files on one filesystem, or on all for 0.
func (e *Engine) Describe(status *control.Status, filesystem uint64, viewer report.Viewer) {
	e.visit(e.selected(filesystem), func(s *site) {
		space := s.store.Space()
		counted, complete := s.table.Census()
		if !complete {
			status.Warnings = []string{files.IncompleteCensus}
		}
		one := control.Tmpfs{Size: space.Size, Files: counted}
		e.config.State.Do(func() {
			one.Place = s.place()
			one.Totals = report.TotalsOf(e.config.History, one.Tmpfs)
			s.describePolicy(&one)
		})
		if space.Free != math.MaxInt64 {
			one.Free = space.Free
		}
		status.Size += one.Size
		status.Free += one.Free
		status.Files.Merge(one.Files)
		if filesystem != 0 {
			status.StoreDevice = s.device
		}
		if e.config.Dir == "" && (viewer.Admin() || filesystem != 0) {
			status.Watched = append(status.Watched, one)
		}
	})
	if viewer.Admin() || filesystem != 0 {
		status.Unwatched = e.listUnwatched(filesystem)
	}
}

// forgetEnded has the history drop its sums for each tmpfs that is no site any more.
func (e *Engine) forgetEnded() {
	e.config.History.ForgetEnded(func(tmpfs string) bool {
		filesystem, _ := strconv.ParseUint(tmpfs, 16, 64) // as place wrote it
		return e.byFilesystem[filesystem] != nil
	})
}

// Pin pins or unpins a file or a directory.
func (e *Engine) Pin(filesystem uint64, inode control.Inode, pinned bool, while *holders.Holder, viewer report.Viewer) error {
	s := e.byFilesystem[filesystem]
	if s == nil {
		return unix.EOPNOTSUPP
	}
	s.catchUp()
	if err := s.prepare(); err != nil {
		return unix.ESTALE
	}
	return s.table.Pin(s.idOfInode(inode), pinned, while, viewer)
}
