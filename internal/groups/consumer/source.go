package consumer

import (
	"context"
	"errors"
	"slices"

	"github.com/partlog/partlog/internal/groups/membership"
	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// One push is kept small, because it holds the runner's lock.
const (
	pushRecords = 512
	pushBytes   = 1 << 20
)

// A Source is a member that feeds its partitions to a runner.
type Source struct {
	config     Config
	member     *membership.Member
	deadLetter func(context.Context, record.Record) error
	commits    []membership.Commit // used only by Commit
	abandoned  chan struct{}       // Commit has given up a lane, which Fetch replaces if the lease lasts

	// These are used only by Fetch.
	runner   *runner.Runner
	claims   claims[stream]
	byLease  map[int64]*stream
	blocked  []*stream // their lanes had no room
	halfRead []*stream // these go first, so that few fetches are held at once
	holding  []*stream // those that may have been left with part of a fetch, oldest first
	closing  []*stream // their lanes are draining
	records  []record.Record
}

// stream is a claim and the lane that it fills. It has no cursor while the lane drains.
type stream struct {
	claim
	lane    *runner.Lane
	used    bool // the lane has been given something to commit
	stalled bool // the lane's request for a reread waits for the partition to change
	blocked bool
	holding bool
}

// NewSource joins a group.
func NewSource(ctx context.Context, c Config, deadLetter func(context.Context, record.Record) error) (*Source, error) {
	m, err := c.Session.Join(ctx, c.MemberConfig)
	if err != nil {
		return nil, err
	}
	m.BeginPoll() // MaxPollTime does not apply: Drain bounds how long a handler can hold up a rebalance
	return &Source{config: c, member: m, deadLetter: deadLetter, abandoned: make(chan struct{}, 1), byLease: map[int64]*stream{}}, nil
}

// Close leaves the group, once the runner has ended.
func (s *Source) Close() {
	s.config.Monitor.remove(s.config.Group, s.runner)
	s.claims.feed.Close()
	s.member.Leave()
}

// Fetch implements [runner.Source].
func (s *Source) Fetch(ctx context.Context, r *runner.Runner) error {
	s.runner = r
	s.config.Monitor.add(s.config.Group, r)
	changed, woken := true, false
	for ctx.Err() == nil {
		if wake.Received(s.abandoned) {
			changed, woken = true, true
		}
		if wake.Received(s.member.Changed()) || changed {
			s.followLeases()
			if err := s.member.Err(); err != nil {
				return err
			}
		}
		if wake.Received(r.Wake()) || woken {
			s.unblock()
			s.handOver()
		}
		changed, woken = false, false
		busy, err := s.step(ctx)
		if err != nil {
			return err
		}
		if busy {
			continue
		}
		select {
		case <-s.claims.feed.Ready():
		case <-s.member.Changed():
			changed = true
		case <-r.Wake():
			woken = true
		case <-s.abandoned:
			changed, woken = true, true
		case <-ctx.Done():
		}
	}
	s.rereadUntilDrained(context.WithoutCancel(ctx))
	return nil
}

// step makes one read for parked records and one for new ones, and reports whether either was wanted.
func (s *Source) step(ctx context.Context) (busy bool, err error) {
	request, busy := s.runner.NextReread()
	if busy {
		if err := s.reread(ctx, request); err != nil {
			return true, err
		}
	}
	st := s.next()
	if st == nil {
		return busy, nil
	}
	if st.stalled {
		st.stalled = false
		st.lane.Reread(0, 0, nil)
	}
	return true, s.pump(ctx, st)
}

func (s *Source) next() *stream {
	if n := len(s.halfRead) - 1; n >= 0 {
		st := s.halfRead[n]
		s.halfRead = slices.Delete(s.halfRead, n, n+1)
		return st
	}
	return s.claims.byCursor[s.claims.feed.Take()]
}

// pump moves one fetch into a stream's lane, as far as there is room.
func (s *Source) pump(ctx context.Context, st *stream) error {
	for st.cursor != nil && !st.blocked {
		room := min(st.lane.Room(), pushRecords)
		if room == 0 {
			s.block(st)
			break
		}
		from, budget := st.cursor.Position(), pushBytes
		records, more, err := read(st.cursor, s.records[:0], room, &budget)
		st.lane.Push(records)
		if to := st.cursor.Position(); to.Offset != from.Offset {
			st.lane.Skip(to)
			st.used = true
		}
		clear(records)
		s.records = records
		if err != nil {
			return s.readFailed(ctx, st, err)
		}
		if !st.cursor.Buffered() {
			if more {
				s.claims.feed.Again(st.cursor)
			}
			break
		}
	}
	return nil
}

// readFailed crosses a gap if it may. Any other failure ends the run.
func (s *Source) readFailed(ctx context.Context, st *stream, cause error) error {
	if s.config.Partition(st.lease.Next) == nil {
		return nil // the topic was deleted, which the member's Err will report
	}
	gap, ok := errors.AsType[*partition.GapError](cause)
	switch {
	case ok && !goesBack(cause):
		return s.skipGap(ctx, st, gap)
	case ok:
		return s.goBack(ctx, st, gap)
	}
	_, err := s.config.crossGap(ctx, st.partition, cause)
	return err
}

// skipGap goes on after records that retention has taken. It has taken the parked ones before them too.
func (s *Source) skipGap(ctx context.Context, st *stream, met *partition.GapError) error {
	gap := *met
	gap.From = st.lane.OldestParked(gap.From)
	to, err := s.askOnGap(ctx, st, &gap)
	if err != nil {
		return err
	}
	st.used = true
	st.lane.Deleted(gap.From, gap.To)
	if to.Offset > st.cursor.Position().Offset {
		st.lane.Skip(to)
		s.claims.seek(&st.claim, st, to)
	}
	return nil
}

// goBack forgets what lay in a tail that the log has lost.
func (s *Source) goBack(ctx context.Context, st *stream, gap *partition.GapError) error {
	st.lane.LoseTail(gap.To)
	if st.used {
		// Commits for the lost records must not land after the rewind. The next lane meets the gap again.
		s.drain(st)
		return nil
	}
	var to record.Position
	var err error
	from := st.lane.Finished()
	switch onlyPast := gap.From > from.Offset; {
	case onlyPast && gap.To >= from.Offset: // the commit stands, so the group has nothing to hear of
		to, err = farSide(ctx, st.partition, gap)
	case onlyPast && st.partition.Check(ctx, from) == nil: // a poller has committed in the log's new history
		to = from
	default:
		to, err = s.askOnGap(ctx, st, gap)
		from = to
	}
	if err == nil {
		err = s.member.Rewind(ctx, membership.Commit{Lease: st.lease.ID, Next: to})
	}
	if err == nil {
		st.lane.Abandon()
		s.open(st, from)
	}
	return err
}

func (s *Source) askOnGap(ctx context.Context, st *stream, gap *partition.GapError) (record.Position, error) {
	s.member.EndPoll() // an OnGap that hangs must not keep the partitions for ever
	defer s.member.BeginPoll()
	return s.config.crossGap(ctx, st.partition, gap)
}

// block sets a stream aside until its lane has room. To bound memory, only a few streams keep the rest of their
// fetch. The others fetch it again.
func (s *Source) block(st *stream) {
	st.blocked = true
	s.blocked = append(s.blocked, st)
	if st.holding || !st.cursor.Buffered() {
		return
	}
	st.holding, s.holding = true, append(s.holding, st)
	for holdsTooMuch(s.holding) {
		oldest := s.holding[0]
		oldest.holding, s.holding = false, slices.Delete(s.holding, 0, 1)
		if oldest.cursor != nil && oldest.cursor.Buffered() {
			s.claims.seek(&oldest.claim, oldest, oldest.cursor.Position())
		}
	}
}

func (s *Source) unblock() {
	for _, st := range s.blocked {
		st.blocked = false
		switch {
		case st.cursor == nil:
		case st.cursor.Buffered():
			s.halfRead = append(s.halfRead, st)
		default:
			s.claims.feed.Again(st.cursor)
		}
	}
	clear(s.blocked)
	s.blocked = s.blocked[:0]
}

func (s *Source) followLeases() {
	live := map[int64]bool{}
	for _, l := range s.member.Leases() {
		live[l.ID] = true
		st := s.byLease[l.ID]
		switch {
		case st != nil:
			st.lease = l
			if l.Revoked || wake.Received(st.lane.Done()) {
				s.drain(st)
			}
		case l.Revoked:
			s.member.Release(l)
		default:
			if p := s.config.Partition(l.Next); p != nil {
				st = &stream{claim: claim{lease: l, partition: p}}
				s.byLease[l.ID] = st
				s.open(st, l.Next)
			}
		}
	}
	for id, st := range s.byLease {
		if !live[id] {
			s.claims.drop(&st.claim)
			st.lane.Abandon()
			delete(s.byLease, id)
		}
	}
}

// open gives a stream a new lane. It reads on from the stored frontier, and the lane asks for what is unfinished before that.
func (s *Source) open(st *stream, at record.Position) {
	past := s.config.Session.Offsets.Past(s.config.Group, topicpart.Of(at))
	st.lane, st.used, st.stalled = s.runner.Resume(st.lease.ID, at, past, st.lane), false, false
	if past != nil && past.Frontier.Offset > at.Offset {
		at = past.Frontier
	}
	s.claims.seek(&st.claim, st, at)
}

func (s *Source) drain(st *stream) {
	if st.cursor != nil {
		s.claims.drop(&st.claim)
		if st.lane.Revoke(); st.stalled {
			st.lane.StopRereads()
		}
		s.closing = append(s.closing, st)
	}
}

// handOver releases the partitions whose lanes have drained, and reopens those that are no longer revoked.
func (s *Source) handOver() {
	s.closing = slices.DeleteFunc(s.closing, func(st *stream) bool {
		switch {
		case !wake.Received(st.lane.Done()):
			return false
		case s.byLease[st.lease.ID] == nil:
		case st.lease.Revoked:
			delete(s.byLease, st.lease.ID)
			s.member.Release(st.lease)
		default:
			s.open(st, s.restartAt(st))
		}
		return true
	})
}

// restartAt is where a lane that is done is followed by the next. If its last commit has failed, so have its outputs.
func (s *Source) restartAt(st *stream) record.Position {
	at := st.lane.Finished()
	if table := s.config.Session.Offsets; table.Remembers() {
		at, _ = table.Committed(s.config.Group, at.Topic, at.TopicID, at.Partition)
	}
	return at
}

// DeadLetter implements [runner.Source].
func (s *Source) DeadLetter(ctx context.Context, letter record.Record) error {
	return MarkPermanent(s.deadLetter(ctx, letter))
}

// MarkPermanent marks the write errors that waiting will not cure.
func MarkPermanent(err error) error {
	for _, final := range [...]error{record.ErrClosed, record.ErrInvalid, record.ErrTooLarge, record.ErrCorrupt, log.ErrNotFound} {
		if errors.Is(err, final) {
			return runner.Permanent(err)
		}
	}
	return err
}
