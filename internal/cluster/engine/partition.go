package engine

import (
	"context"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/cluster/lookup"
	"github.com/partlog/partlog/internal/cluster/readonly"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/replica"
)

// A Partition is one partition as the engine's callers see it.
type Partition struct {
	Key      topicpart.Key
	Topic    *Topic
	Replicas *broker.Partition
	// Reader fetches and finds positions. Its Append would go round the budget: writes are this type's.
	Reader *partition.Partition

	leaders  *leader.Tracker
	readOnly *readonly.Partition // nil unless the cluster is
	keys     *lookup.Index
}

func newPartition(t *Topic, replicas *broker.Partition) *Partition {
	e, p := t.engine, &Partition{Key: replicas.Key, Topic: t, Replicas: replicas}
	config := partition.Config{Topic: t.Name, TopicID: t.ID, Number: p.Key.Partition, Leader: p.findLeader, Codecs: &e.Codecs}
	if e.Registry.ReadOnly() {
		p.readOnly = readonly.New(e.Brokers, replicas, t.Err)
		config.Leader, config.Poll = p.readOnly.Leader, p.readOnly.Refresh
	}
	p.Reader = partition.New(config)
	p.leaders, p.keys = *hidden.Of(p.Reader), e.keys.Index(p.Reader)
	if p.readOnly != nil {
		p.leaders.SharePoller(&e.poller, p.readOnly.Poll)
	} else {
		p.keys.UseDisk(keyDisk{p})
		p.leaders.Calls = &e.Brokers.Calls
		p.leaders.Replicated = func() bool { return len(replicas.State().Replicas) > 1 }
	}
	replicas.Watch(p.leaders.Wake)
	return p
}

func (p *Partition) String() string { return p.Key.String() }

func (p *Partition) findLeader() (*replica.Replica, error) {
	if err := p.Topic.Err(); err != nil {
		return nil, err
	}
	return p.Replicas.ForClients()
}

// Status never waits for a leader.
func (p *Partition) Status() (broker.Status, error) {
	if p.readOnly != nil {
		return p.readOnly.Status()
	}
	if err := p.Topic.Err(); err != nil {
		return broker.Status{}, err
	}
	return p.Replicas.Status(), nil
}

// DeleteBefore moves the start on every in-sync replica. Eligible ones may yet lead without having heard of it, so
// for them the metadata keeps it.
func (p *Partition) DeleteBefore(ctx context.Context, offset int64) (err error) {
	p.Topic.engine.Deletions.Pass(ctx)
	for sameLeader := false; !sameLeader && err == nil; {
		epoch := p.Replicas.State().Epoch
		err = p.Reader.DeleteBefore(ctx, offset)
		state := p.Replicas.State()
		if sameLeader = state.Epoch == epoch; err != nil || !sameLeader || len(state.Eligible) == 0 || state.Start >= offset {
			continue
		}
		err = p.Topic.engine.Registry.Submit(ctx, func(e *registry.Edit) error {
			t := e.Find(p.Key)
			if sameLeader = t != nil && t.Partitions[p.Key.Partition].Epoch == epoch; sameLeader {
				next := *t.Partitions[p.Key.Partition]
				next.Start = max(next.Start, offset)
				e.SetPartition(t.Name, p.Key.Partition, next)
			}
			return nil
		})
	}
	return err
}
