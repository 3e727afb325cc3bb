package gc

import "fmt"

// Check verifies the invariants that Machine states. It looks at every queued
// object, so it is for tests.
func (m *Machine[T, H]) Check() error {
	var spare int64
	for _, q := range []*queue[T, H]{&m.checks, &m.busy, &m.orphans, &m.parked} {
		for i, e := range *q {
			o := e.object
			if o.queue != q || e.at != o.at || int(o.index) != i || !m.belongsIn(q, o.state) || len(o.holders) > 0 {
				return fmt.Errorf("an object in state %d with %d holders is out of place in a queue", o.state, len(o.holders))
			}
			if i > 0 && q.Less(i, (i-1)/2) {
				return fmt.Errorf("a queue is out of order at %d", i)
			}
			spare += o.bytes
		}
	}
	if spare != m.spare {
		return fmt.Errorf("the orphans have %d bytes, and %d are counted", spare, m.spare)
	}
	return nil
}

func (m *Machine[T, H]) belongsIn(q *queue[T, H], s State) bool {
	switch q {
	case &m.checks:
		return s == Unchecked
	case &m.busy:
		return s == Busy
	case &m.orphans:
		return s == Orphan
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
