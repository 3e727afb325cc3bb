package history

import (
	"encoding/json"
	"fmt"
	"time"

	"shmgc/gc"
	"shmgc/internal/base/pattern"
	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
	"shmgc/internal/holders"
	"shmgc/internal/state/journal"
)

// The summary of a dry run has a row for each group of objects that would have
// gone, and one for each group that was opened afterwards. A row is never removed.
// When there is no room for another, an object joins a coarser group.

// Detail says what the objects of a group have in common. The numbers are saved.
type Detail uint8

// From the finest to the coarsest.
const (
	ByFamily    Detail = iota // container, owner, program, and the family of the name or a segment's key
	ByExtension               // container, owner, program, and the name's extension
	ByContainer               // container, owner and program
	ByProgram                 // owner and program
	ByOwner
	ByKind // nothing but the kind of object
)

// room says up to how many rows one of each Detail may be added: those of the
// program in its container, those of the owner, and all. The rows of what was
// opened are counted apart, so that nothing else can take their room.
var room = [ByKind]struct{ program, owner, all int }{
	ByFamily:    {24, 512, 2048},
	ByExtension: {32, 512, 2048},
	ByContainer: {40, 512, 2048},
	ByProgram:   {40, 768, 3072},
	ByOwner:     {40, 800, 4096},
}

// maxRows allows for the rows of ByKind, which always have room.
const maxRows = 2 * (4096 + 4)

// maxExample bounds the name that a row gives as an example.
const maxExample = 255

// The types in this file are saved as JSON, under the names in their tags.

// Group says which objects a row counts. What its Detail leaves out is zero.
type Group struct {
	Opened      bool   `json:"opened,omitempty"` // after they would have gone
	Detail      Detail `json:"detail,omitempty"`
	Kind        string `json:"kind"`
	place.Place        // without its Tmpfs, since a container has a new one at each start
	Owner       uint32 `json:"owner,omitempty"`
	Program     string `json:"program,omitempty"` // the maker
	Names       string `json:"names,omitempty"`   // a family, a key or an extension
}

// Row sums up a Group.
type Row struct {
	Group
	Usage
	Pattern pattern.Pattern `json:"pattern"`       // matches all its names
	Key     uint32          `json:"key,omitempty"` // that all its segments have, or 0
	// Ends counts the objects by the gc.End of their makers.
	Ends  [gc.Killed + 1]int64 `json:"ends"`
	First int64                `json:"first"` // nanoseconds since 1970
	Last  int64                `json:"last"`
	// KeepPlain and CrashedOnly say that this setting of gc.Policy would have kept them all.
	KeepPlain   bool `json:"keep_plain,omitempty"`
	CrashedOnly bool `json:"crashed_only,omitempty"`
	// InSets, Scratch and Expired count the objects that went with others, as scratch, and by expiry.
	InSets  int64 `json:"in_sets,omitempty"`
	Scratch int64 `json:"scratch,omitempty"`
	Expired int64 `json:"expired,omitempty"`
	// Example is the latest name, and Opener who opened that, if known.
	Example []byte  `json:"example"`
	Opener  *Opener `json:"opener,omitempty"`
	// Wishes are, in a row of what was opened, those that its workload had when a tmpfs of it last ended.
	Wishes []Wish `json:"wishes,omitempty"`
}

// Wish is what a workload has asked for.
type Wish struct {
	From  string `json:"from"`
	Value string `json:"value"`
}

// Opener is a process that opened what would have been gone.
type Opener struct {
	PID  int    `json:"pid"`
	UID  uint32 `json:"uid"`
	Comm string `json:"comm"`
}

// summary is the rows, and what finds them.
type summary struct {
	// INVARIANT: rows has at most maxRows, and byGroup has exactly those.
	rows    []*Row
	byGroup map[Group]*Row
	// taken counts the rows within each of the scopes of a Group.
	taken map[Group]int
}

// coarsened returns the group of less detail that g is part of.
func (g Group) coarsened(to Detail) Group {
	g.Detail, g.Names = to, ""
	if to >= ByProgram {
		g.Place = place.Place{}
	}
	if to >= ByOwner {
		g.Program = ""
	}
	if to >= ByKind {
		g.Owner = 0
	}
	return g
}

// scopes returns the keys of taken for g's program, its owner, and all.
func (g Group) scopes() [3]Group {
	g.Kind = ""
	return [3]Group{g.coarsened(ByContainer), g.coarsened(ByOwner), g.coarsened(ByKind)}
}

func (s *summary) admits(g Group) bool {
	if s.byGroup[g] != nil || g.Detail == ByKind {
		return true
	}
	scopes, limit := g.scopes(), room[g.Detail]
	return s.taken[scopes[0]] < limit.program && s.taken[scopes[1]] < limit.owner && s.taken[scopes[2]] < limit.all
}

