package history

import (
	"cmp"
	"maps"
	"slices"

	"shmgc/internal/base/place"
)

const maxLeakers = 1024

// The types in this file are saved as JSON, under the names in their tags.

// Usage counts objects and the memory they take.
type Usage struct {
	Count int64 `json:"count"`
	Bytes int64 `json:"bytes"`
}

func (u *Usage) add(bytes int64) {
	u.Count++
	u.Bytes += bytes
}

// Totals count the events since the daemon started.
type Totals struct {
	CollectedFiles       Usage `json:"collected_files"`
	CollectedSegments    Usage `json:"collected_segments"`
	Reclaimed            Usage `json:"reclaimed"`
	WouldCollect         Usage `json:"would_collect"`
	Forgiven             int64 `json:"forgiven_unlinks"`
	UnlinkedWhileHeld    int64 `json:"unlinked_while_held"`
	Refused              int64 `json:"refused_unlinks"`
	CollectedDirectories int64 `json:"collected_directories"`
	CollectedSockets     int64 `json:"collected_sockets"`
	Reopened             int64 `json:"reopened"`
	Swept                Usage `json:"swept"`
}

// Leaker sums what was collected, or would have been, after one user's program in one workload.
type Leaker struct {
	Comm string `json:"comm"`
	UID  uint32 `json:"uid"`
	Usage
	place.Place // without its Tmpfs, and with the latest Where
}

// program is what tells one Leaker from another.
type program struct {
	comm string
	uid  uint32
	at   place.Place
}

func (l Leaker) program() program {
	if l.Workload != (place.Workload{}) {
		l.Where = "" // a host name or a pid, which may be new at each start
	}
	return program{l.Comm, l.UID, l.Place}
}

// Totals returns the sums of the events so far.
func (h *History) Totals() Totals { return h.totals }

// TotalsOf returns the sums of the events on one tmpfs, and of its container's segments.
func (h *History) TotalsOf(tmpfs string) Totals { return h.byTmpfs[tmpfs] }

// ForgetEnded drops the sums of each tmpfs that is not watched any more. It goes
// through all, since a container's segment may have an event after its tmpfs has ended.
func (h *History) ForgetEnded(isWatched func(tmpfs string) bool) {
	maps.DeleteFunc(h.byTmpfs, func(tmpfs string, _ Totals) bool { return !isWatched(tmpfs) })
}

// Leakers returns the programs that have leaked, most bytes first.
func (h *History) Leakers() []Leaker {
	return slices.SortedFunc(maps.Values(h.leakers), func(a, b Leaker) int {
		if most := cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Count, a.Count)); most != 0 {
			return most
		}
		return cmp.Or(cmp.Compare(a.Comm, b.Comm), cmp.Compare(a.UID, b.UID), cmp.Compare(a.Label(), b.Label()))
	})
}

// count adds an event to the sums.
func (h *History) count(e Event) {
	h.totals.add(e)
	if e.Tmpfs != "" {
		own := h.byTmpfs[e.Tmpfs]
		own.add(e)
		h.byTmpfs[e.Tmpfs] = own
	}
	if (e.Type == Collect || e.Type == Reclaim) && !e.Counted {
		h.countLeak(e)
	}
}

func (t *Totals) add(e Event) {
	switch {
	case e.Type == Forgive:
		t.Forgiven++
	case e.Type == UnlinkHeld:
		t.UnlinkedWhileHeld++
	case e.Type == Refuse:
		t.Refused++
	case e.Type == Reopen:
		t.Reopened++
	case e.Type == Sweep:
		t.Swept.add(e.Allocated)
	case e.DryRun && e.Counted:
	case e.DryRun:
		t.WouldCollect.add(e.Allocated)
	case e.Kind == Directory:
		t.CollectedDirectories++
	case e.Kind == Socket:
		t.CollectedSockets++
	case e.Kind == File:
		t.CollectedFiles.add(e.Allocated)
	default:
		t.CollectedSegments.add(e.Allocated)
	}
	if e.Type == Reclaim && !e.DryRun {
		t.Reclaimed.add(e.Allocated)
	}
}

func (h *History) countLeak(e Event) {
	l := Leaker{Comm: programOf(e.Maker), UID: e.Owner, Place: place.Place{Where: e.Where, Workload: e.Workload}}
	before, known := h.leakers[l.program()]
	if !known && len(h.leakers) >= maxLeakers {
		for _, small := range h.Leakers()[maxLeakers/2:] {
			delete(h.leakers, small.program())
		}
	}
	l.Usage = before.Usage
	l.add(e.Allocated)
	h.leakers[l.program()] = l
}
