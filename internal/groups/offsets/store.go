package offsets

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// maxTombstones keeps a batch within the size limit, even beside a commit for every partition and a member's pages.
const maxTombstones = 100_000

// A Store is a group.OffsetStore. Saves for different groups run side by side, and share the log's syncs.
type Store struct {
	// Append writes a batch to the offsets topic, which it creates if need be, and waits until the batch is committed.
	Append func(ctx context.Context, b Batch) error
	// Partition returns the offsets topic's partition, for reading. It is nil if there is no such topic.
	Partition func(ctx context.Context) (*partition.Partition, error)
	// Exists reports whether a topic still has this id. Commits for others are dropped. It must not block.
	Exists func(topic string, id int64) bool
	Budget *budget.Budget // is told how much is stored past the commits; nil: none
	Logger *slog.Logger   // nil: silent

	mu      sync.Mutex
	written map[string]partitionSet          // where each group may have a commit
	past    map[commitKey]*unfinished.Stored // what is known past the commits; none is idle
	orphans []entry                          // tombstones for deleted topics, which the next saves write

	// What Load found of Kafka's clients, until the Table takes it.
	metadata map[commitKey]string
	pending  map[string][]pendingCommit
}

// A Batch is one step of a group's progress, to be written whole or not at all.
type Batch struct {
	Commits      record.Batch // for the offsets topic
	With         *Transaction // nil: none
	NeedsFormat2 bool
}

// A Transaction is written together with a group's commits. The store's Append sets the results.
type Transaction struct {
	txn.Tx
	Locations []record.Location
	AckLost   bool // it is committed, but a test wants the caller to be told that the outcome is unknown
}

type partitionSet map[topicpart.Key]struct{}

// A change is what a write does in one partition.
type change struct {
	next   record.Position
	member *unfinished.Update // of an Advance
	lost   record.Position    // of a Rewind: where the lost tail began

	metadata string // of a Kafka client's commit
}

func (c change) deletes() bool { return c.next.Offset < 0 }

// Save replaces commits, and forgets what was known past them. It writes one batch, so a crash leaves all or none.
func (s *Store) Save(ctx context.Context, group string, next []record.Position) error {
	return s.save(ctx, group, Overwrite, commitsTo(next), nil)
}

// Advance is Save for commits that do not go back. It keeps what is known past them.
func (s *Store) Advance(ctx context.Context, group string, next []record.Position) error {
	return s.save(ctx, group, Advance, commitsTo(next), nil)
}

func commitsTo(next []record.Position) []change {
	changes := make([]change, len(next))
	for i, p := range next {
		changes[i].next = p
	}
	return changes
}

// Delete writes a tombstone for each of a group's commits and pages.
func (s *Store) Delete(ctx context.Context, group string) error {
	var changes []change
	s.mu.Lock()
	for at := range s.written[group] {
		changes = append(changes, change{next: at.At(0, 0)})
	}
	s.mu.Unlock()
	if err := s.save(ctx, group, Delete, changes, nil); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.written, group)
	return nil
}

// A pendingUpdate is an update that is being written.
type pendingUpdate struct {
	unfinished.Update
	key    commitKey
	commit int64
	stored *unfinished.Stored
}

// save writes the changes, and then applies them to memory. A group's saves never overlap.
func (s *Store) save(ctx context.Context, group string, kind Kind, changes []change, with *Transaction) error {
	if len(changes) == 0 {
		return nil
	}
	s.mu.Lock()
	s.noteWritten(group, changes)
	entries, updates := s.plan(group, kind, changes)
	s.mu.Unlock()

	err := s.write(ctx, entries, with) // if this fails, the next Load finds the orphans again

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, u := range updates {
		if err == nil {
			u.stored.Apply(u.commit, u.Update)
		} else {
			u.stored.Doubt(u.Update)
		}
		s.setPast(u.key, u.stored)
	}
	return err
}

func (s *Store) setPast(key commitKey, stored *unfinished.Stored) {
	if s.past[key] = stored; stored.Idle() {
		delete(s.past, key)
	}
	list := budget.List{Group: key.group, TopicID: key.topicID, Partition: key.partition}
	s.Budget.NoteList(list, unfinished.DiskSize(key.group, stored.Pages(), stored.Len()))
}

// plan lists the records to write. Tombstones of orphans and pages come first.
func (s *Store) plan(group string, kind Kind, changes []change) ([]entry, []pendingUpdate) {
	n := min(len(s.orphans), maxTombstones)
	tombstones := slices.Clip(s.orphans[:n])
	s.orphans = s.orphans[n:]
	rest := make([]entry, 0, len(changes))
	var updates []pendingUpdate
	for _, c := range changes {
		commit := entry{commitKey: keyOf(group, topicpart.Of(c.next)), number: noPage}
		if kind != Delete && !c.deletes() {
			commit.next, commit.metadata = c.next, c.metadata
		}
		if stored := s.past[commit.commitKey]; stored != nil || c.member != nil {
			stored = cmp.Or(stored, new(unfinished.Stored))
			u := c.update(kind, stored)
			updates = append(updates, pendingUpdate{u, commit.commitKey, max(c.next.Offset, 0), stored})
			commit.frontier, commit.checksum = u.Frontier, stored.Checksum(u)
			for _, number := range slices.Sorted(maps.Keys(u.Pages)) {
				if page := (entry{commitKey: commit.commitKey, number: number, page: u.Pages[number]}); page.isTombstone() {
					tombstones = append(tombstones, page)
				} else {
					rest = append(rest, page)
				}
			}
		}
		rest = append(rest, commit)
	}
	if len(tombstones) == 0 {
		return rest, updates
	}
	return append(tombstones, rest...), updates
}

