package watch

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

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
		one := control.Tmpfs{Where: s.name, Size: space.Size, Files: counted, OptedOut: s.optedOut}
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

const optedOutEarlier = "an earlier worker has opted it out"

// listUnwatched says why nothing is collected on one filesystem, or for 0 on each such /dev/shm.
func (e *Engine) listUnwatched(filesystem uint64) []control.Unwatched {
	byDevice := map[uint64]control.Unwatched{}
	var all []control.Unwatched
	for _, v := range e.discovery.views() {
		switch err := v.namespace.failure; {
		case filesystem != 0:
		case v.unwatched.Reason != "":
			byDevice[v.mount.Device] = v.unwatched
		case v.site == nil && err != nil:
			all = append(all, unwatched(fmt.Sprint(unnamed, v.eldest), control.ReasonFailed, "its mounts cannot be read: "+err.Error()))
		}
	}
	for _, s := range e.bySource {
		why := s.exclusion()
		switch {
		case filesystem != 0 && s.filesystem != filesystem:
		case s.optedOut:
			byDevice[s.device] = unwatched(s.name, cmp.Or(why.Reason, control.ReasonOptedOut), cmp.Or(why.Detail, optedOutEarlier))
		case s.reach.failure != nil:
			byDevice[s.device] = unwatchedFor(s.name, s.reach.failure)
		default:
			delete(byDevice, s.device)
		}
	}
	all = slices.AppendSeq(all, maps.Values(byDevice))
	slices.SortFunc(all, func(a, b control.Unwatched) int { return cmp.Compare(a.Where, b.Where) })
	return all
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
