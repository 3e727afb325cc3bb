package watch

import (
	"slices"
	"time"

	"shmgc/gc"
	"shmgc/internal/base/quota"
	"shmgc/internal/control/shim"
	"shmgc/internal/files"
	"shmgc/internal/state"
)

// A drain is one reading of the kernel's queue. The rings are read before and after
// each. A report is begun before its open, and done after it. So every event finds
// its report, and a report that was done before a drain has no event to come after that.

// A report that is past one of these bounds is dropped, which only keeps more.
const (
	maxReports  = 1 << 19 // that wait for their events; a user has a share of them
	maxUnderWay = 128     // of one process
)

// openReport is an open that a process has reported.
type openReport struct {
	shim.Report // whose Inode is 0 while that is not known
	by          *reporter
	read        uint64 // the reading that first had it
	done        uint64 // the number of drains before it was found done; 0 while it is under way
	since       time.Duration
	// fresh says that it was begun and done with no drain in between.
	fresh bool
	spent bool     // it has explained an event, or shares that of another report
	told  bool     // the table has been told of it
	event eventKey // that it has explained
}

// sizing is a report that a file was sized.
type sizing struct {
	by          *reporter
	inode, done uint64
}

// reports are those of one site.
type reports struct {
	by map[int]*reporter // by pid
	// INVARIANT: byInode has each report whose Inode is known, under the lower half of that.
	byInode map[uint32][]*openReport
	// INVARIANT: underWay has the reports of every reporter's underWay.
	underWay map[*openReport]bool
	sizings  []sizing
	quota    *quota.Quota // has a unit for each in byInode and in sizings

	drains, readings uint64 // so far, and from 1
	planned          bool   // a catchUp is
}

func newReports(share *quota.Quota) reports {
	return reports{quota: share, by: map[int]*reporter{}, byInode: map[uint32][]*openReport{}, underWay: map[*openReport]bool{}, drains: 1}
}

// drain reads a group's queue into its spool.
func (e *Engine) drain(group int) {
	for s := range e.reported {
		if s.group == group {
			s.readRings(true)
			s.reports.drains++
		}
	}
	e.groups.spools[group].fill(e.config.ForJob)
	for s := range e.reported {
		if s.group == group {
			s.readRings(false)
		}
	}
}

// readRings takes in the new reports. isQuiet says that no drain has come since the last reading.
func (s *site) readRings(isQuiet bool) {
	s.reports.readings++
	for _, r := range s.reports.by {
		r.ring.Read(func(slot int, now shim.Report) { r.takeIn(slot, now, isQuiet) })
	}
}

func (r *reporter) takeIn(slot int, now shim.Report, isQuiet bool) {
	all, p := &r.site.reports, r.underWay[slot]
	if now.State == shim.Begun {
		if p == nil && len(r.underWay) < maxUnderWay {
			p = &openReport{Report: now, by: r, since: state.Now()}
			r.underWay[slot], all.underWay[p] = p, true
		}
		return
	}
	delete(r.underWay, slot)
	delete(all.underWay, p)
	if p != nil && p.Deed == shim.Opens && p.Inode != 0 { // it was matched by its name
		p.done = all.drains
		if now.State == shim.Done && now.Inode == p.Inode {
			return
		}
		r.site.unexplained(p.Inode)
		p.spent, p.told = true, true
	}
	switch {
	case now.State != shim.Done:
	case now.Deed == shim.Sizes && all.quota.Take(r.uid):
		all.sizings = append(all.sizings, sizing{r, now.Inode, all.drains})
	case now.Deed == shim.Opens:
		all.add(openReport{Report: now, by: r, read: all.readings, done: all.drains, fresh: isQuiet && p == nil})
	}
}

// add enters a report that is done. The kernel merges one process's opens of one name
// while they are queued, so the fresh ones of a reading explain one event between them.
func (all *reports) add(p openReport) {
	const lookedAt = 8
	list := all.byInode[uint32(p.Inode)]
	for _, earlier := range slices.Backward(list[max(len(list)-lookedAt, 0):]) {
		if earlier.read != p.read || earlier.by != p.by || !p.fresh {
			break
		}
		if earlier.fresh && earlier.Name == p.Name && earlier.How == p.How {
			earlier.Time = min(earlier.Time, p.Time)
			return
		}
		p.spent = p.spent || earlier.fresh && earlier.Name == p.Name
	}
	if all.quota.Take(p.by.uid) {
		all.enter(new(p))
	}
}

