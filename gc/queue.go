package gc

import "container/heap"

// queue is a heap of objects, earliest first.
type queue[T, H any] []*Object[T, H]

func (q *queue[T, H]) push(o *Object[T, H])   { heap.Push(q, o) }
func (q *queue[T, H]) remove(o *Object[T, H]) { heap.Remove(q, int(o.index)) }

// all yields the objects roughly in order. The queue must not change meanwhile.
func (q *queue[T, H]) all(yield func(*Object[T, H]) bool) {
	for _, o := range *q {
		if !yield(o) {
			return
		}
	}
}

func (q queue[T, H]) Len() int { return len(q) }

// Less takes objects that are due together in the order they were added. The
// kernel's records of them lie in that order too, which spares its caches.
func (q queue[T, H]) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].serial < q[j].serial
}

func (q queue[T, H]) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = int32(i), int32(j)
}

func (q *queue[T, H]) Push(x any) {
	o := x.(*Object[T, H])
	o.index = int32(len(*q))
	*q = append(*q, o)
}

func (q *queue[T, H]) Pop() any {
	last := len(*q) - 1
	o := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return o
}
