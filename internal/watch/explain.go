package watch

import (
	"hash/maphash"
	"iter"
	"maps"
	"slices"

	"shmgc/gc"
	"shmgc/internal/control/shim"
	"shmgc/internal/files"
	"shmgc/internal/linux/fanotify"
)

// Root's events name a process, and its reports only add how it opened the file.
// A job's events name nobody. But the kernel never merges those of two processes, so
// each open takes a report of its own, and a file with an open that finds none is kept.

// isOf reports whether p can be about an event of this pid, which is 0 if the event names nobody.
func (p *openReport) isOf(pid int) bool { return pid == 0 || p.by.seen.PID == pid }

// underWayOf yields the reports under way that may yet be matched with an event of this pid, which is 0 or a reporter's.
func (all *reports) underWayOf(pid int) iter.Seq[*openReport] {
	some := maps.Keys(all.underWay)
	if r := all.by[pid]; r != nil {
		some = maps.Values(r.underWay)
	}
	return func(yield func(*openReport) bool) {
		for p := range some {
			if p.Inode == 0 && !p.IsStale() && !yield(p) {
				return
			}
		}
	}
}

// matchByName takes a report that is under way to be about an inode. The end of its call tells whether that was right.
func (all *reports) matchByName(p *openReport, inode uint64) {
	p.Inode = inode
	all.quota.Force(p.by.uid)
	all.enter(p)
}

// openers returns the pids of those whom an event of an open stands for. 0 is somebody unknown.
func (s *site) openers(event fanotify.Event) []int {
	if !s.engine.config.ForJob {
		return []int{event.PID}
	}
	pids := []int{0}
	if p := s.reports.unspent(event); p != nil {
		p.spent, p.told, p.event, pids[0] = true, true, keyOf(event), p.by.seen.PID
	}
	for _, p := range s.reports.byInode[uint32(event.File.Inode)] { // which of them it was is not known
		if !p.told && !slices.Contains(pids, p.by.seen.PID) {
			pids = append(pids, p.by.seen.PID)
		}
		p.told = true
	}
	return pids
}

// eventKey is the same for two opens of a file that cannot be of one process.
type eventKey struct {
	snapshot  int32
	dir, name uint64
}

var nameSeed = maphash.MakeSeed()

func keyOf(event fanotify.Event) eventKey {
	return eventKey{event.Snapshot, event.Dir.Inode, maphash.Bytes(nameSeed, event.Name)}
}

// unspent returns a report that can explain an open, or nil. A process that opens a
// file again and again has reports to spare, but only one event in each snapshot.
func (all *reports) unspent(event fanotify.Event) *openReport {
	list, key := all.byInode[uint32(event.File.Inode)], keyOf(event)
	excluded := map[*reporter]bool{}
	for _, p := range list {
		if p.event == key && key.snapshot > 0 {
			excluded[p.by] = true
		}
	}
	for _, p := range list {
		if !p.spent && !excluded[p.by] {
			return p
		}
	}
	var found *openReport
	for p := range all.underWayOf(0) { // of two exclusive creates the later fails
		if !excluded[p.by] && p.MayOpen(event.Name) && (found == nil || p.Time < found.Time) {
			found = p
		}
	}
	if found != nil {
		all.matchByName(found, event.File.Inode)
	}
	return found
}

// creation returns the report of the open that has made an inode under a name, or nil.
func (all *reports) creation(inode uint64, name string, pid int) (found *openReport) {
	consider := func(p *openReport) {
		if p.How&shim.Creates != 0 && p.isOf(pid) && (found == nil || p.Time < found.Time) {
			found = p
		}
	}
	for _, p := range all.byInode[uint32(inode)] {
		if p.State == shim.Done && p.How&(shim.Creates|shim.Excludes) == shim.Creates|shim.Excludes && p.isOf(pid) {
			return p
		}
		consider(p)
	}
	for p := range all.underWayOf(pid) {
		if p.MayOpen([]byte(name)) {
			consider(p)
		}
	}
	return found
}

// tellMade reports that a process, or for pid 0 somebody, has made the new file n with this inode number.
func (b batch) tellMade(s *site, n *files.Node, inode uint64, act gc.Act, pid int) {
	var p *openReport
	if n.IsRegular() && (s.reports.by[pid] != nil || s.engine.config.ForJob) {
		// The name may lead to a file that is newer than the last reading.
		if p = s.reports.creation(inode, act.Name, pid); p == nil || p.Inode == 0 {
			s.readRings(true)
			p = s.reports.creation(inode, act.Name, pid)
		}
		if p != nil && p.Inode == 0 {
			s.reports.matchByName(p, inode)
		}
	}
	if p == nil || p.by.uid != n.Owner { // what one user says counts for no other's file
		b.tell(s, n, act, pid)
		return
	}
	s.table.Tell(n, withHow(act, p.How), p.by.seen)
	s.isDoubted = false
	if p.How&shim.Reads != 0 && gc.IsDataName(act.Name) && !p.MayOpen([]byte(act.Name)) && !p.by.seen.Holder.Alive() {
		b.engine.config.Collector.Mark(&n.Object, gc.Unplaced) // it may have been a segment until after its maker had ended
	}
	if isUndecided(n) {
		p.by.sizable[uint32(inode)] = n
	}
}

// tellReported tells of an open by a process that has reported one of this file, and says whether it has.
func (b batch) tellReported(s *site, n *files.Node, act gc.Act, pid int) (isReported bool) {
	r := s.reports.by[pid]
	if r == nil {
		return false
	}
	var how shim.How
	for _, p := range s.reports.byInode[uint32(n.ID)] {
		if p.by == r {
			how, isReported = how|p.How, true
		}
	}
	for _, p := range r.underWay { // which may share an event with those
		how |= p.How
	}
	switch {
	case !isReported || !b.engine.config.ForJob && b.process(pid).Holder != r.seen.Holder:
		return false
	case b.engine.config.ForJob && act.Access == gc.UnknownAccess:
		act = withHow(act, how&(shim.Reads|shim.Writes))
	}
	s.table.Tell(n, act, r.seen) // root's event may also stand for an open that was not reported
	return true
}

// unexplained keeps a job's file whose open was put down to the wrong report.
func (s *site) unexplained(inode uint64) {
	if n := s.table.Known(inode); n != nil && s.engine.config.ForJob && n.Collectable() {
		s.engine.config.Collector.Mark(&n.Object, gc.Unidentified)
		s.doubtSetsFor(n)
	}
}
