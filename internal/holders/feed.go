package holders

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// The feed is the proc connector's news of every fork, exec and exit. From it a
// process can be described that came and went before anybody looked.

type feed struct {
	living map[int]*lineage // by pid; nil if there is no feed
	dead   Recent[*lineage]
	// endings has the wait status + 1 of the processes that were forked before the feed began.
	endings Recent[uint32]
	news    func(proc.News)
	forks   uint64 // so far
}

// lineage is what the feed has told of a process that was forked since it began.
type lineage struct {
	pid, parentPID int
	parent         *lineage // nil if that is older than the feed
	forkedAt       uint64   // in clock ticks after boot
	forkTime       time.Duration
	serial         uint64 // its place among the forks
	execed, leader bool
	execedAt       time.Duration // first
	dead           bool
	ended          uint32 // wait status + 1, or 0
	threads        int    // that have not ended
	outlived       bool   // its first thread has ended before the others
	awaited        bool   // see awaitEnding
	depth          int
}

// maxLineage bounds a chain of parents, so that a process that forks its own
// successor for ever does not keep all that came before.
const maxLineage = 64

// ListenToFeed is ListenForEndings, and also subscribes to the feed if there is
// one, or goes on with a predecessor's subscription. It has news called with each item.
func (t *Table) ListenToFeed(inherited *proc.Connector, news func(proc.News)) (endingsFrom string, subscription *proc.Connector) {
	t.recalls = true
	t.pidfdTells = proc.PidfdTellsStatus()
	if inherited != nil {
		t.listenTo(inherited)
	} else {
		t.connect(proc.AllNews)
	}
	if t.connector != nil {
		t.feed = feed{living: map[int]*lineage{}, news: news}
	}
	return t.endingsFrom(), t.connector
}

func (f *feed) find(pid int) *lineage {
	if entry := f.living[pid]; entry != nil {
		return entry
	}
	entry, _ := f.dead.Get(pid)
	return entry
}

func (t *Table) hear(n proc.News) {
	f := &t.feed
	entry := f.living[n.PID]
	switch {
	case f.living == nil:
		return
	case n.What == proc.Lost: // an entry may be of an earlier process with its pid
		clear(f.living)
		f.dead, f.endings, t.departed = Recent[*lineage]{}, Recent[uint32]{}, Recent[Sighting]{}
	case n.What == proc.Forked && n.Thread == n.PID:
		f.forks++
		entry = &lineage{serial: f.forks, pid: n.PID, parentPID: n.Parent, forkedAt: n.Ticks(), forkTime: n.At, threads: 1}
		if parent := f.living[n.Parent]; parent != nil && parent.depth < maxLineage {
			entry.parent, entry.depth = parent, parent.depth+1
		}
		f.living[n.PID] = entry
		t.departed.forget(n.PID)
		f.endings.forget(n.PID)
		if earlier := t.byPID[n.PID]; earlier != nil && earlier.start()+1 < entry.forkedAt && proc.Exited(earlier.life.fd) {
			earlier.life.superseded = true
		}
	case entry == nil && n.What == proc.Ended:
		if earlier, _ := f.endings.Get(n.PID); n.Thread == n.PID || earlier != 0 {
			f.endings.Set(n.PID, withThread(earlier, n.Status))
		}
	case entry == nil:
	case n.What == proc.Forked:
		entry.threads++
	case n.What == proc.Execed:
		entry.execed, entry.execedAt = true, cmp.Or(entry.execedAt, n.At)
		entry.ended, entry.outlived = 0, false
	case n.What == proc.MadeSession:
		entry.leader = true
	case n.What == proc.Ended:
		f.threadEnded(entry, n)
	}
	f.news(n)
}

func (f *feed) threadEnded(entry *lineage, n proc.News) {
	entry.threads--
	entry.outlived = entry.outlived || n.Thread == n.PID && entry.threads > 0
	if n.Thread == n.PID || entry.outlived {
		entry.ended = withThread(entry.ended, n.Status)
	}
	if entry.threads == 0 {
		entry.dead = true
		delete(f.living, n.PID)
		f.dead.Set(n.PID, entry)
	}
}

// wasOutlived reports whether a process's first thread has ended before the others,
// which may be before the process became a holder.
func (f *feed) wasOutlived(pid int) bool {
	entry := f.find(pid)
	return entry != nil && entry.outlived
}

// awaitsThreads reports whether the status of a process is that of a thread whose end is yet to be heard of.
func (f *feed) awaitsThreads(h *Holder) bool {
	entry := f.living[h.PID]
	return entry != nil && entry.outlived && h.life.announced == succeeded && !h.life.superseded
}

// endingOf returns the wait status + 1 of a holder that died while no worker watched it, or 0.
func (f *feed) endingOf(h *Holder) uint32 {
	if entry := f.find(h.PID); entry != nil && entry.forkedAt-h.start() <= 1 {
		return entry.ended
	}
	ended, _ := f.endings.Get(h.PID)
	return ended
}

// awaitEnding waits, once and briefly, until the feed has told how a dead process
// ended. The kernel wakes its parent first, which can hold that news up.
func (t *Table) awaitEnding(entry *lineage) {
	deadline := state.Now() + announcementTime/10
	for !entry.awaited && t.feed.living[entry.pid] == entry && state.Now() < deadline {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(t.connector.FD), Events: unix.POLLIN}}, 10) // the feed tells
		t.Reap()
	}
	entry.awaited = true
}

