package holders

import (
	"shmgc/internal/linux/proc"
)

// The feed is the proc connector's news of every fork, exec and exit. From it a
// process can be described that came and went before anybody looked.

type feed struct {
	living map[int]*lineage // by pid; nil if there is no feed
	dead   recent[*lineage]
	news   func(proc.News)
}

// lineage is what the feed has told of a process that was forked since it began.
type lineage struct {
	pid, parentPID int
	parent         *lineage // nil if that is older than the feed
	forkedAt       uint64   // in clock ticks after boot
	execed, leader bool
	dead           bool
	ended          uint32 // wait status + 1, or 0
	depth          int
}

// maxLineage bounds a chain of parents, so that a process that forks its own
// successor for ever does not keep all that came before.
const maxLineage = 64

// ListenToFeed is ListenForEndings, and also subscribes to the feed if there is
// one. It has news called with each item of that.
func (t *Table) ListenToFeed(news func(proc.News)) (endingsFrom string, hasFeed bool) {
	t.recalls = true
	t.pidfdTells = proc.PidfdTellsStatus()
	if t.connect(proc.AllNews) {
		t.feed = feed{living: map[int]*lineage{}, news: news}
	}
	return t.endingsFrom(), t.connector != nil
}

func (f *feed) find(pid int) *lineage {
	if entry := f.living[pid]; entry != nil {
		return entry
	}
	entry, _ := f.dead.get(pid)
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
		f.dead, t.departed = recent[*lineage]{}, recent[Sighting]{}
	case n.What == proc.Forked && n.Thread == n.PID:
		entry = &lineage{pid: n.PID, parentPID: n.Parent, forkedAt: n.Ticks()}
		if parent := f.living[n.Parent]; parent != nil && parent.depth < maxLineage {
			entry.parent, entry.depth = parent, parent.depth+1
		}
		f.living[n.PID] = entry
		t.departed.forget(n.PID)
		if earlier := t.byPID[n.PID]; earlier != nil && earlier.start()+1 < entry.forkedAt && proc.HasEnded(earlier.life.fd) {
			earlier.life.superseded = true
		}
	case entry == nil:
	case n.What == proc.Execed:
		entry.execed = true
	case n.What == proc.MadeSession:
		entry.leader = true
	case n.What == proc.Ended && n.Thread == n.PID:
		entry.dead, entry.ended = true, uint32(n.Status)+1
		delete(f.living, n.PID)
		f.dead.set(n.PID, entry)
	}
	f.news(n)
}

// fromFeed describes a dead process that was never in the table.
func (t *Table) fromFeed(r Request, entry *lineage, depth int) Sighting {
	h := &Holder{key: entry.forkedAt<<pidBits | uint64(entry.pid), PID: entry.pid, Comm: "?", ended: entry.ended, origin: traced}
	seen := Sighting{Holder: h}
	if t.Mode == "opener" || entry.leader && entry.execed {
		return seen
	}
	if t.Mode == "cgroup" || depth > maxLineage { // the feed does not tell of cgroups
		return Sighting{}
	}
	parent, known := t.departed.get(entry.parentPID)
	switch {
	case entry.parent == nil || !entry.parent.dead:
		parent = t.Lookup(r, entry.parentPID)
	case !known:
		parent = t.fromFeed(r, entry.parent, depth+1)
	}
	if parent.Holder == nil || parent.Holder.start() > entry.forkedAt {
		return Sighting{}
	}
	h.UID, h.starter = parent.Holder.UID, parent.Holder
	if !entry.execed {
		h.Comm = parent.Holder.Comm
		seen.Company = append(seen.Company, parent.Holder)
		seen.Company = append(seen.Company, parent.Company...)
		for forker := range parent.Holder.Company() {
			seen.Company = append(seen.Company, forker)
		}
	}
	t.departed.set(h.PID, seen)
	return seen
}
