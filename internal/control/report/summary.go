package report

import (
	"fmt"
	"slices"
	"time"

	"shmgc/gc"
	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/history"
)

// Summary returns a page of the viewer's rows of the dry run's summary, and unless
// where is empty, only those of that container.
func Summary(past *history.History, policy *gc.Policy, cursor uint64, viewer Viewer, where string) []byte {
	var page control.PageWriter
	rows := past.Summary()
	for ; cursor < uint64(len(rows)); cursor++ {
		r := rows[cursor]
		visible := viewer.Admin() || r.Detail != history.ByKind && viewer.Owns(r.Owner)
		if visible && (where == "" || r.Where == text.Valid(where)) && !page.Add(group(r, policy), cursor+1) {
			return page.Bytes()
		}
	}
	page.Finish(cursor)
	return page.Bytes()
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
