package collector

import (
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/holders"
	"shmgc/internal/state/journal"
)

// A pin lasts either until it is taken away, or while some process lives. Such a
// process is no holder: how it ends says nothing about the object.

// timedPins are the pins that last while a process lives.
//
// INVARIANT: the two maps have the same pairs, each process is alive, and each object is PinnedWhile.
type timedPins struct {
	byObject  map[*Object][]*holders.Holder
	byProcess map[*holders.Holder]map[*Object]bool
}

// Pin exempts o from collection, or ends all of its pins.
func (c *Collector) Pin(o *Object, pinned bool) {
	if pinned {
		c.Mark(o, gc.Pinned)
		return
	}
	c.dropTimedPins(o)
	c.Unmark(o, gc.Pinned|gc.PinnedWhile)
}

// PinWhile exempts o from collection until h dies. It fails if h is dead, or its user has too many holds.
func (c *Collector) PinWhile(o *Object, h *holders.Holder) error {
	switch {
	case !h.Alive():
		return unix.ESRCH
	case !o.Tracked():
		return unix.ENOENT
	case c.pins.byProcess[h][o]:
		return nil
	case !c.holds.Take(h.UID):
		return unix.ENOSPC
	}
	c.revision++
	c.Mark(o, gc.PinnedWhile)
	c.addTimedPin(o, h)
	c.saveTimedPin(o, h)
	return nil
}

func (c *Collector) addTimedPin(o *Object, h *holders.Holder) {
	if c.pins.byProcess[h] == nil {
		c.pins.byProcess[h] = map[*Object]bool{}
	}
	c.pins.byProcess[h][o] = true
	c.pins.byObject[o] = append(c.pins.byObject[o], h)
}

func (c *Collector) saveTimedPin(o *Object, h *holders.Holder) {
	c.state.Journal.Append(&journal.Pin{Ref: o.ref(), Holder: c.holders.Ref(h)})
}

func (c *Collector) dropTimedPins(o *Object) {
	for _, h := range c.pins.byObject[o] {
		delete(c.pins.byProcess[h], o)
		c.holds.Give(h.UID, 1)
	}
	delete(c.pins.byObject, o)
}

// endTimedPins follows the death of h.
func (c *Collector) endTimedPins(h *holders.Holder) {
	pinned, hadAny := c.pins.byProcess[h]
	if !hadAny {
		return
	}
	delete(c.pins.byProcess, h)
	c.holds.Give(h.UID, len(pinned))
	for o := range pinned {
		c.pins.byObject[o] = slices.DeleteFunc(c.pins.byObject[o], func(other *holders.Holder) bool { return other == h })
		if len(c.pins.byObject[o]) == 0 {
			delete(c.pins.byObject, o)
			c.Unmark(o, gc.PinnedWhile)
		}
	}
	c.Reconsider() // for what is below a directory
}
