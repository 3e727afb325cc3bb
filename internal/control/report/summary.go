package report

import (
	"fmt"
	"slices"
	"time"

	"shmgc/gc"
	"shmgc/internal/base/place"
	"shmgc/internal/control"
	"shmgc/internal/history"
)

// Workloads is what shmgc watch --all knows of them.
type Workloads interface {
	PolicyAt(place.Place) *gc.Policy
	// WishesAt returns what a workload asks for, or last did. It returns false for one that cannot ask.
	WishesAt(place.Place) ([]history.Wish, bool)
}

// Summary returns a page of the viewer's rows of the dry run's summary, and unless at is zero,
// only those of that workload. policy is the node's. workloads is used only for rows that have a place.
func Summary(past *history.History, policy *gc.Policy, workloads Workloads, cursor uint64, viewer Viewer, at place.Place) []byte {
	var page control.PageWriter
	s := summary{rows: past.Summary(), workloads: workloads, viewer: viewer, askers: map[place.Place]*asker{}}
	for ; cursor < uint64(len(s.rows)); cursor++ {
		r := s.rows[cursor]
		if !s.shows(r) || !isOfWorkload(r, at) {
			continue
		}
		var g control.Group
		if r.Place == (place.Place{}) {
			g = group(r, policy)
		} else {
			g = group(r, workloads.PolicyAt(r.Place))
			g.Ask = s.askFor(r)
		}
		if !page.Add(g, cursor+1) {
			return page.Bytes()
		}
	}
	page.Finish(cursor)
	return page.Bytes()
}

// summary is what one page is made from.
type summary struct {
	rows      []*history.Row
	workloads Workloads
	viewer    Viewer
	askers    map[place.Place]*asker // by workload
}

func (s summary) shows(r *history.Row) bool {
	return s.viewer.Admin() || r.Detail != history.ByKind && s.viewer.Owns(r.Owner)
}

// askFor returns how the workload of r can have that kept, or nil.
func (s summary) askFor(r *history.Row) *control.Ask {
	if !r.Opened {
		return nil
	}
	workload := control.WorkloadOf(r.Place)
	if s.askers[workload] == nil {
		s.askers[workload] = s.askerAt(r.Place)
	}
	if a := s.askers[workload]; a.covers[r] {
		return &a.Ask
	}
	return nil
}

func (s summary) askerAt(at place.Place) *asker {
	wishes, canAsk := s.workloads.WishesAt(at)
	a, policy := newAsker(wishes, at.Workload.Pod != ""), s.workloads.PolicyAt(at)
	for _, r := range s.rows {
		if !canAsk || !r.Opened || !s.shows(r) || !control.SameWorkload(r.Place, at) {
			continue
		}
		if g := group(r, policy); g.InForce == "" {
			a.cover(r, g.Prevent)
		}
	}
	return a
}

func group(r *history.Row, policy *gc.Policy) control.Group {
	g := control.Group{
		Opened: r.Opened, Kind: r.Kind, Place: r.Place, UID: &r.Owner, Program: r.Program, Pattern: r.Pattern.String(),
		Folded: r.Detail != history.ByFamily, Usage: control.Usage(r.Usage), InSets: r.InSets, Scratch: r.Scratch, Expired: r.Expired,
		Makers: control.Ends{Killed: r.Ends[gc.Killed], Failed: r.Ends[gc.Failed], Exited: r.Ends[gc.Succeeded], Unknown: r.Ends[gc.Unknown]},
		First:  time.Unix(0, r.First), Last: time.Unix(0, r.Last), Example: control.NameOf(string(r.Example)), Prevent: []string{},
	}
	if r.Detail >= history.ByOwner {
		g.Program = "*"
	}
	if r.Detail == history.ByKind {
		g.UID = nil
	}
	if r.Opener != nil {
		g.By = &control.Process{PID: r.Opener.PID, UID: r.Opener.UID, Comm: r.Opener.Comm}
	}
	if r.Key != 0 {
		g.Pattern = fmt.Sprintf("sysv:0x%08x", r.Key)
	} else if r.Kind == history.SysV {
		g.Pattern = "sysv:*"
	}
	suggest(&g, r, policy)
	return g
}

// suggest fills in the options that would have kept all of a row.
func suggest(g *control.Group, r *history.Row, policy *gc.Policy) {
	keepsEverything := g.Pattern == "*"
	byName := r.Kind != history.SysV
	for _, option := range []struct {
		text         string
		works, isSet bool
	}{
		{"keep=" + g.Pattern, r.Key != 0, slices.Contains(policy.KeepKeys, r.Key)},
		{"keep=" + g.Pattern, byName && !keepsEverything, slices.Contains(policy.Keep, g.Pattern)},
		{"keep_plain", r.KeepPlain, policy.KeepPlain},
		{"collect=crashed", r.CrashedOnly, policy.CrashedOnly},
		{"expire=never", r.Expired == r.Count, policy.Expire == 0},
		{"keep=*", byName && keepsEverything, slices.Contains(policy.Keep, "*")},
	} {
		if option.works {
			g.Prevent = append(g.Prevent, option.text)
		}
		if option.works && option.isSet && g.InForce == "" {
			g.InForce = option.text
		}
	}
}

// isOfWorkload is isOn for a row. One that an earlier release saved has no workload.
func isOfWorkload(r *history.Row, at place.Place) bool {
	return at.Tmpfs == "" || r.Where == at.Where && (r.Workload == place.Workload{} || control.SameWorkload(r.Place, at))
}
