package apis

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/kafkaserver/internal/coordinator"
	"github.com/partlog/partlog/record"
)

// transactionCode is for the calls whose newer versions have an error of their own for a fenced producer.
func transactionCode(err error, knowsFenced bool) int16 {
	if knowsFenced && errors.Is(err, txnstate.ErrFenced) {
		return kerr.ProducerFenced.Code
	}
	return coordinatorCode(err)
}

func (b *Broker) mayTransact(id string) error {
	if id == "" || len(id) > maxNameBytes {
		return kerr.InvalidRequest
	}
	return b.mayWrite(kerr.TransactionalIDAuthorizationFailed)
}

func (c *call) initProducerID(req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) {
	defer c.limit(leaderWait)()
	given, current := producers.None, producers.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	err := c.mayWrite(kerr.ClusterAuthorizationFailed)
	if req.TransactionalID != nil {
		err = c.mayTransact(*req.TransactionalID)
	}
	if err == nil && (current.ID == -1) != (current.Epoch == -1) {
		err = kerr.InvalidRequest
	}
	if err == nil {
		given, err = c.transactions.InitProducer(c.ctx, text(req.TransactionalID), millis(req.TransactionTimeoutMillis), current)
	}
	resp.ErrorCode, resp.ProducerID, resp.ProducerEpoch = transactionCode(err, req.Version >= 4), given.ID, given.Epoch
}

func (c *call) addPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest, resp *kmsg.AddPartitionsToTxnResponse) {
	defer c.limit(leaderWait)()
	var found []*engine.Partition
	var codes []*int16
	err := c.mayTransact(req.TransactionalID)
	for _, t := range req.Topics {
		outs := make([]kmsg.AddPartitionsToTxnResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: outs})
		for i, number := range t.Partitions {
			p, missing := c.partition(t.Topic, number)
			if outs[i].Partition, outs[i].ErrorCode = number, readCode(missing); missing != nil {
				err = cmp.Or(err, error(kerr.OperationNotAttempted))
			} else {
				found, codes = append(found, p), append(codes, &outs[i].ErrorCode)
			}
		}
	}
	if found, _ = distinct(found, itself); err == nil && len(found) > 0 {
		err = c.transactions.AddPartitions(c.ctx, req.TransactionalID, producers.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, found...)
	}
	for _, code := range codes {
		*code = transactionCode(err, req.Version >= 2)
	}
}

func (c *call) addOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest, resp *kmsg.AddOffsetsToTxnResponse) {
	defer c.limit(leaderWait)()
	var p *engine.Partition
	err := c.mayTransact(req.TransactionalID)
	if err == nil {
		p, err = c.engine.Internal(c.ctx, registry.OffsetsTopic, true)
	}
	if err == nil {
		err = c.transactions.AddPartitions(c.ctx, req.TransactionalID, producers.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, p)
	}
	resp.ErrorCode = transactionCode(err, req.Version >= 2)
}

func (c *call) txnOffsetCommit(req *kmsg.TxnOffsetCommitRequest, resp *kmsg.TxnOffsetCommitResponse) {
	defer c.limit(leaderWait)()
	set := commitSet{call: c}
	for _, t := range req.Topics {
		outs := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, Partitions: outs})
		for i, q := range t.Partitions {
			outs[i].Partition = q.Partition
			set.add(t.Topic, q.Partition, q.Offset, q.LeaderEpoch, q.Metadata, &outs[i].ErrorCode)
		}
	}
	write := func(ctx context.Context, b record.Batch) error {
		p, err := c.engine.Internal(ctx, registry.OffsetsTopic, false)
		if p == nil {
			return cmp.Or(err, txnstate.ErrInvalidState) // so it is in no transaction
		}
		return c.transactions.AppendFor(ctx, req.TransactionalID, producers.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, p, b)
	}
	who := coordinator.Committer{Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation}
	set.store(req.Group, who, &offsets.WireTransaction{Producer: req.ProducerID, Append: write})
}

func (c *call) endTxn(req *kmsg.EndTxnRequest, resp *kmsg.EndTxnResponse) {
	defer c.limit(leaderWait)()
	err := c.mayTransact(req.TransactionalID)
	if err == nil {
		err = c.transactions.End(c.ctx, req.TransactionalID, producers.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, req.Commit)
	}
	if err == nil {
		err = c.groups.AwaitTransaction(c.ctx, req.ProducerID)
	}
	resp.ErrorCode = transactionCode(err, req.Version >= 2)
}
