package runner

import (
	"time"

	"github.com/partlog/partlog/internal/groups/unfinished"
)

// A waiter is a parked record that is the first of its key. It is small, since a lane may have a million.
type waiter struct {
	due      time.Duration // on the runner's clock; once that has come, the round in which it did
	offset   int64
	failures int32
	wait     unfinished.Wait
}

func (w waiter) before(other waiter) bool {
	return w.due < other.due || w.due == other.due && w.offset < other.offset
}

// waiters is a binary heap. container/heap would allocate for each item.
type waiters []waiter

func (h *waiters) push(w waiter) {
	*h = append(*h, w)
	s := *h
	for i := len(s) - 1; i > 0 && s[i].before(s[(i-1)/2]); i = (i - 1) / 2 {
		s[i], s[(i-1)/2] = s[(i-1)/2], s[i]
	}
}

func (h *waiters) pop() waiter {
	s := *h
	first, n := s[0], len(s)-1
	s[0], s = s[n], s[:n]
	for i, child := 0, 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && s[child+1].before(s[child]) {
			child++
		}
		if !s[child].before(s[i]) {
			break
		}
		s[i], s[child] = s[child], s[i]
	}
	if *h = s; cap(s) > 64 && n < cap(s)/4 {
		*h = append(make(waiters, 0, 2*n), s...)
	}
	return first
}

// keyQueues keeps parked records in their keys' order. A key's first record is a waiter, or is running.
type keyQueues struct {
	first  map[uint64]unfinished.Wait // by key hash, what the key's first record waits for
	behind map[uint64][]int64         // the offsets of its other records
	count  [unfinished.Waits]int      // of records, by what the first of their key waits for, or last did
}

func (q *keyQueues) total() int {
	return q.count[unfinished.Turn] + q.count[unfinished.Retry] + q.count[unfinished.Later]
}

func (q *keyQueues) has(hash uint64) bool {
	_, ok := q.first[hash]
	return ok
}

// add reports whether the record is the first of its key, as one with a nil key always is.
func (q *keyQueues) add(hash uint64, offset int64) bool {
	wait, busy := q.first[hash]
	q.count[wait]++
	switch {
	case busy && q.behind == nil:
		q.behind = map[uint64][]int64{hash: {offset}}
	case busy:
		q.behind[hash] = append(q.behind[hash], offset)
	case hash != 0 && q.first == nil:
		q.first = map[uint64]unfinished.Wait{hash: unfinished.Turn}
	case hash != 0:
		q.first[hash] = unfinished.Turn
	}
	return !busy
}

// change notes that a key's first record now waits for something else.
func (q *keyQueues) change(hash uint64, from, to unfinished.Wait) {
	n := 1 + len(q.behind[hash])
	q.count[from] -= n
	q.count[to] += n
	if hash != 0 {
		q.first[hash] = to
	}
}

// remove takes out a key's first record, and returns the next if there is one.
func (q *keyQueues) remove(hash uint64, wait unfinished.Wait) (next int64, ok bool) {
	q.change(hash, wait, unfinished.Turn)
	q.count[unfinished.Turn]--
	switch rest := q.behind[hash]; len(rest) {
	case 0:
		if delete(q.first, hash); len(q.first) == 0 {
			q.first, q.behind = nil, nil // a map never shrinks
		}
		return 0, false
	case 1:
		delete(q.behind, hash)
		return rest[0], true
	default:
		q.behind[hash] = rest[1:]
		return rest[0], true
	}
}
