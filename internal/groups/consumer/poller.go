package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/groups/membership"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

const (
	// pollBytes bounds a poll's result, however many records it asks for.
	pollBytes = 64 << 20
	// fewPartitions is how many may each hold a half-read fetch. With more, one is finished before the next is begun.
	fewPartitions = 64
)

// A Poller is a member whose caller asks for records. It is safe for concurrent use.
type Poller struct {
	config Config
	closed chan struct{}

	turn      chan struct{} // held by the poll under way, which alone uses the cursors and these:
	stale     bool          // the leases must be looked at, token or not
	goesFirst *feed.Cursor  // half read, or with an error to report
	lastSize  int

	mu     sync.Mutex
	member *membership.Member
	claims claims[polled]
	owned  map[place]*polled
	lost   map[place]bool // once owned; true while the loss of uncommitted records is unreported
}

type place struct {
	topic     string
	topicID   int64
	partition int
}

func placeOf(p record.Position) place { return place{p.Topic, p.TopicID, p.Partition} }

// polled is how far a claim has been handed to the caller.
type polled struct {
	claim
	first     int64 // the lowest offset that can have been polled under it
	next      record.Position
	atStake   int64 // follows the last record polled, unless the caller knows that its commit is fenced
	committed int64
}

// Join adds a poller to its group.
func Join(ctx context.Context, c Config) (*Poller, error) {
	m, err := c.Session.Join(ctx, c.MemberConfig)
	if err != nil {
		return nil, err
	}
	return &Poller{
		config: c, member: m, closed: make(chan struct{}), turn: make(chan struct{}, 1),
		owned: map[place]*polled{}, lost: map[place]bool{},
	}, nil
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
		// OnGap runs out of turn, so it may call the poller, and is held to MaxPollTime.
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
	if err := p.takeTurn(ctx); err != nil {
		return nil, nil, err
	}
	defer func() { <-p.turn }()
	p.member.BeginPoll()
	defer func() { p.member.EndPoll() }()
	for {
		if hasToken(p.member.Changed()) || p.stale {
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
		select {
		case <-p.claims.feed.Ready():
		case <-p.member.Changed():
			p.stale = true
		case <-ctx.Done():
		}
	}
}

func (p *Poller) takeTurn(ctx context.Context) error {
	if hasToken(p.closed) {
		return p.errClosed()
	}
	select {
	case p.turn <- struct{}{}: // even if ctx has ended: any poll hands partitions over
		return nil
	default:
	}
	select {
	case p.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-p.closed:
		return p.errClosed()
	}
}

// gather takes what the partitions have now. Records come first; an error is met again by the next poll.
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
		before := len(records)
		records, more, err = read(cursor, records, count, &budget)
		p.mu.Lock()
		if c.next = cursor.Position(); len(records) > before {
			c.atStake = records[len(records)-1].Offset + 1
		}
		p.mu.Unlock()

		switch {
		case err != nil && p.config.Partition(c.next) == nil: // the member will hear that the topic is gone
		case err != nil && len(records) > 0:
			p.goesFirst = cursor
			return records, nil, nil
		case err != nil:
			p.claims.feed.Again(cursor)
			return nil, new(c.claim), err
		case cursor.Buffered() && len(p.claims.byCursor) > fewPartitions:
			p.goesFirst = cursor
		case more:
			p.claims.feed.Again(cursor)
		}
	}
	p.lastSize = len(records)
	return records, nil, nil
}

// resume moves a claim over a gap, unless another poll has moved or lost it meanwhile.
func (p *Poller) resume(ctx context.Context, failed *claim, to record.Position, back bool) error {
	if err := p.takeTurn(ctx); err != nil {
		return err
	}
	defer func() { <-p.turn }()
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
	if !hasToken(p.closed) {
		c.first, c.next, c.committed = min(c.first, to.Offset), to, min(c.committed, to.Offset)
		c.atStake = min(c.atStake, to.Offset)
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
	if hasToken(p.closed) {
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
	if hasToken(p.closed) {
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
	if hasToken(p.closed) {
		return
	}
	for at, c := range p.owned {
		if kept[c.lease.ID] == nil {
			p.claims.drop(&c.claim)
			p.lost[at] = c.atStake > c.committed
			delete(p.owned, at)
		}
	}
	for _, c := range kept {
		start := c.lease.Next
		at := placeOf(start)
		if p.owned[at] != nil {
			continue
		}
		if p.lost[at] {
			p.lost[at] = false // what was not committed comes again
		}
		fresh := &polled{claim: *c, first: start.Offset, next: start, committed: start.Offset}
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
		if c := p.owned[placeOf(l.Next)]; c != nil && c.lease.ID == l.ID {
			l.Next = c.next
		}
		positions = append(positions, l.Next)
	}
	return positions
}

// Close leaves the group, and ends a poll that waits.
func (p *Poller) Close() {
	p.mu.Lock()
	if !hasToken(p.closed) {
		close(p.closed)
		p.claims.feed.Close()
	}
	m := p.member
	p.mu.Unlock()
	m.Leave()
}

func (p *Poller) errClosed() error {
	return fmt.Errorf("consumer in group %q: %w", p.config.Group, record.ErrClosed)
}
