package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/internal/wake"
)

// commitSpacing keeps a busy member from flooding Kafka's offsets topic, which all groups share.
const commitSpacing = 50 * time.Millisecond

// Commit implements [runner.Source]. It waits out a rebalance, which is no failure.
func (m *member) Commit(ctx context.Context, progress []runner.Progress) error {
	for wake.Sleep(ctx, commitSpacing-time.Since(m.lastCommit)) == nil {
		m.lastCommit = time.Now()
		err := m.commit(ctx, progress)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, kerr.RebalanceInProgress), errors.Is(err, context.Canceled):
			continue
		case isRebalance(err): // the member is no longer in the group, which franz-go reports only once a revocation has ended
			m.abandonRevoked()
			continue
		}
		if err = fmt.Errorf("group %q: commit: %w", m.group.Name, translate(err)); lasting(err) {
			return runner.Permanent(err)
		}
		return err
	}
	return ctx.Err()
}

func (m *member) commit(ctx context.Context, progress []runner.Progress) (err error) {
	offsets := map[string]map[int32]kgo.EpochOffset{}
	m.mu.Lock()
	for _, p := range progress {
		if c := m.byLease[p.Lease]; c != nil {
			if offsets[c.Topic] == nil {
				offsets[c.Topic] = map[int32]kgo.EpochOffset{}
			}
			offsets[c.Topic][int32(c.Partition)] = kgo.EpochOffset{Epoch: p.Next.Epoch, Offset: p.Next.Offset}
		}
	}
	session := m.session
	m.mu.Unlock()
	if len(offsets) == 0 {
		return nil
	}
	ctx, cancel := until(session, ctx)
	defer cancel()
	m.kafka.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, reply *kmsg.OffsetCommitResponse, failure error) {
		if err = failure; err != nil {
			return
		}
		for _, t := range reply.Topics {
			for _, p := range t.Partitions {
				if err == nil {
					err = kerr.ErrorForCode(p.ErrorCode)
				}
			}
		}
	})
	return err
}

func (m *member) abandonRevoked() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.claims {
		if c.revoked {
			c.lane.Abandon()
			delete(m.byLease, c.lease)
		}
	}
}
