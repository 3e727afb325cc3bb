package gc

import "fmt"

// Check verifies the invariants that Machine states. It looks at every queued
// object, so it is for tests.
func (m *Machine[T, H]) Check() error {
	var spare sum
	sets := map[*set[T, H]]bool{}
	for _, q := range []*queue[T, H]{&m.checks, &m.busy, &m.orphans, &m.ripe, &m.expiring, &m.parked} {
		for i, e := range *q {
			o := e.object
			if o.queue != q || e.at != o.at || int(o.index) != i || !m.belongsIn(q, o.state) || len(o.holders) > 0 {
				return fmt.Errorf("an object in state %d with %d holders is out of place in a queue", o.state, len(o.holders))
			}
			if i > 0 && q.Less(i, (i-1)/2) {
				return fmt.Errorf("a queue is out of order at %d", i)
			}
			if o.set != nil {
				sets[o.set] = true
			}
			if o.standing == alone && q == &m.orphans {
				spare.add(+1, o.bytes, 1)
			}
		}
	}
	for s := range sets {
		if err := m.checkSet(s); err != nil {
			return err
		}
		if s.isOrphaned() {
			spare.add(+1, s.bytes, s.files())
		}
	}
	if spare != m.spare {
		return fmt.Errorf("the orphans come to %v, and %v are counted", spare, m.spare)
	}
	return nil
}

func (m *Machine[T, H]) checkSet(s *set[T, H]) error {
	var tally [standings]int
	var bytes int64
	for i, o := range s.members {
		if o.set != s || int(o.place) != i || o.state == Untracked || o.standing != m.standingOf(o) {
			return fmt.Errorf("an object in state %d is out of place in a set", o.state)
		}
		if o.standing != alone {
			tally[o.standing]++
			bytes += o.bytes
		}
	}
	if tally != s.tally || bytes != s.bytes {
		return fmt.Errorf("a set has %v files and %d bytes, and counts %v and %d", tally, bytes, s.tally, s.bytes)
	}
	return nil
}

func (m *Machine[T, H]) belongsIn(q *queue[T, H], s State) bool {
	switch q {
	case &m.checks:
		return s == Unchecked
	case &m.busy:
		return s == Busy
	case &m.orphans, &m.ripe:
		return s == Orphan
	case &m.expiring:
		return s == Kept
	}
	return s == Kept || s == Orphan
}

// Check verifies the invariant that Holder states.
func (h *Holder[T, H]) Check() error {
	for o, hold := range h.objects {
		index := hold.index
		if o.state != Held || o.queue != nil || int(index) >= len(o.holders) || o.holders[index] != h {
			return fmt.Errorf("an object in state %d does not list one of its holders", o.state)
		}
	}
	return nil
}
