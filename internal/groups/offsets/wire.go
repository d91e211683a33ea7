package offsets

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// A WireCommit is a Kafka client's. It overwrites, as a seek does, and one with a negative offset deletes.
type WireCommit struct {
	Next     record.Position
	Metadata string // an application's own store does not get it, so there it lasts only until Close
}

// A WireWrite is one request's commits.
type WireWrite struct {
	Commits     []WireCommit
	Transaction *WireTransaction // nil: they take effect at once
}

// A WireTransaction is a client's open one.
type WireTransaction struct {
	Producer int64
	Append   func(context.Context, record.Batch) error // to the offsets topic, in the transaction
}

// A WireView is a group's commits at one moment, in topics that exist.
type WireView struct {
	Commits map[topicpart.Key]WireCommit
	Pending map[topicpart.Key]bool // an open transaction has a commit there
}

// wireState is the part of a Table that only Kafka's clients use. The table's mutex guards it.
type wireState struct {
	metadata map[commitKey]string
	pending  map[string][]pendingCommit // by group, in the order of the log

	appending map[groupInTransaction]int // writes that may yet add to pending
	deciding  map[*Write]int64           // the ends of producers' transactions that are queued
	early     map[int64]bool             // outcomes that came before the table was loaded
}

// A pendingCommit is in an open transaction. Of two commits, the later in the log wins, whenever each is decided.
type pendingCommit struct {
	producer int64
	change
}

