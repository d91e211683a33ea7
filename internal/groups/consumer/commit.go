package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/groups/membership"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// Commit commits everything polled so far. If some of that was in a partition
// that has since moved, it commits the rest and says so, once.
func (p *Poller) Commit(ctx context.Context) error {
	m, commits := p.uncommitted()
	var fenced error
	err := commitUnfenced(commits, func(some []membership.Commit) error { return p.commit(ctx, m, some) },
		func(c membership.Commit, err error) {
			fenced = cmp.Or(fenced, err)
			p.markReported(c)
		})
	if err != nil {
		return errors.Join(err, fenced)
	}
	return cmp.Or(fenced, p.reportMoved(false))
}

func (p *Poller) uncommitted() (*membership.Member, []membership.Commit) {
	var commits []membership.Commit
	p.mu.Lock()
	m := p.member
	for _, c := range p.owned {
		if c.next.Offset > c.committed {
			commits = append(commits, membership.Commit{Lease: c.lease.ID, Next: c.next})
		}
	}
	p.mu.Unlock()
	return m, commits
}

// reportMoved tells, once, of a partition that has moved with uncommitted records. One that has come back since gives
// those records again, which harms only a transaction.
func (p *Poller) reportMoved(evenIfBack bool) (fenced error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for at, unreported := range p.lost {
		if unreported {
			p.lost[at] = false
			fenced = cmp.Or(fenced, p.errMoved(at))
		}
	}
	if back := p.cameBack; back != nil && evenIfBack {
		fenced = cmp.Or(fenced, p.errMoved(*back))
	}
	p.cameBack = nil
	return fenced
}

// commitUnfenced stores all commits but the fenced ones. One of those fails a whole call, so it finds them by halving.
func commitUnfenced(commits []membership.Commit, commit func([]membership.Commit) error, fenced func(membership.Commit, error)) error {
	err := commit(commits)
	if !errors.Is(err, log.ErrFenced) {
		return err
	}
	if len(commits) == 1 {
		fenced(commits[0], err)
		return nil
	}
	half := len(commits) / 2
	return cmp.Or(commitUnfenced(commits[:half], commit, fenced), commitUnfenced(commits[half:], commit, fenced))
}

// markReported notes that the caller has heard of a fenced commit, so that it does not hear again after the next poll.
func (p *Poller) markReported(fenced membership.Commit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c := p.owned[topicpart.Of(fenced.Next)]; c != nil && c.lease.ID == fenced.Lease {
		c.polledEnd = 0
	}
}

// CommitThrough commits these records and all before them, or nothing.
func (p *Poller) CommitThrough(ctx context.Context, last []record.Record) error {
	m, commits, err := p.commitsThrough(last)
	if err != nil {
		return err
	}
	return p.commit(ctx, m, commits)
}

// commitsThrough accepts only records that were polled under the leases now in force.
func (p *Poller) commitsThrough(last []record.Record) (*membership.Member, []membership.Commit, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil, nil, p.errClosed()
	}
	var commits []membership.Commit
	for i := range last {
		offset, next := last[i].Offset, last[i].Next()
		at := topicpart.Of(next)
		c := p.owned[at]
		_, lost := p.lost[at]
		switch {
		case offset < 0 || at.Topic == "" || c != nil && !lost && offset >= c.next.Offset:
			return nil, nil, fmt.Errorf("group %q: %w: this consumer has not polled topic %q partition %d offset %d",
				p.config.Group, record.ErrInvalid, at.Topic, at.Partition, offset)
		case c == nil || offset < c.first || offset >= c.next.Offset:
			return nil, nil, p.errMoved(at)
		}
		if next.Offset == c.polledEnd { // only markers and gaps lie between
			next = c.next
		}
		if n := len(commits) - 1; n >= 0 && commits[n].Lease == c.lease.ID && commits[n].Next.Offset <= next.Offset {
			commits = commits[:n]
		}
		commits = append(commits, membership.Commit{Lease: c.lease.ID, Next: next})
	}
	return p.member, commits, nil
}

func (p *Poller) commit(ctx context.Context, m *membership.Member, commits []membership.Commit) error {
	if p.ctx.Err() != nil {
		return p.errClosed()
	}
	if err := m.Commit(ctx, commits...); err != nil {
		return err
	}
	p.noteCommitted(commits)
	return nil
}

func (p *Poller) noteCommitted(commits []membership.Commit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, done := range commits {
		if c := p.owned[topicpart.Of(done.Next)]; c != nil && c.lease.ID == done.Lease {
			c.committed = max(c.committed, min(done.Next.Offset, c.next.Offset))
		}
	}
}

func (p *Poller) errMoved(at topicpart.Key) error {
	return fmt.Errorf("group %q: %w: topic %q partition %d is no longer owned as it was when its records were polled",
		p.config.Group, log.ErrFenced, at.Topic, at.Partition)
}

// commitSkips comes before a poll waits. It commits past the gaps that follow committed records, since the caller gets
// no record after which to do so.
func (p *Poller) commitSkips(ctx context.Context) {
	var commits []membership.Commit
	p.mu.Lock()
	for c := range p.skipped {
		if c.polledEnd <= c.committed && c.committed < c.next.Offset {
			commits = append(commits, membership.Commit{Lease: c.lease.ID, Next: c.next})
		}
	}
	p.mu.Unlock()
	if clear(p.skipped); len(commits) > 0 {
		// If this fails, the caller's next Commit does it, and reports the error.
		_ = commitUnfenced(commits, func(some []membership.Commit) error { return p.commit(ctx, p.member, some) }, func(membership.Commit, error) {})
	}
}