func (all *reports) enter(p *openReport) {
	all.byInode[uint32(p.Inode)] = append(all.byInode[uint32(p.Inode)], p)
}

// settleReports is for a group whose events are all taken in. It drops the reports that no event can come for.
func (e *Engine) settleReports(group int) {
	for s := range e.reported {
		if s.group == group {
			s.settleOpens()
			s.settleSizings()
			s.settleReporters()
		}
	}
}

func (s *site) settleOpens() {
	all := &s.reports
	isOver := func(p *openReport) bool {
		if p.done == 0 {
			return p.by.isOver() || all.by[p.by.seen.PID] != p.by
		}
		return p.done < all.drains
	}
	for inode, list := range all.byInode {
		wasHeard := slices.ContainsFunc(list, func(p *openReport) bool { return p.spent })
		for _, p := range list {
			if isOver(p) {
				all.quota.Give(p.by.uid, 1)
			}
			if isOver(p) && !p.told && s.engine.config.ForJob {
				s.tellUnheard(p, wasHeard)
			}
		}
		left := slices.DeleteFunc(list, isOver)
		if all.byInode[inode] = left; len(left) == 0 {
			delete(all.byInode, inode)
		}
	}
}

// tellUnheard takes in an open that has had no event of its own, as in a directory that is not covered.
func (s *site) tellUnheard(p *openReport, wasHeard bool) {
	if n := s.table.Known(p.Inode); n != nil {
		s.table.Tell(n, withHow(gc.Act{Deed: gc.Opened}, p.How), p.by.seen)
	} else if !wasHeard && p.How&shim.Writes != 0 {
		s.doubtSets()
	}
}

func (s *site) settleSizings() {
	all := &s.reports
	for _, z := range all.sizings {
		z.by.tellSized(z.inode)
		if z.done < all.drains {
			all.quota.Give(z.by.uid, 1)
		}
	}
	all.sizings = slices.DeleteFunc(all.sizings, func(z sizing) bool { return z.done < all.drains })
}

// isOver reports whether r is dead, and all its events were drained.
func (r *reporter) isOver() bool { return r.lastDrain != 0 && r.lastDrain <= r.site.reports.drains }

func (s *site) settleReporters() {
	for p := range s.reports.underWay {
		if p.Deed == shim.Sizes && p.by.isOver() { // the file is sized, or has nothing in it
			p.by.tellSized(p.Inode)
		}
		// Its end may raise no event, and it must not lie there to explain a later one.
		if age := state.Now() - p.since; age < time.Second {
			s.catchUpSoon(max(age, 2*s.engine.batchTime()))
		}
	}
	for _, list := range s.reports.byInode { // nor must these
		if slices.ContainsFunc(list, func(p *openReport) bool { return p.done != 0 }) {
			s.catchUpSoon(2 * s.engine.batchTime())
		}
	}
	for _, r := range s.reports.by {
		if r.isOver() {
			r.drop()
		} else if r.lastDrain != 0 {
			s.catchUpSoon(0)
		}
	}
}

// catchUpSoon waits for a pause in the drains, since each more splits events that the kernel would have merged.
func (s *site) catchUpSoon(after time.Duration) {
	if s.reports.planned {
		return
	}
	s.reports.planned = true
	drains := s.reports.drains
	time.AfterFunc(after, func() {
		s.engine.config.State.Do(func() {
			s.reports.planned = false
			if s.reports.drains == drains {
				s.catchUp()
			} else {
				s.catchUpSoon(2 * s.engine.batchTime())
			}
		})
	})
}

// dropReports is for a site that has ended.
func (s *site) dropReports() {
	for _, r := range s.reports.by {
		r.drop()
	}
	s.reports.drains++ // so that all are over
	s.settleOpens()
	s.settleSizings()
	delete(s.engine.reported, s)
}

// forgetSizable is for a file that is gone.
func (s *site) forgetSizable(n *files.Node) {
	if n.Maker != nil && s.reports.by[n.Maker.PID] != nil {
		delete(s.reports.by[n.Maker.PID].sizable, uint32(n.ID))
	}
}
