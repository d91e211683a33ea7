package apis

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/kafkaserver/internal/settings"
	"github.com/partlog/partlog/record"
)

// The versions of Produce from which clients know of zstd, and of TRANSACTION_ABORTABLE.
const (
	firstWithZstd      = 7
	firstWithAbortable = 11
)

// A started batch is written, and not yet awaited.
type started struct {
	txn.Append
	partition *engine.Partition
	out       *kmsg.ProduceResponseTopicPartition
}

// produce starts all of a request's batches before it waits for any, so that they share their syncs. Whatever acks
// says, it waits for the commit: the connection's next batch could otherwise overtake this one in a failover.
func (c *call) produce(req *kmsg.ProduceRequest, resp *kmsg.ProduceResponse) {
	defer c.within(req.TimeoutMillis)()
	var running []*started
	busy := map[*engine.Partition]bool{}
	resp.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	for i, t := range req.Topics {
		outs := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		resp.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.Topic, Partitions: outs}
		for j, q := range t.Partitions {
			out := &outs[j]
			out.Default()
			out.Partition, out.BaseOffset = q.Partition, -1
			p, err := c.admit(req, t.Topic, q)
			if err == nil && busy[p] {
				err = fmt.Errorf("%w: the request has two batches for one partition", kerr.InvalidRecord)
			}
			if err != nil {
				out.ErrorCode, out.ErrorMessage = writeCode(err), message(err)
				continue
			}
			s := &started{partition: p, out: out}
			s.Start(c.ctx, c.transactions, p, q.Records)
			running, busy[p] = append(running, s), true
		}
	}
	for _, s := range running {
		at, err := s.Await(c.ctx)
		s.out.BaseOffset, s.out.ErrorCode, s.out.ErrorMessage = at.Offset, writeCode(err), message(err)
		if errors.Is(err, txnstate.ErrInvalidState) && req.Version >= firstWithAbortable {
			s.out.ErrorCode = kerr.TransactionAbortable.Code
		}
		if err != nil {
			c.exchange.Request = nil // a hung disk call may still read the batch, so its buffer is not used again
		}
		if l, _ := currentLeader(s.partition); err == nil && l.Replica != nil {
			s.out.LogStartOffset = l.First
		}
	}
	if c.silent = req.Acks == 0; c.silent {
		c.hangUp = firstFailure(resp) // the only way to tell such a client
	}
}

func (c *call) admit(req *kmsg.ProduceRequest, topic string, q kmsg.ProduceRequestTopicPartition) (*engine.Partition, error) {
	if err := c.mayWrite(kerr.TopicAuthorizationFailed); err != nil {
		return nil, err
	}
	p, err := c.partition(topic, q.Partition)
	if err == nil {
		err = checkOnline(p)
	}
	if err != nil {
		return nil, err
	}
	b, err := oneBatch(q.Records)
	switch {
	case err != nil:
		return nil, err
	case b.Codec() == record.Zstd && req.Version < firstWithZstd:
		return nil, kerr.UnsupportedCompressionType
	case req.Acks < -1 || req.Acks > 1:
		return nil, kerr.InvalidRequiredAcks
	case b.IsTransactional() && req.TransactionID == nil:
		return nil, kerr.TransactionalIDAuthorizationFailed
	case b.Codec() != record.None:
		if err := c.inflating.Acquire(c.ctx, 1); err != nil {
			return nil, err
		}
		defer c.inflating.Release(1)
	}
	t := p.Topic.State()
	rules := batchRules{maxBytes: t.Settings.MaxBatchBytes, needsKeys: t.Settings.Compact}
	if ahead := settings.Given(t.Kafka).MaxAhead(); ahead >= 0 {
		rules.latest = time.Now().Add(ahead)
	}
	return p, rules.check(b, &c.engine.Codecs)
}

func firstFailure(resp *kmsg.ProduceResponse) error {
	for _, t := range resp.Topics {
		if i := slices.IndexFunc(t.Partitions, func(p kmsg.ProduceResponseTopicPartition) bool { return p.ErrorCode != 0 }); i >= 0 {
			return fmt.Errorf("a write with acks=0 failed: %s", text(t.Partitions[i].ErrorMessage))
		}
	}
	return nil
}