// fromFeed describes a dead process that was never in the table, and remembers that.
func (t *Table) fromFeed(r Request, entry *lineage, depth int) Sighting {
	seen := t.describe(r, entry, depth)
	if seen.Holder != nil {
		t.departed.Set(entry.pid, seen)
	}
	return seen
}

func (t *Table) describe(r Request, entry *lineage, depth int) Sighting {
	h := &Holder{key: entry.forkedAt<<pidBits | uint64(entry.pid), PID: entry.pid, Comm: "?", ended: entry.ended, origin: traced}
	seen := Sighting{Holder: h}
	standsAlone := entry.leader && entry.execed
	if t.Mode == "opener" || standsAlone && t.Mode != "cgroup" {
		return seen
	}
	if depth > maxLineage {
		return Sighting{}
	}
	parent, isKnown := t.parentOf(r, entry, depth)
	if t.Mode == "cgroup" { // the feed does not tell of cgroups
		cgroup := inheritedCgroup(parent, entry.execed)
		if !isKnown || cgroup == nil {
			return Sighting{}
		}
		seen.Company = []*Holder{cgroup}
	}
	if standsAlone {
		return seen
	}
	if !isKnown && entry.execed { // it has no family, and only an heir is missing
		h.origin = hidden
		return seen
	}
	if !isKnown {
		return Sighting{}
	}
	h.UID, h.starter = parent.Holder.UID, parent.Holder
	if !entry.execed {
		h.Comm, seen.Company = parent.Holder.Comm, t.familyOf(r, entry, parent, depth)
	}
	return seen
}

// familyOf returns the family that a process has had at some time. An ancestor's
// exec ends that only if it came before the process was forked.
func (t *Table) familyOf(r Request, entry *lineage, parent Sighting, depth int) []*Holder {
	family := parent.withCompany()
	for above := entry.parent; above != nil && (!above.execed || above.execedAt > entry.forkTime); above = above.parent {
		if !above.execed { // then its company has its parent
			continue
		}
		next, isKnown := t.parentOf(r, above, depth+1)
		if !isKnown {
			break
		}
		family = append(family, next.withCompany()...)
	}
	return family
}

// MayHaveExecedSince reports whether h has exec'd, and it is not known that it had by then.
func (t *Table) MayHaveExecedSince(h *Holder, then time.Duration) bool {
	if h == nil || t.Mode == "opener" {
		return false
	}
	if entry := t.feed.find(h.PID); entry != nil && entry.execed {
		return entry.execedAt >= then
	}
	return h.execedBy != 0 && h.execedBy >= then
}

// parentOf returns the process that forked entry, dead or alive.
func (t *Table) parentOf(r Request, entry *lineage, depth int) (parent Sighting, isKnown bool) {
	if later := t.feed.find(entry.parentPID); later != nil && later.serial >= entry.serial {
		return Sighting{}, false // its pid has been used again
	}
	parent, isDeparted := t.departed.Get(entry.parentPID)
	switch {
	case entry.parent == nil || !entry.parent.dead:
		parent = t.Lookup(r, entry.parentPID)
	case !isDeparted:
		parent = t.fromFeed(r, entry.parent, depth+1)
	}
	return parent, parent.Holder != nil && parent.Holder.start() <= entry.forkedAt
}

func (s Sighting) withCompany() []*Holder {
	return slices.Concat([]*Holder{s.Holder}, s.Company, slices.Collect(s.Holder.Company()))
}

// restoreFamily corrects the family of a living process whose parent has died, or the parent of
// its eldest. The kernel has given that another parent, perhaps only after what is now being heard of.
func (t *Table) restoreFamily(r Request, h *Holder) {
	if lost := t.lostAbove(r, h); lost != nil && h.Alive() {
		h.life.family = lost
	} else if lost := t.lostAbove(r, h.eldest()); lost != nil && h.Alive() {
		h.life.family = append(h.life.family, lost...)
	}
}

// lostAbove returns the family that an orphaned fork has had, if the feed tells that.
func (t *Table) lostAbove(r Request, h *Holder) []*Holder {
	entry := t.feed.living[h.PID]
	if !h.Alive() || entry == nil || entry.parentPID == h.life.stat.Parent || !h.life.stat.Forked || t.Mode == "opener" {
		return nil
	}
	if parent, isKnown := t.parentOf(r, entry, 0); isKnown {
		return t.familyOf(r, entry, parent, 0)
	}
	return nil
}

// eldest returns the last of h's family, or h.
func (h *Holder) eldest() *Holder {
	if !h.Alive() || len(h.life.family) == 0 {
		return h
	}
	return h.life.family[len(h.life.family)-1]
}

// WidenFamily is for a family that ends in a fork whose parent has died, where the feed cannot
// tell who forked that one. It adds that one's living starters, up to one that is known to have exec'd.
func (t *Table) WidenFamily(h *Holder) {
	last := h.eldest()
	if !last.Alive() || !last.life.stat.Forked || t.feed.living[last.PID] != nil {
		return
	}
	for starter, _ := t.Heir(last); starter != nil && !slices.Contains(h.life.family, starter); starter, _ = t.Heir(starter) {
		h.life.family = append(h.life.family, starter)
		if starter.watched() && !starter.life.stat.Forked {
			return
		}
	}
}
