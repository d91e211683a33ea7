package consumer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/groups/membership"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/groups/output"
	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/internal/storage/replay"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// Commit implements [runner.Source]. It stores all the progress that is not lost, with its outputs, or nothing.
func (s *Source) Commit(ctx context.Context, progress []runner.Progress) error {
	for {
		var lost func(runner.Progress) bool
		err := s.commitAll(ctx, progress)
		switch {
		case errors.Is(err, log.ErrFenced):
			held := s.config.held(s.member)
			lost = func(p runner.Progress) bool { return !held[p.Lease] }
		case errors.Is(err, partition.ErrDiverged):
			lost = func(p runner.Progress) bool { return p.Outputs != nil && s.lostTail(ctx, p) }
		default:
			return MarkPermanent(err)
		}
		var rest []runner.Progress
		for _, p := range progress {
			if !lost(p) {
				rest = append(rest, p)
				continue
			}
			p.Lane.Abandon()
			wake.Offer(s.abandoned)
		}
		if len(rest) == len(progress) {
			return err
		}
		progress = rest
	}
}

// lostTail reports whether the log has lost records that a lane has finished. Their outputs can then never be stored,
// and the lane may be too full to find out by reading. The next lane repeats what lies before them.
func (s *Source) lostTail(ctx context.Context, p runner.Progress) bool {
	in := s.config.Partition(p.Next)
	if in == nil {
		return false
	}
	gap, ok := errors.AsType[*partition.GapError](checkHistory(ctx, in, p.Past.Frontier))
	if ok {
		p.Lane.LoseTail(gap.To)
	}
	return ok
}

func (s *Source) commitAll(ctx context.Context, progress []runner.Progress) error {
	s.commits = s.commits[:0]
	var outputs []*output.List
	var past []record.Position
	for _, p := range progress {
		s.commits = append(s.commits, membership.Commit{Lease: p.Lease, Next: p.Next, Past: p.Past})
		if p.Outputs != nil {
			outputs, past = append(outputs, p.Outputs), append(past, p.Past.Frontier)
		}
	}
	defer clear(s.commits)
	if outputs == nil {
		return s.member.Commit(ctx, s.commits...)
	}
	batches, reuse, err := s.config.Outputs.Batches(outputs)
	if err != nil {
		return err
	}
	with := &offsets.Transaction{Tx: txn.Tx{Batches: batches, Past: past, Draining: true}}
	if err = s.member.CommitWith(ctx, with, s.commits); err == nil { // otherwise the write may still go on
		reuse()
	}
	return err
}

// held lists the leases under which a member can still commit.
func (c Config) held(m *membership.Member) map[int64]bool {
	held := map[int64]bool{}
	for _, l := range m.Leases() {
		held[l.ID] = c.Partition(l.Next) != nil
	}
	return held
}

// CommitWith commits everything polled so far and a transaction, or neither. If there is nothing to commit, it leaves the
// transaction to alone. Like Commit, it reports a partition that has moved only once.
func (p *Poller) CommitWith(ctx context.Context, tx txn.Tx, alone func() ([]record.Location, error)) ([]record.Location, error) {
	if err := p.errClosed(); err != nil {
		return tx.Unwritten(), err
	}
	m, commits := p.uncommitted()
	if moved := p.reportMoved(true); moved != nil {
		return tx.Unwritten(), moved
	}
	if len(commits) == 0 {
		return alone()
	}
	with := &offsets.Transaction{Tx: cloneTx(tx)} // the write may outlast this call
	for _, c := range commits {
		with.Past = append(with.Past, c.Next)
	}
	err := m.CommitWith(ctx, with, commits)
	if err == nil {
		p.noteCommitted(commits)
		if !with.AckLost {
			return with.Locations, nil
		}
	}
	if errors.Is(err, log.ErrFenced) {
		held := p.config.held(m)
		for _, c := range commits {
			if !held[c.Lease] {
				p.markReported(c)
			}
		}
	}
	return tx.Unwritten(), cmp.Or(err, txn.ErrAckLost)
}

func cloneTx(tx txn.Tx) txn.Tx {
	tx.If, tx.Then = slices.Clone(tx.If), slices.Clone(tx.Then)
	for i := range tx.If {
		tx.If[i].Key = bytes.Clone(tx.If[i].Key)
	}
	for i, w := range tx.Then {
		tx.Then[i].Records = slices.Clone(w.Records)
		for j := range w.Records {
			replay.Detach(&tx.Then[i].Records[j])
		}
	}
	return tx
}
