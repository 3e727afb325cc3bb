package gc

import (
	"iter"
	"time"
)

// MaxRemembered is how many of the newest removed names a Memory holds.
const MaxRemembered = 65536

// A program may unlink until that fails. A streak is a series of forgiven
// unlinks of one name, each within streakGap of the last. Once a streak has
// streakCount members and has lasted streakLength, its further members fail.
const (
	streakGap    = time.Second
	streakLength = time.Second
	streakCount  = 4
)

// Memory is tolerant unlink's memory of removed names. K stands for a name,
// and V is what the caller wants to recall with it.
type Memory[K comparable, V any] struct {
	Window time.Duration // how long a removal is remembered

	index map[K]int32
	// names[0] heads a circular list from the oldest removal to the newest.
	// Unused slots form a chain through next, from free.
	names []removal[K, V]
	free  int32
}

// Removal is a remembered name.
type Removal[K comparable, V any] struct {
	Name  K
	At    Time
	Value V
}

type removal[K comparable, V any] struct {
	Removal[K, V]
	prev, next int32
	streak     *streak
}

type streak struct {
	first, last Time
	count       int
}

// Remember records that name was removed now.
func (m *Memory[K, V]) Remember(name K, v V, now Time) {
	if m.index == nil {
		m.index, m.names = map[K]int32{}, make([]removal[K, V], 1)
	}
	m.Forget(name)
	for len(m.index) > 0 {
		oldest := &m.names[m.names[0].next]
		if len(m.index) < MaxRemembered && now-oldest.At < m.Window {
			break
		}
		m.Forget(oldest.Name)
	}
	i := m.free
	if i == 0 {
		i, m.names = int32(len(m.names)), append(m.names, removal[K, V]{})
	}
	m.free = m.names[i].next
	newest := m.names[0].prev
	m.names[i] = removal[K, V]{Removal: Removal[K, V]{name, now, v}, prev: newest}
	m.names[newest].next, m.names[0].prev, m.index[name] = i, i, i
}

// Forget drops name, because it exists again, and reports whether it was there.
func (m *Memory[K, V]) Forget(name K) bool {
	i, ok := m.index[name]
	if ok {
		r := m.names[i]
		m.names[r.prev].next, m.names[r.next].prev = r.next, r.prev
		m.names[i], m.free = removal[K, V]{next: m.free}, i
		delete(m.index, name)
	}
	return ok
}

// Recall returns what was remembered with name, if it was removed within Window.
func (m *Memory[K, V]) Recall(name K, now Time) (v V, ok bool) {
	if i, ok := m.index[name]; ok && now-m.names[i].At < m.Window {
		return m.names[i].Value, true
	}
	return v, false
}

// Forgive decides whether an unlink of name succeeds although it is gone.
func (m *Memory[K, V]) Forgive(name K, now Time) (v V, ok bool) {
	v, ok = m.Recall(name, now)
	if !ok {
		return v, false
	}
	r := &m.names[m.index[name]]
	if r.streak == nil || now-r.streak.last > streakGap {
		r.streak = &streak{first: now}
	}
	s := r.streak
	s.last = now
	s.count++
	return v, s.count <= streakCount || now-s.first < streakLength
}

// All yields the remembered names, oldest first.
func (m *Memory[K, V]) All() iter.Seq[Removal[K, V]] {
	return func(yield func(Removal[K, V]) bool) {
		if m.index == nil {
			return
		}
		for i := m.names[0].next; i != 0; i = m.names[i].next {
			if !yield(m.names[i].Removal) {
				return
			}
		}
	}
}
