package offsets

import (
	"context"
	"fmt"
	"maps"
	"math/bits"
	"slices"

	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// A Kind says which of a write's positions are stored.
type Kind int

// The kinds of write.
const (
	Advance   Kind = iota // those past the group's commits
	Rewind                // those that are not; what is known past the commits is cut at all of them
	Overwrite             // all; what is known past them is forgotten
	Delete                // none: it deletes the group's commits
)

// A Write is one call to the store. Advances that are queued one after another share a Write.
type Write struct {
	group    string
	kind     Kind
	next     commits
	with     *Transaction
	updates  map[topicpart.Key]*unfinished.Update
	task     func() error // if set, it runs in place of the call
	resolved []func()
	done     chan struct{}
	err      error // set before done is closed
}

// Done is closed when the write has succeeded or failed.
func (w *Write) Done() <-chan struct{} { return w.done }

// Enqueue puts a write behind the group's earlier ones, and does not wait. The table must be loaded. When the write has
// succeeded or failed, resolved runs on another goroutine, and then Await returns.
func (t *Table) Enqueue(group string, kind Kind, next []record.Position, resolved func()) *Write {
	return t.EnqueueWith(group, kind, next, Extras{}, resolved)
}

// Extras are what an Advance may bring, if the table Remembers. They are stored with its commits or not at all.
type Extras struct {
	Updates []*unfinished.Update // at most one for each of its partitions
	With    *Transaction
}

// EnqueueWith is Enqueue with extras.
func (t *Table) EnqueueWith(group string, kind Kind, next []record.Position, extras Extras, resolved func()) *Write {
	t.mu.Lock()
	defer t.mu.Unlock()
	queue, running := t.queues[group]
	if n := len(queue); kind != Advance || n == 0 || extras.With != nil || !queue[n-1].canShare(next) {
		queue = append(queue, &Write{group: group, kind: kind, with: extras.With, next: make(commits, len(next)), done: make(chan struct{})})
		t.queues[group] = queue
	}
	w := queue[len(queue)-1]
	w.resolved = append(w.resolved, resolved)
	for _, p := range next {
		if queued, ok := w.next[topicpart.Of(p)]; !ok || p.Offset > queued.Offset {
			w.next[topicpart.Of(p)] = p
		}
	}
	for _, u := range extras.Updates {
		if w.updates == nil {
			w.updates = map[topicpart.Key]*unfinished.Update{}
		}
		w.updates[topicpart.Of(u.Frontier)] = u
	}
	if !running {
		t.writers.Go(func() { t.runWriter(group) })
	}
	return w
}

// canShare reports whether an Advance can join w. An update fits only the commit that it came with, and a
// transaction that fails must take no other commit with it.
func (w *Write) canShare(next []record.Position) bool {
	return w.kind == Advance && w.with == nil && !slices.ContainsFunc(next, func(p record.Position) bool { return w.updates[topicpart.Of(p)] != nil })
}

// Await returns a write's result. If ctx ends first the write goes on, and the error is [log.ErrUnknownOutcome].
func (t *Table) Await(ctx context.Context, w *Write) error {
	if err := wake.Await(ctx, t.ctx, w.done); err != nil {
		return fmt.Errorf("group %q: store commits: %w: %w", w.group, log.ErrUnknownOutcome, err)
	}
	return w.err
}

// AwaitAll waits until every write has resolved. The table's context must have ended, and Enqueue may not be called.
func (t *Table) AwaitAll() {
	t.mu.Lock() // EndTransaction starts no writer after this
	busy := len(t.queues) > 0
	t.mu.Unlock()
	if busy {
		t.writers.Wait()
	}
}

// runWriter works off one group's queue. It has its own goroutine, so that a write resolves even if its caller gives up.
func (t *Table) runWriter(group string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for queue := t.queues[group]; len(queue) > 0; queue = t.queues[group] {
		w := queue[0]
		queue[0], t.queues[group] = nil, queue[1:]
		changes := w.changes(t.groups[group], t.Remembers())
		t.mu.Unlock()
		if w.task != nil {
			w.err = w.task()
		} else if len(changes) > 0 || w.kind == Delete {
			w.err = t.save(w, changes)
		}
		for _, resolved := range w.resolved {
			resolved()
		}
		close(w.done)
		t.mu.Lock()
	}
	delete(t.queues, group)
}

func (w *Write) changes(durable commits, remembers bool) []change {
	changes := make([]change, 0, len(w.next))
	for k, p := range w.next {
		c := change{next: p, member: w.updates[k], lost: p}
		old, ok := durable.get(k)
		if w.kind == Advance && ok && p.Offset <= old.Offset || w.kind == Rewind && (p.Offset > old.Offset || p == old) {
			// The commit stays, but what is known past it may change.
			if c.next = old; c.member == nil && w.with == nil && (w.kind != Rewind || !remembers) {
				continue
			}
		}
		changes = append(changes, c)
	}
	return changes
}

// save changes the store, and then memory. A crash in between leaves a commit that is durable but was never acknowledged.
func (t *Table) save(w *Write, changes []change) error {
	if err := t.callStore(w, changes); err != nil {
		if closed := context.Cause(t.ctx); closed != nil {
			err = fmt.Errorf("%w: %w", closed, err)
		}
		return fmt.Errorf("group %q: store commits: %w", w.group, err)
	}
	t.apply(w, changes, func() { t.supersede(w, changes) })
	return nil
}

// apply changes memory, and runs also under the same hold of the mutex.
func (t *Table) apply(w *Write, changes []change, also func()) {
	t.mu.Lock()
	also()
	c := t.groups[w.group]
	if w.kind == Delete {
		for at := range c {
			delete(t.metadata, keyOf(w.group, at))
		}
	}
	if c == nil || w.kind == Delete {
		c = commits{}
		t.groups[w.group] = c
	}
	before := len(c)
	for _, changed := range changes {
		at := topicpart.Of(changed.next)
		if c.put(changed.next); changed.deletes() {
			delete(c, at)
		}
		if delete(t.metadata, keyOf(w.group, at)); changed.metadata != "" && !changed.deletes() {
			t.metadata[keyOf(w.group, at)] = changed.metadata
		}
	}
	if sweepDue(before, len(c)) {
		keys := slices.Collect(maps.Keys(c))
		t.mu.Unlock()
		keys = slices.DeleteFunc(keys, t.topicExists)
		t.mu.Lock()
		for _, k := range keys {
			delete(c, k)
			delete(t.metadata, keyOf(w.group, k))
		}
	}
	if len(c) == 0 {
		delete(t.groups, w.group)
	}
	t.mu.Unlock()
	t.tellWatchers(w.group)
}

// sweepDue says when to look for commits in deleted topics: whenever a group's number of commits reaches a power of two.
// That keeps the cost for each commit constant.
func sweepDue(before, now int) bool { return bits.Len(uint(now)) > bits.Len(uint(before)) }

// topicExists is false for good once it is false, because a topic id is never used again.
func (t *Table) topicExists(k topicpart.Key) bool {
	topic, _ := t.topic(k.Topic)
	return k.TopicID == 0 || k.TopicID == topic.ID
}

func (t *Table) callStore(w *Write, changes []change) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: offset store %T panicked: %v", record.ErrInvalid, t.store, p)
		}
	}()
	if err := t.ctx.Err(); err != nil {
		return err
	}
	if w.kind == Delete {
		return t.store.Delete(t.ctx, w.group)
	}
	slices.SortFunc(changes, func(a, b change) int { return byPartition(a.next, b.next) })
	if t.own != nil {
		return t.own.save(t.ctx, w.group, w.kind, changes, w.with)
	}
	next := make([]record.Position, len(changes))
	for i, c := range changes {
		next[i] = c.next
	}
	return t.store.Save(t.ctx, w.group, next)
}
