package watch

import (
	"maps"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/place"
	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/state"
)

// Watches reports whether a filesystem is watched, and its place.Place.Tmpfs. It
// first looks at the process that asks, which may be newer than the last round.
func (e *Engine) Watches(filesystem uint64, pid int) (tmpfs string, ok bool) {
	if s := e.byFilesystem[filesystem]; (s == nil || s.tenant.IsMissing) && e.config.Dir == "" && pid != 0 {
		e.discovery.round = state.Now()
		delete(e.discovery.refused, filesystem)
		if v := e.lookAsNew(pid).view; v != nil && (filesystem != 0 || !v.isSettled()) {
			v.judged = 0
			e.discover(false) // so that it is not taken for the only one there
		}
		e.judgeTouched()
	}
	if s := e.byFilesystem[filesystem]; s != nil {
		return s.place().Tmpfs, true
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
	isDetailed := viewer.Admin() || filesystem != 0
	e.measure(e.selected(filesystem), func(s *site, m *measurement) {
		s.addTo(status, m.space, m.roll, isDetailed && e.config.Dir == "")
		if filesystem != 0 {
			status.StoreDevice = s.device
		}
	})
	if isDetailed {
		status.Unwatched = e.listUnwatched(filesystem)
	}
}

// addTo adds the site to the sums of a status, and if isListed to its Watched.
func (s *site) addTo(status *control.Status, space store.Space, roll files.Roll, isListed bool) {
	if !roll.Complete {
		status.Warnings = []string{files.IncompleteCensus}
	}
	one := control.Tmpfs{Place: s.place(), Containers: s.containers(), Size: space.Size, Files: roll.ByState, FilesByUser: roll.ByUser}
	one.Totals = report.TotalsOf(s.engine.config.History, one.Tmpfs)
	s.describePolicy(&one)
	if space.Free != math.MaxInt64 {
		one.Free = space.Free
	}
	addFiles(status, one)
	if isListed {
		status.Watched = append(status.Watched, one)
	}
}

func addFiles(status *control.Status, one control.Tmpfs) {
	status.Size += one.Size
	status.Free += one.Free
	status.Files.Merge(one.Files)
	status.FilesByUser.Merge(one.FilesByUser)
	if one.DryRun && !one.OptedOut {
		status.DryRuns++
	}
}

// Complete adds what only a command is told to a status that is otherwise whole, and narrows it to
// what where chooses. That of one filesystem has the daemon's totals, segments and leakers, as released.
func (e *Engine) Complete(status *control.Status, filesystem uint64, where control.Where, viewer report.Viewer) {
	segments := e.config.Segments.Count()
	for i, one := range status.Watched {
		status.Watched[i].Segments = segments[one.Tmpfs].ByState
	}
	if status.All && len(where) > 0 {
		e.narrow(status, where, viewer)
	}
	if status.All && (filesystem != 0 || len(where) > 0) {
		maps.DeleteFunc(segments, func(tmpfs string, _ control.Census) bool {
			return !slices.ContainsFunc(status.Watched, func(one control.Tmpfs) bool { return one.Tmpfs == tmpfs })
		})
		status.DryRun = status.DryRun || status.DryRuns > 0 && status.DryRuns == len(status.Watched)
	}
	segmentsByUser := control.ByUser{}
	for _, counted := range segments {
		segmentsByUser.Merge(counted.ByUser)
	}
	status.Users = report.Users(status.FilesByUser, segmentsByUser, viewer)
	if status.DryRun {
		status.DryRuns = 0
	}
}

// narrow leaves only what where chooses, and makes the sums theirs.
func (e *Engine) narrow(status *control.Status, where control.Where, viewer report.Viewer) {
	status.Where = where
	status.Watched = slices.DeleteFunc(status.Watched, func(one control.Tmpfs) bool { return !where.MatchesTmpfs(one) })
	status.Size, status.Free, status.DryRuns = 0, 0, 0
	status.Files, status.Segments = control.ByState{}, control.ByState{}
	status.Totals, status.FilesByUser = control.Totals{}, control.ByUser{}
	workloads := map[place.Place]bool{}
	for _, one := range status.Watched {
		addFiles(status, one)
		status.Segments.Merge(one.Segments)
		status.Totals.Merge(one.Totals)
		workloads[control.WorkloadOf(one.Place)] = true
	}
	isChosen := func(at place.Place) bool { return workloads[control.WorkloadOf(at)] || where.Matches(at) }
	status.Unwatched = slices.DeleteFunc(status.Unwatched, func(one control.Unwatched) bool { return !isChosen(one.Place) })
	if !slices.ContainsFunc(status.Watched, func(one control.Tmpfs) bool { return one.Where == hostName }) {
		status.UntrackedSegments = control.Usage{}
	}
	status.Leakers = report.LeakersAt(e.config.History, viewer, isChosen)
}

// siteOf returns the site that has this place.Place.Tmpfs, or nil.
func (e *Engine) siteOf(tmpfs string) *site {
	for _, s := range e.bySource {
		if s.publicID == tmpfs {
			return s
		}
	}
	return nil
}

// PlaceOf returns where the tmpfs is that Watches has just named.
func (e *Engine) PlaceOf(tmpfs string) place.Place { return e.siteOf(tmpfs).place() }

// WishesAt implements report.Workloads.
func (e *Engine) WishesAt(at place.Place) (wishes []history.Wish, canAsk bool) {
	if s := e.newestSiteOf(at); s != nil {
		return s.shownWishes(), at.Where != hostName
	}
	return e.config.History.LastWishes(func(p place.Place) bool { return control.SameWorkload(p, at) }), at.Where != hostName
}

// shownWishes returns what the site has asked for, as one could ask for it again.
func (s *site) shownWishes() (wishes []history.Wish) {
	if s.optedOut {
		return []history.Wish{{Value: "off"}}
	}
	for _, w := range s.terms.Wishes {
		wishes = append(wishes, history.Wish{From: w.From, Value: w.Value})
	}
	return wishes
}

// containers returns the names of those that share a pod's tmpfs.
func (s *site) containers() []string {
	if s.tenant.Workload.Pod == "" {
		return nil
	}
	names := slices.Compact(slices.Sorted(maps.Values(s.tenant.Names)))
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// endHistory follows the site's end. What its workload asked for is kept for the
// summary, since a job's dry run is mostly reviewed when the job is over.
func (s *site) endHistory() {
	past, at := s.engine.config.History, s.place()
	past.KeepWishes(func(p place.Place) bool { return control.SameWorkload(p, at) }, s.shownWishes())
	watched := map[string]bool{}
	for _, other := range s.engine.bySource {
		watched[other.publicID] = true
	}
	past.ForgetEnded(func(tmpfs string) bool { return watched[tmpfs] })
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
