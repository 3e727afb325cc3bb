package collector

import (
	"encoding/json"
	"errors"
	"time"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/state/journal"
	"shmgc/mountopts"
)

// Sources of things. The numbers are saved.
const (
	SourceFiles = iota
	SourceSegments
)

// Source is where things come from. It saves its own records.
type Source interface {
	// Save writes the source's state afresh, with SaveThing for each thing.
	Save()
	// Restore applies a record, or returns errors.ErrUnsupported for another's.
	Restore(r *journal.Record) error
	// Thing returns the thing with this key, or nil.
	Thing(key uint64) Thing
}

// Mourner is a Source that must act on a process's death, before its holds end.
type Mourner interface {
	Died(*Who)
}

// SetSources registers the sources, in the order of their numbers.
func (c *Collector) SetSources(sources ...Source) { c.sources = sources }

// saveWho makes sure that the journal describes w, and returns its key there.
func (c *Collector) saveWho(w *Who) uint64 {
	if w == nil {
		return 0
	}
	if w.saved != c.Journal.Epoch() {
		w.saved = c.Journal.Epoch()
		c.Journal.Begin(journal.Process).Uint(w.key, uint64(w.PID), uint64(w.UID)).
			Text(w.comm).Text(w.cgroup).Uint(uint64(w.ended)).End()
	}
	return w.key
}

func (c *Collector) saveItem(item *Item) {
	source, key := item.Value.Ref()
	c.Journal.Put(journal.Item, source, key, uint64(item.Flags), c.saveWho(item.maker), c.saveWho(item.Last))
}

// SaveThing writes all that the collector knows of t.
func (c *Collector) SaveThing(t Thing) {
	item := t.Record()
	if item.State() == gc.Untracked {
		return
	}
	c.saveItem(item)
	source, key := t.Ref()
	for _, h := range item.Holders() {
		c.Journal.Put(journal.Hold, source, key, c.saveWho(h.Value))
	}
}

func (c *Collector) saveRemoval(r gc.Removal[NameKey, Removed]) {
	v := r.Value
	c.Journal.Put(journal.Removed, r.Name, uint64(r.At), uint64(v.Owner), uint64(v.size), c.saveWho(v.maker), c.saveWho(v.last))
}

func (c *Collector) saveEvent(e event) {
	maker, last, by := c.saveWho(e.maker), c.saveWho(e.last), c.saveWho(e.by)
	c.Journal.Begin(journal.Event).Uint(e.seq, uint64(e.at)).Text(e.what).Text(e.kind).Text(e.name).
		Uint(uint64(e.size), uint64(e.allocated), uint64(e.owner), journal.Bit(e.dryRun), maker, last, by).End()
}

// sums is the Totals record. It follows the events, and replaces what they added.
type sums struct {
	Totals  control.Totals
	Leakers []control.Leaker
}

func (c *Collector) save() {
	c.Journal.Begin(journal.Options).Text(c.config.String()).End()
	for _, text := range c.warnings {
		c.Journal.Begin(journal.Warning).Text(text).End()
	}
	for _, s := range c.sources {
		s.Save()
	}
	for r := range c.removed.All() {
		c.saveRemoval(r)
	}
	for e := range c.history.after(0) {
		c.saveEvent(e)
	}
	if c.history.seq > 0 {
		text, _ := json.Marshal(sums{c.history.totals, c.history.topOf(0)}) // numbers and strings only
		c.Journal.Begin(journal.Totals).Text(string(text)).End()
	}
}

// Begin starts a new journal from the state as it is.
func (c *Collector) Begin() { c.Journal.Rewrite(c.save) }

// Restore replays an earlier worker's records, or only those that every version
// shares. After an error the Collector and its sources hold a part of the
// state, in which a holder may be missing: they must not be started.
func (c *Collector) Restore(log []byte, frozenOnly bool) error {
	r := restorer{c, map[uint64]*Who{}}
	return journal.Replay(log, frozenOnly, r.apply)
}

// Resume continues the journal after Restore, and has its holders watched again.
func (c *Collector) Resume() {
	c.Journal.Resume()
	all := make([]*Holder, 0, len(c.holders.byKey))
	for _, h := range c.holders.byKey {
		all = append(all, h)
	}
	c.holders.recovering = make(chan struct{})
	go c.rewatch(all)
}

type restorer struct {
	*Collector
	known map[uint64]*Who
}

func (c restorer) who(key uint64) *Who { return c.known[key] }

func (c restorer) apply(r *journal.Record) error {
	switch r.Kind {
	case journal.Options:
		config, err := mountopts.Parse(r.Text())
		if err == nil {
			c.SetConfig(config)
		}
		return err
	case journal.Warning:
		c.warnings = append(c.warnings, r.Text())
	case journal.Process:
		w := Who{key: r.Uint(), PID: int(r.Uint()), UID: uint32(r.Uint()), comm: r.Text(), cgroup: r.Text(), ended: uint32(r.Uint())}
		w.saved = c.Journal.Epoch()
		if h := c.holders.byKey[w.key]; h != nil {
			h.Value.comm = w.comm
		} else {
			c.known[w.key] = &w
		}
	case journal.Item, journal.ItemGone, journal.Hold:
		return c.applyToThing(r)
	case journal.Died:
		key, ended := r.Uint(), uint32(r.Uint())
		if w := c.who(key); w != nil {
			w.ended = ended
		}
		if h := c.holders.byKey[key]; h != nil {
			c.bury(h)
		}
	case journal.Removed:
		key, at := r.Uint(), time.Duration(r.Uint())
		c.removed.Remember(key, Removed{uint32(r.Uint()), int64(r.Uint()), c.who(r.Uint()), c.who(r.Uint())}, at)
	case journal.Revived:
		c.removed.Forget(r.Uint())
	case journal.Event:
		c.history.add(event{r.Uint(), int64(r.Uint()), r.Text(), r.Text(), r.Text(), int64(r.Uint()), int64(r.Uint()),
			uint32(r.Uint()), r.Uint() != 0, c.who(r.Uint()), c.who(r.Uint()), c.who(r.Uint())})
	case journal.Totals:
		var s sums
		err := json.Unmarshal([]byte(r.Text()), &s)
		c.history.totals, c.history.leakers = s.Totals, map[program]control.Usage{}
		for _, l := range s.Leakers {
			c.history.leakers[program{l.Comm, l.UID}] = l.Usage
		}
		return err
	default:
		for _, s := range c.sources {
			if err := s.Restore(r); !errors.Is(err, errors.ErrUnsupported) {
				return err
			}
		}
		return errors.New("its kind is unknown")
	}
	return nil
}

func (c restorer) applyToThing(r *journal.Record) error {
	var t Thing
	if source, key := r.Uint(), r.Uint(); source < uint64(len(c.sources)) {
		t = c.sources[source].Thing(key)
	}
	if t == nil {
		return journal.ErrInconsistent
	}
	switch item := t.Record(); r.Kind {
	case journal.ItemGone:
		c.Drop(t)
	case journal.Item:
		item.Value, item.Flags, item.maker, item.Last = t, gc.Flags(r.Uint()), c.who(r.Uint()), c.who(r.Uint())
		if item.State() != gc.Held {
			c.machine.Add(&item.Object, 0)
		}
	default:
		w := c.who(r.Uint())
		if w == nil {
			return journal.ErrInconsistent
		}
		if h := c.holders.holder(w); c.machine.Hold(&item.Object, &h.Holder) {
			c.holders.holds.Force(h.Value.UID)
		}
	}
	return nil
}
