package collector

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"slices"
	"time"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
)

const (
	// MaxEvents is how many of the newest events are kept.
	MaxEvents  = 8192
	maxLeakers = 1024
	topLeakers = 10
	maxPath    = 1024 // of an event's name; a longer one loses its start

	// The log takes logBurst events at once, and one each logEvery after that.
	logBurst = 100
	logEvery = 100 * time.Millisecond
)

// event is saved with its fields in this order.
type event struct {
	seq             uint64
	at              int64 // nanoseconds since 1970
	what, kind      string
	name            string
	size, allocated int64
	owner           uint32
	dryRun          bool
	maker, last, by *Who
}

func newEvent(what string, s Sighting, maker, last, by *Who) event {
	if len(s.Name) > maxPath {
		s.Name = "..." + s.Name[len(s.Name)-maxPath:]
	}
	return event{
		at: time.Now().UnixNano(), what: what, kind: s.Kind, name: s.Name,
		size: s.Size, allocated: s.Allocated, owner: s.Owner, maker: maker, last: last, by: by,
	}
}

// history is the recent events and the sums over all of them.
type history struct {
	ring    []event // the oldest is at head
	head    int
	seq     uint64 // of the newest
	totals  control.Totals
	leakers map[program]control.Usage

	logFree    time.Duration // when the log's allowance is whole again
	suppressed int
}

type program struct {
	comm string
	uid  uint32
}

func (c *Collector) emit(e event) {
	e.seq = c.history.seq + 1
	c.history.add(e)
	c.saveEvent(e)
	c.logEvent(e)
}

func (h *history) add(e event) {
	if h.seq = e.seq; len(h.ring) < MaxEvents {
		h.ring = append(h.ring, e)
	} else {
		h.ring[h.head], h.head = e, (h.head+1)%MaxEvents
	}
	switch t := &h.totals; {
	case e.what == control.EventForgive:
		t.Forgiven++
		return
	case e.what == control.EventUnlinkHeld:
		t.UnlinkedWhileHeld++
		return
	case e.dryRun:
		t.WouldCollect.Add(e.allocated)
	case e.kind == control.KindFile:
		t.CollectedFiles.Add(e.allocated)
	default:
		t.CollectedSegments.Add(e.allocated)
	}
	if e.what == control.EventReclaim && !e.dryRun {
		h.totals.Reclaimed.Add(e.allocated)
	}
	p := program{"?", e.owner}
	if e.maker != nil {
		p.comm = text.Valid(e.maker.comm)
	}
	u, known := h.leakers[p]
	if h.leakers == nil {
		h.leakers = map[program]control.Usage{}
	} else if !known && len(h.leakers) >= maxLeakers {
		for _, small := range h.topOf(0)[maxLeakers/2:] {
			delete(h.leakers, program{small.Comm, small.UID})
		}
	}
	u.Add(e.allocated)
	h.leakers[p] = u
}

func (h *history) topOf(viewer Viewer) []control.Leaker {
	top := []control.Leaker{}
	for p, u := range h.leakers {
		if viewer.Owns(p.uid) {
			top = append(top, control.Leaker{Comm: p.comm, UID: p.uid, Usage: u})
		}
	}
	slices.SortFunc(top, func(a, b control.Leaker) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Count, a.Count), cmp.Compare(a.Comm, b.Comm))
	})
	return top
}

func (h *history) topLeakers(viewer Viewer) []control.Leaker {
	top := h.topOf(viewer)
	return top[:min(len(top), topLeakers)]
}

// after yields the events that follow seq, as far as they are kept.
func (h *history) after(seq uint64) iter.Seq[event] {
	return func(yield func(event) bool) {
		n := len(h.ring)
		for i := n - int(min(h.seq-min(seq, h.seq), uint64(n))); i < n; i++ {
			if !yield(h.ring[(h.head+i)%n]) {
				return
			}
		}
	}
}

// Events fills page with the viewer's events after cursor.
func (c *Collector) Events(page *control.PageWriter, cursor uint64, viewer Viewer) {
	h := &c.history
	if dropped := h.seq - uint64(len(h.ring)); cursor < dropped {
		page.Add(control.Event{Seq: dropped, Time: time.Now(), Type: control.EventLost, Lost: dropped - cursor}, dropped)
	}
	for e := range h.after(cursor) {
		if viewer.Owns(e.owner) && !page.Add(e.describe(), e.seq) {
			return
		}
	}
	page.Finish(h.seq)
}

func (e event) describe() control.Event {
	return control.Event{
		Seq: e.seq, Time: time.Unix(0, e.at), Type: e.what, Kind: e.kind, Name: control.NameOf(e.name),
		Size: e.size, Allocated: e.allocated, UID: e.owner, DryRun: e.dryRun,
		Maker: e.maker.describe(), LastHolder: e.last.describe(), By: e.by.describe(),
	}
}

func (c *Collector) logEvent(e event) {
	h, t := &c.history, now()
	if h.logFree-t > logBurst*logEvery {
		if h.suppressed++; h.suppressed == 1 {
			time.AfterFunc(time.Second, func() {
				c.Lock()
				defer c.Unlock()
				c.Log.Info("events left out of the log; shmgc events has them", "count", h.suppressed)
				h.suppressed = 0
			})
		}
		return
	}
	h.logFree = max(h.logFree, t) + logEvery
	attrs := []slog.Attr{slog.String("name", e.name), slog.Int64("size", e.size), slog.Any("uid", e.owner)}
	if e.dryRun {
		attrs = append(attrs, slog.Bool("dry_run", true))
	}
	for i, w := range []*Who{e.maker, e.last, e.by} {
		if p := w.describe(); p != nil {
			fields := []any{"pid", p.PID, "comm", p.Comm, "uid", p.UID}
			if i == 0 && p.Cgroup != "" {
				fields = append(fields, "cgroup", p.Cgroup)
			} else if i == 1 && p.Ended != "" {
				fields = append(fields, "ended", p.Ended)
			}
			attrs = append(attrs, slog.Group([]string{"maker", "holder", "by"}[i], fields...))
		}
	}
	c.Log.LogAttrs(context.Background(), slog.LevelInfo, e.what, attrs...)
}
