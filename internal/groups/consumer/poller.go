package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/groups/membership"
	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

const (
	// pollBytes bounds a poll's result, however many records it asks for.
	pollBytes = 64 << 20
	// mostHeldBytes bounds the memory of the half-read fetches that a member has set aside.
	mostHeldBytes = 16 << 20
)

// A Poller is a member whose caller asks for records. It is safe for concurrent use.
type Poller struct {
	config Config
	ctx    context.Context // ends at Close, with ErrClosed in its cause
	cancel context.CancelCauseFunc

	polling   wake.Lock    // held by the poll under way; it guards the cursors and the next five fields
	stale     bool         // the leases must be read again, even if the member has not signalled a change
	goesFirst *feed.Cursor // half read, or with an error to report
	lastSize  int
	held      int                  // the sum of the claims' held
	skipped   map[*polled]struct{} // those that have passed a gap since their last record

	mu       sync.Mutex
	member   *membership.Member
	claims   claims[polled]
	owned    map[topicpart.Key]*polled
	lost     map[topicpart.Key]bool // formerly owned; true if it had uncommitted records, until Commit has said so
	cameBack *topicpart.Key         // one of those that was regained before then
}

// polled is how far a claim has been handed to the caller.
type polled struct {
	claim
	first     int64 // the lowest offset that can have been polled under it
	next      record.Position
	polledEnd int64 // the offset after the last record polled; 0 once Commit has reported the lease as fenced
	committed int64
	held      int // by its cursor, while that waits for its turn

	past      *unfinished.Stored // what handlers have finished past the commit; nil once it has been passed
	pastIsCut bool               // the log has lost some of that
}

// Join adds a poller to its group.
func Join(ctx context.Context, c Config) (*Poller, error) {
	m, err := c.Session.Join(ctx, c.MemberConfig)
	if err != nil {
		return nil, err
	}
	p := &Poller{config: c, member: m, polling: wake.NewLock(), owned: map[topicpart.Key]*polled{}, lost: map[topicpart.Key]bool{}}
	p.skipped = map[*polled]struct{}{}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	return p, nil
}

// Poll gives up revoked partitions, and waits for one to count records.
func (p *Poller) Poll(ctx context.Context, count int) ([]record.Record, error) {
	if count < 1 {
		return nil, fmt.Errorf("group %q: %w: Poll's max is %d", p.config.Group, record.ErrInvalid, count)
	}
	for {
		records, failed, err := p.poll(ctx, count)
		if failed == nil {
			return records, err
		}
		// OnGap runs under no lock, so it may call the poller. Its time counts against MaxPollTime.
		to, gapErr := p.config.crossGap(ctx, failed.partition, err)
		if gapErr == nil {
			gapErr = p.resume(ctx, failed, to, goesBack(err))
		}
		if gapErr != nil {
			return nil, gapErr
		}
	}
}