func (c change) update(kind Kind, stored *unfinished.Stored) unfinished.Update {
	switch kind {
	case Advance:
		return stored.Advance(c.next.Offset, c.member)
	case Rewind:
		return stored.Cut(c.next.Offset, c.lost)
	}
	return stored.Forget()
}

// noteWritten notes the partitions before their commits are written, since a write that fails may still reach the log.
func (s *Store) noteWritten(group string, changes []change) {
	if s.written == nil {
		s.written, s.past = map[string]partitionSet{}, map[commitKey]*unfinished.Stored{}
	}
	if s.written[group] == nil {
		s.written[group] = partitionSet{}
	}
	written := s.written[group]
	before := len(written)
	for _, c := range changes {
		written[topicpart.Of(c.next)] = struct{}{}
	}
	if !sweepDue(before, len(written)) {
		return
	}
	for at := range written {
		if !s.Exists(at.Topic, at.TopicID) {
			s.orphan(group, at)
		}
	}
}

// TopicsChanged lets go of the lists in topics that have been deleted. They are too large to wait for a group's next sweep.
func (s *Store) TopicsChanged() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, stored := range s.past {
		if at := topicpart.Of(stored.Frontier); stored.Pages() > 0 && !s.Exists(at.Topic, at.TopicID) {
			s.orphan(key.group, at)
		}
	}
}

// orphan forgets a partition of a deleted topic, and leaves its tombstones to the next saves.
func (s *Store) orphan(group string, at topicpart.Key) {
	key := keyOf(group, at)
	if stored := s.past[key]; stored != nil {
		for number := range stored.Forget().Pages {
			s.orphans = append(s.orphans, entry{commitKey: key, number: number})
		}
		s.setPast(key, new(unfinished.Stored))
	}
	s.orphans = append(s.orphans, entry{commitKey: key, number: noPage})
	delete(s.written[group], at)
}

// write appends one batch. Only tombstones that are too many for it go ahead in batches of their own. A crash between
// those leaves a commit that its pages do not match, so the group repeats the records past it.
func (s *Store) write(ctx context.Context, entries []entry, with *Transaction) error {
	for len(entries) > maxTombstones && !slices.ContainsFunc(entries[:maxTombstones+1], func(e entry) bool { return !e.isTombstone() }) {
		if err := s.writeBatch(ctx, entries[:maxTombstones], nil); err != nil {
			return err
		}
		entries = entries[maxTombstones:]
	}
	return s.writeBatch(ctx, entries, with)
}

func (s *Store) writeBatch(ctx context.Context, entries []entry, with *Transaction) error {
	b, err := encode(entries)
	if err != nil {
		return err
	}
	b.With = with
	return s.Append(ctx, b)
}

func encode(entries []entry) (b Batch, err error) {
	var builder record.Builder
	var r record.Record
	now := time.Now()
	for i := range entries {
		e := &entries[i]
		r.Key, r.Value = e.appendKey(r.Key[:0]), e.appendValue(r.Value[:0])
		err = cmp.Or(err, builder.Add(&r, now, record.MaxBatchBytes))
		b.NeedsFormat2 = b.NeedsFormat2 || e.needsFormat2()
	}
	commits, finishErr := builder.Finish(record.None, nil)
	b.Commits = commits
	return b, cmp.Or(err, finishErr)
}

// Unfinished yields the records that a group has listed as unfinished, by topic, partition and offset.
func (s *Store) Unfinished(group string) iter.Seq2[topicpart.Key, unfinished.Record] {
	return func(yield func(topicpart.Key, unfinished.Record) bool) {
		s.mu.Lock()
		partitions := slices.SortedFunc(maps.Keys(s.written[group]), topicpart.Key.Compare)
		s.mu.Unlock()
		for _, at := range partitions {
			past := new(unfinished.Stored)
			s.look(group, at, func(stored *unfinished.Stored) { past = stored.Clone() })
			for r := range past.Records(0) {
				if !yield(at, r) {
					return
				}
			}
		}
	}
}

// look calls f, under the lock, with what is known past a commit, if anything is.
func (s *Store) look(group string, at topicpart.Key, f func(*unfinished.Stored)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stored := s.past[keyOf(group, at)]; stored != nil && stored.Frontier.Offset > 0 {
		f(stored)
	}
}
