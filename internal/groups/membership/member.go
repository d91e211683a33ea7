package membership

import (
	"context"
	"fmt"
	"time"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

const (
	// leaveWait bounds Leave's wait for the assignor, which may be stuck, or be the caller.
	leaveWait = time.Second
	// A timer that fires this late means that the whole process was frozen, and the member with it.
	freezeThreshold = time.Second
)

// A Member is one consumer in a group. It sends no heartbeats: it lives
// until it leaves, or stays out of a poll for longer than its MaxPollTime. It is
// safe for concurrent use.
type Member struct {
	session     *Session
	group       *groupState
	id          group.MemberID
	topics      []string
	maxPollTime time.Duration
	changed     chan struct{}

	topicIDs   []int64   // as last seen; 0: missing
	assignee   *assignee // nil until its first rebalance
	unreported error     // to be reported once
	ended      error     // why it is no longer a member
	timer      *time.Timer
	deadline   time.Time // zero during a poll
	extended   bool      // the deadline has been put off once, after a freeze
}

// A Lease is one member's ownership of one partition, for one stretch of time.
type Lease struct {
	ID      int64
	Next    record.Position // the partition, and the group's commit in it
	Revoked bool            // the partition is wanted elsewhere: finish, commit and Release
}

// A Commit says that everything before Next, read under a lease, is done.
type Commit struct {
	Lease int64
	Next  record.Position
	Past  *unfinished.Update // which later records are done too; nil: as before
}

// Changed has a token when Leases or Err may have something new to say.
func (m *Member) Changed() <-chan struct{} { return m.changed }

// Leases lists what the member owns, by topic and partition.
func (m *Member) Leases() []Lease {
	m.session.mu.Lock()
	defer m.session.mu.Unlock()
	assignments := m.group.ownership.show(m.assignee)
	leases := make([]Lease, len(assignments))
	for i, s := range assignments {
		next, _ := m.session.Offsets.Committed(m.group.name, s.Topic, s.TopicID, s.Partition)
		leases[i] = Lease{ID: s.lease, Next: next, Revoked: s.target != m.assignee}
	}
	return leases
}

// Err says why the membership has ended: [log.ErrFenced] after MaxPollTime,
// otherwise [record.ErrClosed]. While it lasts, Err reports a deleted topic or
// a refused plan, once.
func (m *Member) Err() error {
	m.session.mu.Lock()
	defer m.session.mu.Unlock()
	if m.ended != nil {
		return m.ended
	}
	err := m.unreported
	m.unreported = nil
	return err
}

// Release gives partitions up. Each gets its next owner once its commits have resolved.
func (m *Member) Release(leases ...Lease) {
	m.session.mu.Lock()
	defer m.session.mu.Unlock()
	for _, l := range leases {
		m.group.ownership.release(m.assignee, topicpart.Of(l.Next), l.ID)
	}
	m.group.announce()
}

// Commit returns once the group's commits are durably at or past these
// positions. If any lease has ended it is [log.ErrFenced], and stores nothing.
func (m *Member) Commit(ctx context.Context, commits ...Commit) error {
	return m.write(ctx, offsets.Advance, commits, nil)
}

// CommitWith is Commit and a transaction as one. There must be a commit, and the table must be one that Remembers.
func (m *Member) CommitWith(ctx context.Context, with *offsets.Transaction, commits []Commit) error {
	return m.write(ctx, offsets.Advance, commits, with)
}

// Rewind forgets the group's progress from c on, as after the log has lost its tail.
func (m *Member) Rewind(ctx context.Context, c Commit) error {
	return m.write(ctx, offsets.Rewind, []Commit{c}, nil)
}

func (m *Member) write(ctx context.Context, kind offsets.Kind, commits []Commit, with *offsets.Transaction) error {
	s, g := m.session, m.group
	if s.ctx.Err() != nil {
		return errClosed
	}
	if err := ctx.Err(); err != nil || len(commits) == 0 {
		return err
	}
	next := make([]record.Position, len(commits))
	var t Topic
	for i, c := range commits {
		if c.Next.Offset < 0 {
			return fmt.Errorf("group %q: %w: cannot commit offset %d of topic %q partition %d", g.name, record.ErrInvalid, c.Next.Offset, c.Next.Topic, c.Next.Partition)
		}
		if t.Name != c.Next.Topic {
			t, _ = s.topic(c.Next.Topic)
		}
		if t.ID != c.Next.TopicID {
			return fmt.Errorf("group %q: %w: topic %q was deleted", g.name, log.ErrFenced, c.Next.Topic)
		}
		next[i] = c.Next
	}
	w, err := m.enqueue(kind, commits, next, with)
	if err != nil {
		return err
	}
	return s.Offsets.Await(ctx, w)
}

// enqueue checks the leases and queues the write under one lock, so that no partition moves in between.
func (m *Member) enqueue(kind offsets.Kind, commits []Commit, next []record.Position, with *offsets.Transaction) (*offsets.Write, error) {
	m.session.mu.Lock()
	defer m.session.mu.Unlock()
	if m.ended != nil {
		return nil, m.ended
	}
	extras := offsets.Extras{With: with}
	for _, c := range commits {
		if c.Past != nil {
			extras.Updates = append(extras.Updates, c.Past)
		}
		if !m.group.ownership.holds(m.assignee, topicpart.Of(c.Next), c.Lease) {
			return nil, fmt.Errorf("group %q: %w: topic %q partition %d has moved", m.group.name, log.ErrFenced, c.Next.Topic, c.Next.Partition)
		}
	}
	return m.session.enqueue(m.group, kind, next, extras)
}

// BeginPoll stops the MaxPollTime clock, which runs from Join.
func (m *Member) BeginPoll() {
	m.session.mu.Lock()
	defer m.session.mu.Unlock()
	m.stopClock()
}

// EndPoll starts the MaxPollTime clock afresh.
func (m *Member) EndPoll() {
	m.session.mu.Lock()
	defer m.session.mu.Unlock()
	m.startClock()
}

// Leave ends the membership, and hands its partitions to the others.
func (m *Member) Leave() {
	s := m.session
	s.mu.Lock()
	r := m.depart(fmt.Errorf("member of group %q: %w", m.group.name, record.ErrClosed))
	s.mu.Unlock()
	if r != nil {
		ctx, cancel := context.WithTimeout(context.Background(), leaveWait)
		defer cancel()
		_ = wake.Await(ctx, s.ctx, r.done) // the rebalance goes on either way
	}
}

func (m *Member) startClock() {
	if m.ended != nil {
		return
	}
	m.deadline, m.extended = time.Now().Add(m.maxPollTime), false
	if m.timer == nil {
		m.timer = time.AfterFunc(m.maxPollTime, m.expire)
	} else {
		m.timer.Reset(m.maxPollTime)
	}
}

func (m *Member) stopClock() {
	m.deadline = time.Time{}
	if m.timer != nil {
		m.timer.Stop()
	}
}

func (m *Member) expire() {
	m.session.mu.Lock()
	defer m.session.mu.Unlock()
	switch late := time.Since(m.deadline); {
	case m.deadline.IsZero() || late < 0: // a poll began as the timer fired
	case late > freezeThreshold && !m.extended:
		m.startClock()
		m.extended = true
	default:
		m.depart(fmt.Errorf("group %q: %w: the member stayed out of Poll for longer than MaxPollTime (%v)", m.group.name, log.ErrFenced, m.maxPollTime))
	}
}

// depart ends the membership and asks for a plan without it. It returns nil if it had already ended.
func (m *Member) depart(why error) *rebalance {
	if m.ended != nil {
		return nil
	}
	r := m.session.nextRebalance(m.group)
	r.left = true
	m.end(why)
	return r
}

func (m *Member) end(why error) {
	if m.ended != nil {
		return
	}
	m.ended = why
	m.stopClock()
	delete(m.group.members, m.id)
	if m.assignee != nil {
		m.group.ownership.leave(m.assignee)
		m.group.announce()
	}
	wake.Offer(m.changed)
}

func (m *Member) report(err error) {
	m.unreported = err
	wake.Offer(m.changed)
}