// poll returns records, or an error and the claim, if any, whose read gave it.
func (p *Poller) poll(ctx context.Context, count int) ([]record.Record, *claim, error) {
	if err := p.lockPolling(ctx); err != nil {
		return nil, nil, err
	}
	defer p.polling.Unlock()
	p.member.BeginPoll()
	defer func() { p.member.EndPoll() }()
	for {
		if wake.Received(p.member.Changed()) || p.stale {
			if err := p.catchUp(ctx); err != nil {
				return nil, nil, err
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		if records, failed, err := p.gather(count); len(records) > 0 || err != nil {
			return records, failed, err
		}
		p.commitSkips(ctx)
		select {
		case <-p.claims.feed.Ready():
		case <-p.member.Changed():
			p.stale = true
		case <-ctx.Done():
		}
	}
}

func (p *Poller) lockPolling(ctx context.Context) error {
	if p.ctx.Err() == nil && p.polling.TryLock() { // even if ctx has ended, because every poll releases revoked partitions
		return nil
	}
	return p.polling.LockWhile(ctx, p.ctx)
}

// gather takes what the partitions have now. An error that follows some records is left for the next poll.
func (p *Poller) gather(count int) (records []record.Record, failed *claim, err error) {
	for budget := pollBytes; len(records) < count && budget > 0; {
		cursor := p.goesFirst
		if p.goesFirst = nil; cursor == nil {
			if cursor = p.claims.feed.Take(); cursor == nil {
				break
			}
		}
		c := p.claims.byCursor[cursor]
		if c == nil {
			continue
		}
		if records == nil {
			records = make([]record.Record, 0, min(count, p.lastSize+1))
		}
		var more bool
		p.setHeld(c, 0)
		before := len(records)
		records, more, err = read(cursor, records, count, &budget)
		records = c.dropFinished(records, before)
		p.mu.Lock()
		if c.next = cursor.Position(); len(records) > before {
			c.polledEnd = records[len(records)-1].Offset + 1
		}
		if c.next.Offset > max(c.polledEnd, c.committed) {
			p.skipped[c] = struct{}{}
		}
		p.mu.Unlock()

		switch {
		case err != nil && p.config.Partition(c.next) == nil: // the topic was deleted, which the member's Err will report
		case err != nil && len(records) > 0:
			p.goesFirst = cursor
			return records, nil, nil
		case err != nil:
			p.claims.feed.Again(cursor)
			return nil, new(c.claim), err
		case more && p.skipFinished(c):
		case cursor.Buffered() && (len(p.claims.byCursor) == 1 || p.held+cursor.HeldBytes() > mostHeldBytes):
			p.goesFirst = cursor
		case more:
			p.setHeld(c, cursor.HeldBytes())
			p.claims.feed.Again(cursor)
		}
	}
	p.lastSize = len(records)
	return records, nil, nil
}

func (p *Poller) setHeld(c *polled, bytes int) {
	p.held, c.held = p.held-c.held+bytes, bytes
}

// resume moves a claim over a gap, unless another poll has moved or lost it meanwhile.
func (p *Poller) resume(ctx context.Context, failed *claim, to record.Position, back bool) error {
	if err := p.lockPolling(ctx); err != nil {
		return err
	}
	defer p.polling.Unlock()
	c := p.claims.byCursor[failed.cursor]
	if c == nil {
		return nil
	}
	if back {
		err := p.member.Rewind(ctx, membership.Commit{Lease: c.lease.ID, Next: to})
		if errors.Is(err, log.ErrFenced) {
			return nil
		} else if err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() == nil {
		c.first, c.next, c.committed = min(c.first, to.Offset), to, min(c.committed, to.Offset)
		c.polledEnd = min(c.polledEnd, to.Offset)
		p.claims.seek(&c.claim, c, to)
	}
	return nil
}

// catchUp brings the claims in line with the leases. A member that has died joins again.
func (p *Poller) catchUp(ctx context.Context) error {
	p.stale = true
	p.followLeases()
	err := p.member.Err()
	for errors.Is(err, log.ErrFenced) {
		p.followLeases()
		if err := p.rejoin(ctx); err != nil {
			return err
		}
		p.followLeases()
		err = p.member.Err()
	}
	p.stale = err != nil
	return err
}

func (p *Poller) rejoin(ctx context.Context) error {
	if p.ctx.Err() != nil {
		return p.errClosed()
	}
	m, err := p.member.Rejoin(ctx, p.config.MemberConfig)
	if err != nil {
		return err
	}
	m.BeginPoll()
	p.mu.Lock()
	p.member = m
	p.mu.Unlock()
	if p.ctx.Err() != nil {
		m.Leave()
		return p.errClosed()
	}
	return nil
}

func (p *Poller) followLeases() {
	var revoked []membership.Lease
	kept := map[int64]*claim{}
	for _, l := range p.member.Leases() {
		if l.Revoked {
			revoked = append(revoked, l)
		} else if found := p.config.Partition(l.Next); found != nil {
			kept[l.ID] = &claim{lease: l, partition: found}
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	for at, c := range p.owned {
		if kept[c.lease.ID] == nil {
			p.claims.drop(&c.claim)
			p.setHeld(c, 0)
			delete(p.skipped, c)
			p.lost[at] = c.polledEnd > c.committed
			delete(p.owned, at)
		}
	}
	for _, c := range kept {
		start := c.lease.Next
		at := topicpart.Of(start)
		if p.owned[at] != nil {
			continue
		}
		if p.lost[at] {
			p.lost[at], p.cameBack = false, &at // the uncommitted records will be polled again
		}
		fresh := &polled{claim: *c, first: start.Offset, next: start, committed: start.Offset, past: p.config.Session.Offsets.Past(p.config.Group, at)}
		p.owned[at] = fresh
		p.claims.seek(&fresh.claim, fresh, start)
	}
	p.member.Release(revoked...)
}

// Assignment lists the partitions that the poller owns, each with the next offset that it will poll.
func (p *Poller) Assignment() []record.Position {
	p.mu.Lock()
	defer p.mu.Unlock()
	var positions []record.Position
	for _, l := range p.member.Leases() {
		if c := p.owned[topicpart.Of(l.Next)]; c != nil && c.lease.ID == l.ID {
			l.Next = c.next
		}
		positions = append(positions, l.Next)
	}
	return positions
}

// Close leaves the group, and ends a poll that waits.
func (p *Poller) Close() {
	p.mu.Lock()
	if p.ctx.Err() == nil {
		p.cancel(fmt.Errorf("consumer in group %q: %w", p.config.Group, record.ErrClosed))
		p.claims.feed.Close()
	}
	m := p.member
	p.mu.Unlock()
	m.Leave()
}

// errClosed is nil until Close.
func (p *Poller) errClosed() error { return context.Cause(p.ctx) }
