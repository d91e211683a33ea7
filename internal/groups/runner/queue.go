package runner

// queue is a first-in, first-out ring that allocates only to grow.
type queue[T any] struct {
	items      []T // a power of two long
	first, len int
}

func (q *queue[T]) push(item T) {
	if q.len == len(q.items) {
		grown := make([]T, max(2*q.len, 4))
		n := copy(grown, q.items[q.first:])
		copy(grown[n:], q.items[:q.first])
		q.items, q.first = grown, 0
	}
	q.items[(q.first+q.len)&(len(q.items)-1)] = item
	q.len++
}

func (q *queue[T]) pop() T {
	var zero T
	item := q.items[q.first]
	q.items[q.first] = zero
	q.first = (q.first + 1) & (len(q.items) - 1)
	q.len--
	return item
}
