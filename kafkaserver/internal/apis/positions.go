package apis

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// The times that stand for something else in ListOffsets.
const (
	latest       = -1
	earliest     = -2
	greatestTime = -3
)

func leaderEpoch(p *engine.Partition) int32 { return p.Replicas.State().Epoch }

// checkEpoch sends a client that has missed a failover back to Metadata, after which it checks its position.
// Epochs begin at 1, so 0 is from a client that left the field unset.
func checkEpoch(p *engine.Partition, believed int32) error {
	switch current := leaderEpoch(p); {
	case believed <= 0 || believed == current:
		return nil
	case believed < current:
		return kerr.FencedLeaderEpoch
	}
	return kerr.UnknownLeaderEpoch
}

// currentLeader never waits.
func currentLeader(p *engine.Partition) (leader.Leader, error) {
	l, err := (*hidden.Of(p.Reader)).Current(true)
	if err == nil && l.Replica == nil {
		err = kerr.NotLeaderForPartition
	}
	return l, err
}

// checkOnline refuses a partition that has no leader to come. Waiting for one would use up the time of the request's other
// partitions, and hold up the connection's next requests.
func checkOnline(p *engine.Partition) error {
	if _, err := currentLeader(p); leader.Offline(err) {
		return err
	}
	return nil
}

// fetchStored never waits. With no leader it gives an error, since it would have no watermarks to show. With a nil
// buffer the memory is fresh.
func fetchStored(p *engine.Partition, buffer *[]byte, from, to int64, maxBytes int, committedOnly bool) (leader.Stored, error) {
	before, err := currentLeader(p)
	if err != nil {
		return leader.Stored{}, err
	}
	got, err := (*hidden.Of(p.Reader)).FetchInto(buffer, record.Position{Offset: from}, to, maxBytes, committedOnly)
	if err == nil && got.HighWatermark < max(before.HighWatermark, from) { // it lost the lead meanwhile
		err = kerr.NotLeaderForPartition
	}
	return got, err
}

// onLeader is for requests that some clients do not retry, so it waits through a failover.
func (c *call) onLeader(topic string, number, epoch int32, f func(*engine.Partition, leader.Leader) error) error {
	p, err := c.partition(topic, number)
	if err == nil {
		err = cmp.Or(checkEpoch(p, epoch), checkOnline(p))
	}
	if err != nil {
		return err
	}
	return (*hidden.Of(p.Reader)).Do(c.ctx, func(l leader.Leader) error { return f(p, l) })
}

func (c *call) listOffsets(req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) {
	defer c.limit(leaderWait)()
	for _, t := range req.Topics {
		outs := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		asked, repeated := distinct(t.Partitions, func(q kmsg.ListOffsetsRequestTopicPartition) int32 { return q.Partition })
		for _, q := range asked {
			out := kmsg.NewListOffsetsResponseTopicPartition()
			out.Partition = q.Partition
			err := c.onLeader(t.Topic, q.Partition, q.CurrentLeaderEpoch, func(p *engine.Partition, l leader.Leader) error {
				end := l.HighWatermark
				switch {
				case repeated[q.Partition]:
					return kerr.InvalidRequest
				case q.Timestamp < greatestTime || q.Timestamp == greatestTime && req.Version < 7:
					return kerr.UnsupportedVersion
				case req.IsolationLevel == readCommitted:
					end = max(l.Outcomes().Stable, l.First)
				}
				return c.locate(p, l, q.Timestamp, end, &out)
			})
			out.ErrorCode = readCode(err)
			outs.Partitions = append(outs.Partitions, out)
		}
		resp.Topics = append(resp.Topics, outs)
	}
}

func (c *call) locate(p *engine.Partition, l leader.Leader, when, end int64, out *kmsg.ListOffsetsResponseTopicPartition) (err error) {
	if when != latest && when != earliest && !c.takeTurn() { // a search inflates batches
		return c.hangUp
	}
	switch when {
	case latest:
		out.Offset, out.LeaderEpoch = end, leaderEpoch(p)
		return nil
	case earliest:
		out.Offset, out.LeaderEpoch = l.First, cmp.Or(lineage.EpochAt(l.Epochs(), l.First), leaderEpoch(p))
		return nil
	case greatestTime:
		if when, err = greatestTimeBefore(l.Log(), end); err != nil {
			return err
		}
	}
	offset, err := l.Log().OffsetAt(time.UnixMilli(when))
	if err != nil || offset >= end {
		return err
	}
	got, err := fetchStored(p, nil, offset, end, 1, false)
	if b, _, missing := record.Cut(got.Batches); err == nil && missing == nil {
		out.Offset, out.Timestamp, out.LeaderEpoch = offset, b.MaxTime(), b.Epoch()
		if r, found := c.firstFrom(b, offset); found {
			out.Timestamp = r.UnixMilli()
		}
	}
	return err
}

// greatestTimeBefore bisects over time, which the log's indexes answer without a scan.
func greatestTimeBefore(l *log.Log, end int64) (int64, error) {
	reached, beyond := int64(0), int64(math.MaxInt64)
	for beyond-reached > 1 {
		middle := reached + (beyond-reached)/2
		switch offset, err := l.OffsetAt(time.UnixMilli(middle)); {
		case err != nil:
			return 0, err
		case offset < end:
			reached = middle
		default:
			beyond = middle
		}
	}
	return reached, nil
}

// firstFrom returns the time of a batch's first record at or after an offset.
func (c *call) firstFrom(b record.Batch, offset int64) (time.Time, bool) {
	if b.Codec() != record.None {
		if c.inflating.Acquire(c.ctx, 1) != nil {
			return time.Time{}, false
		}
		defer c.inflating.Release(1)
	}
	var d record.Decoder
	_ = d.Reset(b, &c.engine.Codecs) // Next is false after an error
	for r := new(record.Record); d.Next(r); {
		if r.Offset >= offset {
			return r.Time, true
		}
	}
	return time.Time{}, false
}

func (c *call) offsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest, resp *kmsg.OffsetForLeaderEpochResponse) {
	defer c.limit(leaderWait)()
	for _, t := range req.Topics {
		outs := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, q := range t.Partitions {
			out := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
			err := c.onLeader(t.Topic, q.Partition, q.CurrentLeaderEpoch, func(p *engine.Partition, l leader.Leader) error {
				out.LeaderEpoch, out.EndOffset = endOfEpoch(l.Epochs(), q.LeaderEpoch, leaderEpoch(p), l.HighWatermark)
				return nil
			})
			out.Partition, out.ErrorCode = q.Partition, readCode(err)
			outs.Partitions = append(outs.Partitions, out)
		}
		resp.Topics = append(resp.Topics, outs)
	}
}

// endOfEpoch returns the newest epoch in the history that is not after the one asked for, and where it ends.
func endOfEpoch(history []log.Epoch, asked, current int32, end int64) (int32, int64) {
	later := slices.IndexFunc(history, func(e log.Epoch) bool { return e.Epoch > asked })
	switch {
	case asked < 0 || asked > current && later < 0:
		return -1, -1
	case later == 0:
		return asked, min(history[0].Start, end)
	case later > 0:
		return history[later-1].Epoch, min(history[later].Start, end)
	case asked == current || len(history) == 0:
		return asked, end
	}
	return history[len(history)-1].Epoch, end
}