type groupInTransaction struct {
	group    string
	producer int64
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// EnqueueForWire is Enqueue for a Kafka client.
func (t *Table) EnqueueForWire(group string, w WireWrite, resolved func()) *Write {
	last := map[topicpart.Key]change{}
	for _, c := range w.Commits {
		last[topicpart.Of(c.Next)] = change{next: c.Next, metadata: c.Metadata}
	}
	changes := slices.Collect(maps.Values(last))
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.Transaction == nil {
		return t.enqueueTask(group, func() error { return t.overwrite(group, changes) }, resolved)
	}
	in := groupInTransaction{group, w.Transaction.Producer}
	put(&t.appending, in, t.appending[in]+1)
	return t.enqueueTask(group, func() error {
		err := t.appendPending(group, w.Transaction, changes)
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.appending[in]--; t.appending[in] == 0 {
			delete(t.appending, in)
		}
		return err
	}, resolved)
}

// enqueueTask has a task run in its turn among a group's writes. The caller holds the mutex.
func (t *Table) enqueueTask(group string, task func() error, resolved ...func()) *Write {
	w := &Write{group: group, kind: Overwrite, task: task, resolved: resolved, done: make(chan struct{})}
	queue, running := t.queues[group]
	if t.queues[group] = append(queue, w); !running {
		t.writers.Go(func() { t.runWriter(group) })
	}
	return w
}

func (t *Table) overwrite(group string, changes []change) error {
	if t.own == nil && slices.ContainsFunc(changes, change.deletes) {
		return fmt.Errorf("group %q: %w: the application's offset store cannot delete single commits", group, errors.ErrUnsupported)
	}
	if len(changes) == 0 {
		return nil
	}
	return t.save(&Write{group: group, kind: Overwrite}, changes)
}

func (t *Table) appendPending(group string, in *WireTransaction, changes []change) error {
	if t.own == nil {
		return fmt.Errorf("group %q: %w: the application's offset store cannot take part in a transaction", group, errors.ErrUnsupported)
	}
	changes = slices.DeleteFunc(changes, change.deletes) // a tombstone would not name its topic when it is loaded
	var remembering []change
	entries := make([]entry, len(changes))
	for i, c := range changes {
		at := topicpart.Of(c.next)
		entries[i] = entry{commitKey: keyOf(group, at), number: noPage, next: c.next, metadata: c.metadata}
		if frontier, _ := t.Frontier(group, at); frontier > 0 {
			old, _ := t.Committed(group, at.Topic, at.TopicID, at.Partition)
			remembering = append(remembering, change{next: old})
		}
	}
	// Forgetting what lies past the commits at once costs only repeats, and leaves the transaction one record for each.
	if err := t.overwrite(group, remembering); err != nil || len(changes) == 0 {
		return err
	}
	b, err := encode(entries)
	if err != nil {
		return err
	}
	t.own.mu.Lock()
	t.own.noteWritten(group, changes)
	t.own.mu.Unlock()
	if err = in.Append(t.ctx, b.Commits); err != nil && !errors.Is(err, log.ErrUnknownOutcome) {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range changes {
		put(&t.pending, group, append(t.pending[group], pendingCommit{in.Producer, c}))
	}
	return err
}

// EndTransaction has a producer's pending commits applied or dropped. It does not wait.
func (t *Table) EndTransaction(producer int64, committed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.metadata == nil {
		put(&t.early, producer, committed)
		return
	}
	t.endTransaction(producer, committed)
}

func (t *Table) endTransaction(producer int64, committed bool) {
	groups := map[string]bool{}
	for in := range t.appending {
		groups[in.group] = groups[in.group] || in.producer == producer
	}
	for group, pending := range t.pending {
		groups[group] = groups[group] || slices.ContainsFunc(pending, func(p pendingCommit) bool { return p.producer == producer })
	}
	for group, takesPart := range groups {
		if !takesPart || t.ctx.Err() != nil {
			continue
		}
		var w *Write
		w = t.enqueueTask(group, func() error {
			t.decide(group, producer, committed)
			t.mu.Lock()
			defer t.mu.Unlock()
			delete(t.deciding, w)
			return nil
		})
		put(&t.deciding, w, producer)
	}
}

// decide applies first, so that no reader finds the old commit with nothing pending.
func (t *Table) decide(group string, producer int64, committed bool) {
	t.mu.Lock()
	pending := t.pending[group] // only the group's writer changes it
	t.mu.Unlock()
	var changes []change
	var left []pendingCommit
	overtaken := map[topicpart.Key]bool{}
	for _, p := range slices.Backward(pending) {
		switch at := topicpart.Of(p.next); {
		case overtaken[at]:
		case p.producer != producer:
			left = append(left, p)
		case committed:
			changes, overtaken[at] = append(changes, p.change), true
		}
	}
	slices.Reverse(left)
	t.apply(&Write{group: group, kind: Overwrite}, changes, func() { t.setPending(group, left) })
}

func (t *Table) setPending(group string, pending []pendingCommit) {
	if delete(t.pending, group); len(pending) > 0 {
		put(&t.pending, group, pending)
	}
}

// supersede drops the pending commits that a write has overtaken. The caller holds the mutex.
func (t *Table) supersede(w *Write, changes []change) {
	if len(t.pending[w.group]) == 0 {
		return
	}
	written := map[topicpart.Key]bool{}
	for _, c := range changes {
		written[topicpart.Of(c.next)] = true
	}
	t.setPending(w.group, slices.DeleteFunc(slices.Clone(t.pending[w.group]), func(p pendingCommit) bool {
		return w.kind == Delete || written[topicpart.Of(p.next)]
	}))
}

// loadWire takes what the store has just loaded. The caller holds the mutex.
func (t *Table) loadWire() {
	t.metadata, t.pending = map[commitKey]string{}, nil
	if t.own != nil {
		t.own.mu.Lock()
		maps.Copy(t.metadata, t.own.metadata)
		t.pending, t.own.pending, t.own.metadata = t.own.pending, nil, nil
		t.own.mu.Unlock()
	}
	for producer, committed := range t.early {
		t.endTransaction(producer, committed)
	}
	t.early = nil
}

// AwaitTransaction waits for what EndTransaction has begun.
func (t *Table) AwaitTransaction(ctx context.Context, producer int64) error {
	t.mu.Lock()
	deciding := maps.Clone(t.deciding)
	t.mu.Unlock()
	for w, of := range deciding {
		if of != producer {
			continue
		}
		if err := t.Await(ctx, w); err != nil {
			return err
		}
	}
	return nil
}

// InTransaction reports whether a Kafka client's open transaction has commits of the group.
func (t *Table) InTransaction(group string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.pending[group]) > 0
}

// ForWire returns a group's commits, once the writes that are queued have resolved.
func (t *Table) ForWire(ctx context.Context, group string) (WireView, error) {
	var barrier *Write
	t.mu.Lock()
	if _, running := t.queues[group]; running {
		barrier = t.enqueueTask(group, func() error { return nil })
	}
	t.mu.Unlock()
	if barrier != nil {
		if err := t.Await(ctx, barrier); err != nil {
			return WireView{}, err
		}
	}
	view := WireView{map[topicpart.Key]WireCommit{}, map[topicpart.Key]bool{}}
	t.mu.Lock()
	stored := make([]WireCommit, 0, len(t.groups[group]))
	for at, next := range t.groups[group] {
		stored = append(stored, WireCommit{next, t.metadata[keyOf(group, at)]})
	}
	for _, p := range t.pending[group] {
		view.Pending[topicpart.Of(p.next)] = true
	}
	t.mu.Unlock()
	slices.SortFunc(stored, func(a, b WireCommit) int { return byPartition(a.Next, b.Next) }) // one with a topic id comes last
	for _, c := range stored {
		if topic, _ := t.topic(c.Next.Topic); c.Next.Partition < topic.Partitions && (c.Next.TopicID == 0 || c.Next.TopicID == topic.ID) {
			c.Next.TopicID = topic.ID
			view.Commits[topicpart.Of(c.Next)] = c
		}
	}
	return view, nil
}
