// Package history is what a daemon can tell of its past: the recent events, the
// sums over all of them, the summary of a dry run, the warnings, and the names
// that were removed lately.
//
// Everything here runs with the lock of package state held.
package history

import (
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"time"

	"shmgc/gc"
	"shmgc/internal/base/place"
	"shmgc/internal/holders"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

const (
	// MaxEvents is how many of the newest events are kept.
	MaxEvents = 8192
	maxPath   = 1024 // of an event's name; a longer one loses its start
)

// Types of event. They are saved, and shown as they are.
const (
	Collect    = "collect"
	Reclaim    = "reclaim"
	Forgive    = "forgive"
	UnlinkHeld = "unlink_held"
	Refuse     = "refuse"
	Reopen     = "reopen"
	Sweep      = "sweep"
)

// Kinds of object. They are saved, and shown as they are.
const (
	File      = "file"
	SysV      = "sysv"
	Directory = "directory"
	Socket    = "socket"
)

// Classes of object. They are saved, and shown as they are.
const (
	Segment = "segment"
	Plain   = "plain"
)

// Subject describes the file or segment that an event is about.
type Subject struct {
	Kind, Name      string
	Size, Allocated int64
	Owner           uint32
	place.Place
}

// Event is one thing that the daemon did or saw.
type Event struct {
	Seq  uint64 // Add sets this and At
	At   int64  // nanoseconds since 1970
	Type string
	Subject
	Class  string // or empty
	DryRun bool
	// SetFiles is how many files went together, if several did, and SetOldest the name of the first that was made.
	SetFiles  int
	SetOldest string
	Scratch   bool
	Expired   bool // only expire= let it go
	// Counted says that a dry run has counted the subject as a leak already.
	Counted bool
	// Maker made the subject, Heir inherited it last, Last held it last, and By
	// asked. Each may be nil.
	Maker, Heir, Last, By *holders.Holder
}

// History is the past of one tmpfs.
type History struct {
	state   *state.State
	holders *holders.Table
	log     *slog.Logger

	// INVARIANT: ring has at most MaxEvents, the oldest at head, and the newest has seq.
	ring []Event
	head int
	seq  uint64

	totals  Totals
	byTmpfs map[string]Totals // under shmgc watch --all
	// INVARIANT: leakers has at most maxLeakers.
	leakers  map[program]Leaker
	warnings []string
	summary  summary
	// nextCounted is for the next event that is restored.
	nextCounted bool

	tolerant bool
	removed  gc.Memory[NameKey, Removed]
}

// New returns an empty History, and adds it to the state.
func New(s *state.State, table *holders.Table, log *slog.Logger) *History {
	h := &History{
		state: s, holders: table, log: log, byTmpfs: map[string]Totals{}, leakers: map[program]Leaker{},
		summary: summary{byGroup: map[Group]*Row{}, taken: map[Group]int{}},
	}
	s.Add(h)
	return h
}

// Add records an event that happens now.
func (h *History) Add(e Event) {
	e.Seq, e.At = h.seq+1, time.Now().UnixNano()
	e.Name, e.SetOldest = shortened(e.Name, maxPath), shortened(e.SetOldest, maxPath)
	h.push(e)
	h.saveEvent(e)
	h.logEvent(e)
}

// shortened returns the last n bytes of a name.
func shortened(name string, n int) string {
	if len(name) > n {
		return "..." + name[len(name)-n:]
	}
	return name
}

// Refused records that guard has refused by's unlink of a file that holder holds.
func (h *History) Refused(file Subject, class string, maker, holder, by *holders.Holder) {
	h.Add(Event{Type: Refuse, Subject: file, Class: class, Maker: maker, Last: holder, By: by})
}

func (h *History) push(e Event) {
	h.seq = e.Seq
	if len(h.ring) < MaxEvents {
		h.ring = append(h.ring, e)
	} else {
		h.ring[h.head] = e
		h.head = (h.head + 1) % MaxEvents
	}
	h.count(e)
}

// Span returns the number of the newest event, and of the newest that is no longer kept.
func (h *History) Span() (dropped, newest uint64) { return h.seq - uint64(len(h.ring)), h.seq }

// After yields the events that follow seq, as far as they are kept.
func (h *History) After(seq uint64) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		kept := len(h.ring)
		wanted := int(min(h.seq-min(seq, h.seq), uint64(kept)))
		for i := kept - wanted; i < kept; i++ {
			if !yield(h.ring[(h.head+i)%kept]) {
				return
			}
		}
	}
}

// Warn logs a lasting problem, and has shmgc status show it from now on.
func (h *History) Warn(text string) {
	if !slices.Contains(h.warnings, text) {
		h.warnings = append(h.warnings, text)
		h.log.Warn(text)
		h.state.Journal.Append(&journal.Warning{Text: text})
	}
}

// Warnings returns what Warn was given.
func (h *History) Warnings() []string { return append([]string{}, h.warnings...) }

// Check implements state.Part.
func (h *History) Check() error {
	if len(h.ring) > MaxEvents || len(h.leakers) > maxLeakers {
		return fmt.Errorf("%d events and %d leakers are kept", len(h.ring), len(h.leakers))
	}
	if rows := len(h.summary.rows); rows > maxRows || rows != len(h.summary.byGroup) {
		return fmt.Errorf("the summary has %d rows in %d groups", rows, len(h.summary.byGroup))
	}
	if kept := len(h.ring); kept > 0 && h.ring[(h.head+kept-1)%kept].Seq != h.seq {
		return fmt.Errorf("the newest event is not number %d", h.seq)
	}
	return nil
}
