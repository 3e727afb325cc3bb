package gc

import (
	"container/heap"
	"slices"
)

// queue is a heap of objects, of which the first is due soonest.
type queue[T, H any] []entry[T, H]

// entry has a copy of what orders its object, so that comparing visits no object.
type entry[T, H any] struct {
	due, at Time
	serial  uint64
	object  *Object[T, H]
}

func (q *queue[T, H]) push(o *Object[T, H], due Time) {
	o.index = int32(len(*q))
	*q = append(*q, entry[T, H]{due, o.at, o.serial, o})
	heap.Fix(q, int(o.index))
}

func (q *queue[T, H]) remove(o *Object[T, H]) { heap.Remove(q, int(o.index)) }

// reserve makes room for so many more at once, if q is full.
func (q *queue[T, H]) reserve(more int) {
	if len(*q) == cap(*q) {
		*q = slices.Grow(*q, more)
	}
}

// enqueue moves o to a place in q, which may be nil.
func (m *Machine[T, H]) enqueue(o *Object[T, H], q *queue[T, H], at Time) {
	due := at
	switch q {
	case &m.orphans:
		due = after(at, m.PolicyOf(o).Grace)
	case &m.expiring:
		due = after(at, m.PolicyOf(o).Expire)
	}
	if q == o.queue && at == o.at && (q == nil || due == (*q)[o.index].due) {
		return
	}
	if o.queue != nil {
		o.queue.remove(o)
	}
	o.queue, o.at = q, at
	if q != nil {
		q.push(o, due)
	}
}

// last returns the object that costs least to remove.
func (q queue[T, H]) last() *Object[T, H] { return q[len(q)-1].object }

// all yields the objects roughly in order. The queue must not change meanwhile.
func (q *queue[T, H]) all(yield func(*Object[T, H]) bool) {
	for _, e := range *q {
		if !yield(e.object) {
			return
		}
	}
}

func (q queue[T, H]) Len() int { return len(q) }

// Less takes objects that are due together in the order they were added. The
// kernel's records of them lie in that order too, which spares its caches.
func (q queue[T, H]) Less(i, j int) bool {
	if q[i].due != q[j].due {
		return q[i].due < q[j].due
	}
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].serial < q[j].serial
}

func (q queue[T, H]) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].object.index, q[j].object.index = int32(i), int32(j)
}

func (q *queue[T, H]) Push(x any) { *q = append(*q, x.(entry[T, H])) }

func (q *queue[T, H]) Pop() any {
	o, last := q.last(), len(*q)-1
	(*q)[last] = entry[T, H]{}
	*q = (*q)[:last]
	return o
}
