package history

import (
	"cmp"
	"slices"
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

// Totals count the events since the mount.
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

// Leaker sums what was collected, or would have been, after one user's program.
type Leaker struct {
	Comm string `json:"comm"`
	UID  uint32 `json:"uid"`
	Usage
}

type program struct {
	comm string
	uid  uint32
}

// Totals returns the sums of the events so far.
func (h *History) Totals() Totals { return h.totals }

// Leakers returns the programs that have leaked, most bytes first.
func (h *History) Leakers() (all []Leaker) {
	for p, usage := range h.leakers {
		all = append(all, Leaker{p.comm, p.uid, usage})
	}
	slices.SortFunc(all, func(a, b Leaker) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Count, a.Count), cmp.Compare(a.Comm, b.Comm), cmp.Compare(a.UID, b.UID))
	})
	return all
}

// count adds an event to the sums.
func (h *History) count(e Event) {
	switch {
	case e.Type == Forgive:
		h.totals.Forgiven++
		return
	case e.Type == UnlinkHeld:
		h.totals.UnlinkedWhileHeld++
		return
	case e.Type == Refuse:
		h.totals.Refused++
		return
	case e.Type == Reopen:
		h.totals.Reopened++
		return
	case e.Type == Sweep:
		h.totals.Swept.add(e.Allocated)
		return
	case e.DryRun && e.Counted:
	case e.DryRun:
		h.totals.WouldCollect.add(e.Allocated)
	case e.Kind == Directory:
		h.totals.CollectedDirectories++
	case e.Kind == Socket:
		h.totals.CollectedSockets++
	case e.Kind == File:
		h.totals.CollectedFiles.add(e.Allocated)
	default:
		h.totals.CollectedSegments.add(e.Allocated)
	}
	if e.Type == Reclaim && !e.DryRun {
		h.totals.Reclaimed.add(e.Allocated)
	}
	if e.Counted {
		return
	}

	p := program{programOf(e.Maker), e.Owner}
	usage, known := h.leakers[p]
	if !known && len(h.leakers) >= maxLeakers {
		for _, small := range h.Leakers()[maxLeakers/2:] {
			delete(h.leakers, program{small.Comm, small.UID})
		}
	}
	usage.add(e.Allocated)
	h.leakers[p] = usage
}