// place returns the finest group that there is room for, from g on.
func (s *summary) place(g Group, name string) Group {
	for !s.admits(g) {
		g = g.coarsened(g.Detail + 1)
		if g.Detail == ByExtension {
			g.Names = pattern.Extension(name)
		}
	}
	return g
}

// add merges more into the row of its group.
func (s *summary) add(more Row) {
	r := s.byGroup[more.Group]
	if r == nil {
		s.rows = append(s.rows, &more)
		s.byGroup[more.Group] = &more
		for _, scope := range more.scopes() {
			s.taken[scope]++
		}
		return
	}
	r.Count += more.Count
	r.Bytes += more.Bytes
	r.InSets += more.InSets
	r.Scratch += more.Scratch
	r.Expired += more.Expired
	for end, count := range more.Ends {
		r.Ends[end] += count
	}
	r.Pattern = r.Pattern.Merge(more.Pattern)
	if r.Key != more.Key {
		r.Key = 0
	}
	r.KeepPlain = r.KeepPlain && more.KeepPlain
	r.CrashedOnly = r.CrashedOnly && more.CrashedOnly
	r.Last, r.Example, r.Opener = more.Last, more.Example, more.Opener
}

// Summarize adds an event of a dry run to the summary: a Reopen, or the report that
// an object would have gone. The object has these flags, and if it is a segment this key.
func (h *History) Summarize(e Event, flags gc.Flags, key uint32) {
	now := time.Now().UnixNano()
	r := Row{
		Group: Group{Opened: e.Type == Reopen, Kind: e.Kind, Place: place.Place{Where: e.Where, Workload: e.Workload}, Owner: e.Owner, Program: programOf(e.Maker)},
		Usage: Usage{1, e.Allocated}, Key: key, First: now, Last: now,
		KeepPlain: keptBy(gc.Policy{KeepPlain: true}, flags), CrashedOnly: keptBy(gc.Policy{CrashedOnly: true}, flags),
		Example: []byte(shortened(e.Name, maxExample)),
	}
	if e.SetFiles > 0 {
		r.InSets = 1
	}
	if e.Scratch {
		r.Scratch = 1
	}
	if e.Expired {
		r.Expired, r.KeepPlain, r.CrashedOnly = 1, false, false
	}
	end := gc.Unknown
	if e.Maker != nil {
		end = e.Maker.End()
	}
	r.Ends[end] = 1
	if r.Opened && e.By != nil {
		r.Opener = &Opener{e.By.PID, e.By.UID, text.Valid(e.By.Comm)}
	}
	if e.Kind == SysV {
		r.Names = fmt.Sprint(key)
	} else {
		r.Pattern, r.Names = pattern.Of(e.Name), pattern.Family(e.Name)
	}
	if r.Opened && r.Names == "" { // merged with strangers, its keep= would keep everything
		r.Names = r.Pattern.String()
	}
	r.Group = h.summary.place(r.Group, e.Name)
	h.summary.add(r)
	h.saveRow(&r)
}

// keptBy reports whether a policy keeps an object for a reason that the default has not.
func keptBy(policy gc.Policy, flags gc.Flags) bool {
	return policy.Keeps(flags, gc.Facts{}) != new(gc.Policy).Keeps(flags, gc.Facts{})
}

func programOf(maker *holders.Holder) string {
	if maker == nil {
		return "?"
	}
	return text.Valid(maker.Comm)
}

// Summary returns the rows, oldest first. They are valid until the next event.
func (h *History) Summary() []*Row { return h.summary.rows }

// KeepWishes notes what a workload asked for, in its rows of what was opened. It
// appends nothing to the journal, since the end of a tmpfs is replayed.
func (h *History) KeepWishes(isIts func(place.Place) bool, wishes []Wish) {
	for _, r := range h.summary.rows {
		if r.Opened && isIts(r.Place) {
			r.Wishes = wishes
		}
	}
}

// LastWishes returns what KeepWishes was given for a workload.
func (h *History) LastWishes(isIts func(place.Place) bool) []Wish {
	for _, r := range h.summary.rows {
		if r.Opened && isIts(r.Place) {
			return r.Wishes
		}
	}
	return nil
}

func (h *History) saveRow(r *Row) {
	encoded, _ := json.Marshal(r) // numbers and strings only
	h.state.Journal.Append(&journal.Tally{JSON: string(encoded)})
}

func (h *History) restoreRow(saved *journal.Tally) error {
	var r Row
	err := json.Unmarshal([]byte(saved.JSON), &r)
	if err == nil {
		h.summary.add(r)
	}
	return err
}
