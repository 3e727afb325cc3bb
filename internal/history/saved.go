package history

import (
	"encoding/json"
	"errors"
	"maps"
	"time"

	"shmgc/internal/state/journal"
)

// sums is the contents of a journal.Totals.
type sums struct {
	Totals  Totals
	Leakers []Leaker
	ByTmpfs map[string]Totals `json:",omitempty"`
}

func (h *History) saveEvent(e Event) {
	if e.Counted {
		h.state.Journal.Append(&journal.Counted{})
	}
	ref := h.holders.Ref
	h.state.Journal.Append(&journal.Event{
		Seq: e.Seq, At: e.At, Type: e.Type, Kind: e.Kind, Name: e.Name,
		Size: e.Size, Allocated: e.Allocated, Owner: e.Owner, DryRun: e.DryRun,
		Maker: ref(e.Maker), Last: ref(e.Last), By: ref(e.By), Class: e.Class, Place: e.Place, Heir: ref(e.Heir),
		SetFiles: e.SetFiles, SetOldest: e.SetOldest, Scratch: e.Scratch, Expired: e.Expired,
	})
}

func (h *History) saveRemoved(key NameKey, r Removed, at time.Duration) {
	ref := h.holders.Ref
	h.state.Journal.Append(&journal.Removed{
		Name: key, At: int64(at), Owner: r.Owner, Size: r.Size, Maker: ref(r.Maker), Last: ref(r.Last),
		Dir: r.Dir, Mode: r.Mode, Group: r.Group,
	})
}

// Save implements state.Part.
func (h *History) Save() {
	for _, text := range h.warnings {
		h.state.Journal.Append(&journal.Warning{Text: text})
	}
	for r := range h.removed.All() {
		h.saveRemoved(r.Name, r.Value, r.At)
	}
	for e := range h.After(0) {
		h.saveEvent(e)
	}
	for _, r := range h.summary.rows {
		h.saveRow(r)
	}
	if len(h.ring) > 0 || len(h.leakers) > 0 || h.totals != (Totals{}) {
		text, _ := json.Marshal(sums{h.totals, h.Leakers(), h.byTmpfs}) // numbers and strings only
		h.state.Journal.Append(&journal.Totals{JSON: string(text)})
	}
}

// Restore implements state.Part.
func (h *History) Restore(record journal.Record) error {
	holder := h.holders.Described
	switch r := record.(type) {
	case *journal.Warning:
		h.warnings = append(h.warnings, r.Text)
	case *journal.Removed:
		removed := Removed{Owner: r.Owner, Size: r.Size, Maker: holder(r.Maker), Last: holder(r.Last)}
		removed.Dir, removed.Mode, removed.Group = r.Dir, r.Mode, r.Group
		h.removed.Remember(r.Name, removed, time.Duration(r.At))
	case *journal.Revived:
		h.removed.Forget(r.Name)
	case *journal.Event:
		if r.Seq <= h.seq || len(h.ring) > 0 && r.Seq != h.seq+1 {
			return journal.ErrInconsistent
		}
		h.push(Event{
			Seq: r.Seq, At: r.At, Type: r.Type, DryRun: r.DryRun, Counted: h.nextCounted,
			Subject: Subject{Kind: r.Kind, Name: r.Name, Size: r.Size, Allocated: r.Allocated, Owner: r.Owner, Place: r.Place},
			Maker:   holder(r.Maker), Last: holder(r.Last), By: holder(r.By), Class: r.Class, Heir: holder(r.Heir),
			SetFiles: r.SetFiles, SetOldest: r.SetOldest, Scratch: r.Scratch, Expired: r.Expired,
		})
		h.nextCounted = false
	case *journal.Counted:
		h.nextCounted = true
	case *journal.Tally:
		return h.restoreRow(r)
	case *journal.Totals:
		var s sums
		err := json.Unmarshal([]byte(r.JSON), &s)
		h.totals = s.Totals
		clear(h.byTmpfs)
		maps.Copy(h.byTmpfs, s.ByTmpfs)
		clear(h.leakers)
		for _, l := range s.Leakers[:min(len(s.Leakers), maxLeakers)] {
			h.leakers[l.program()] = l
		}
		return err
	default:
		return errors.ErrUnsupported
	}
	return nil
}
