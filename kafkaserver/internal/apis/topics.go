package apis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/controller"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/kafkaserver/internal/settings"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// mayAdminister is the first check of each entry in a request that changes topics.
func (b *Broker) mayAdminister(repeated bool) error {
	if repeated {
		return fmt.Errorf("%w: the request names it twice", kerr.InvalidRequest)
	}
	return b.mayWrite(kerr.TopicAuthorizationFailed)
}

// invalidAs gives Kafka's error for a request that the controller found invalid.
func invalidAs(kafkas *kerr.Error, err error) error {
	if errors.Is(err, record.ErrInvalid) && !errors.Is(err, log.ErrNotFound) {
		return fmt.Errorf("%w: %w", kafkas, err)
	}
	return err
}

func (c *call) createTopics(req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) {
	defer c.within(req.TimeoutMillis)()
	if req.ValidateOnly && !c.takeTurn() { // it shows all settings of any number of topics
		return
	}
	asked, repeated := distinct(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	for i, q := range asked {
		out := kmsg.NewCreateTopicsResponseTopic()
		out.Topic, out.Configs = q.Topic, []kmsg.CreateTopicsResponseTopicConfig{} // Java cannot take null
		err := c.mayAdminister(repeated[q.Topic])
		if err == nil && i >= registry.MaxPartitions {
			err = fmt.Errorf("%w: the request has more topics than a cluster can hold", kerr.PolicyViolation)
		} else if err == nil {
			err = c.createTopic(q, req.ValidateOnly, &out)
		}
		out.ErrorCode, out.ErrorMessage = writeCode(err), message(err)
		resp.Topics = append(resp.Topics, out)
	}
}

func (c *call) createTopic(q kmsg.CreateTopicsRequestTopic, dryRun bool, out *kmsg.CreateTopicsResponseTopic) error {
	if err := c.checkNewName(q.Topic); err != nil {
		return err
	}
	given := settings.Given{}
	for _, s := range q.Configs {
		if err := set(given, s.Name, s.Value); err != nil {
			return err
		}
	}
	cfg, err := c.layout(q)
	if err != nil {
		return err
	}
	idle, err := settings.Apply(&cfg, nil, given)
	if err != nil {
		return err
	}
	if err := c.engine.DeleteWithdrawn(c.ctx, q.Topic); err != nil {
		return err
	}
	cfg, err = hidden.Of(c.controller).Create(c.ctx, q.Topic, cfg, given, dryRun)
	if errors.Is(err, log.ErrConflict) {
		return kerr.TopicAlreadyExists
	} else if err == nil && !dryRun {
		err = c.settleNew(c.ctx, q.Topic)
	}
	if err != nil {
		return invalidAs(kerr.InvalidConfig, err)
	}
	if t, err := c.engine.Topic(q.Topic); err == nil && !dryRun {
		out.TopicID = uuid(t.ID)
		c.warnOfIdle(q.Topic, idle)
	}
	out.NumPartitions, out.ReplicationFactor = int32(cfg.Partitions), int16(cfg.Replicas)
	for _, e := range settings.Describe(cfg, given) {
		out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: e.Name, Value: &e.Value, Source: int8(sourceOf(e))})
	}
	return nil
}

func (b *Broker) checkNewName(name string) error {
	if err := registry.CheckName(name); err != nil {
		return invalidAs(kerr.InvalidTopicException, err)
	}
	if _, err := b.engine.Topic(name); err == nil {
		return fmt.Errorf("%w: Topic '%s' already exists.", kerr.TopicAlreadyExists, name) //nolint:staticcheck // Kafka's words, which scripts look for
	}
	collides := func(other string) bool { return other != name && registry.Collide(name, other) }
	for other := range b.engine.Topics() {
		if collides(other) {
			return fmt.Errorf("%w: the name differs from %q only in case, or in '.' and '_'", kerr.InvalidTopicException, other)
		}
	}
	if isReserved(name) || slices.ContainsFunc(registry.InternalTopics, collides) {
		return fmt.Errorf("%w: the name is reserved", kerr.InvalidTopicException)
	}
	return nil
}

// layout gives a new topic's partitions and replicas. -1 leaves either to its default.
func (b *Broker) layout(q kmsg.CreateTopicsRequestTopic) (cfg controller.TopicConfig, err error) {
	assigned := make([]bool, len(q.ReplicaAssignment))
	for _, a := range q.ReplicaAssignment {
		if q.NumPartitions != -1 || q.ReplicationFactor != -1 {
			return cfg, fmt.Errorf("%w: with an assignment, the numbers of partitions and replicas must be -1", kerr.InvalidRequest)
		}
		if a.Partition < 0 || int(a.Partition) >= len(assigned) || assigned[a.Partition] || !onlyThisNode(a.Replicas) {
			return cfg, errAssignment()
		}
		assigned[a.Partition] = true
	}
	badCount := q.NumPartitions == 0 || q.NumPartitions < -1 || q.NumPartitions > registry.MaxPartitions
	switch brokers := b.engine.Registry.View().Brokers; { // in Kafka's order
	case q.ReplicationFactor == 0 || q.ReplicationFactor < -1 || int(q.ReplicationFactor) > brokers && !badCount:
		return cfg, fmt.Errorf("%w: it must be -1, or from 1 to the number of brokers, %d", kerr.InvalidReplicationFactor, brokers)
	case badCount:
		return cfg, fmt.Errorf("%w: it must be -1, or from 1 to %d", kerr.InvalidPartitions, registry.MaxPartitions)
	}
	return controller.TopicConfig{Partitions: max(int(q.NumPartitions), len(assigned)), Replicas: max(int(q.ReplicationFactor), 0)}, nil
}

func onlyThisNode(replicas []int32) bool { return slices.Equal(replicas, []int32{nodeID}) }

func errAssignment() error {
	return fmt.Errorf("%w: each new partition must be assigned once, to broker %d alone", kerr.InvalidReplicaAssignment, nodeID)
}

// settleNew waits until a new topic can be used. One whose folders could not be made is deleted again, unless it is in use.
func (b *Broker) settleNew(ctx context.Context, name string) error {
	if err := b.engine.Settle(ctx, name); err != nil {
		return err
	}
	return b.engine.WithdrawIfFailed(ctx, name)
}

func (c *call) deleteTopic(name string) error {
	if err := c.controller.DeleteTopic(c.ctx, name); err != nil {
		return err
	}
	return c.engine.Settle(c.ctx, name)
}

func (c *call) deleteTopics(req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	defer c.within(req.TimeoutMillis)()
	for _, name := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	ref := func(q kmsg.DeleteTopicsRequestTopic) topicRef { return refOf(q.Topic, q.TopicID) }
	asked, repeated := distinct(req.Topics, ref)
	for _, q := range asked {
		out := kmsg.DeleteTopicsResponseTopic{Topic: q.Topic, TopicID: q.TopicID}
		t, err := c.find(ref(q))
		if (q.Topic == nil) == (q.TopicID == [16]byte{}) {
			err = fmt.Errorf("%w: give either a name or an id", kerr.InvalidRequest)
		}
		if err = cmp.Or(c.mayAdminister(repeated[ref(q)]), err); err == nil {
			out.Topic, out.TopicID, err = &t.Name, uuid(t.ID), c.deleteTopic(t.Name)
		}
		out.ErrorCode, out.ErrorMessage = writeCode(err), message(err)
		resp.Topics = append(resp.Topics, out)
	}
}

// alter changes a topic, and waits until the brokers have obeyed.
func (c *call) alter(name string, dryRun bool, edit func(*controller.TopicConfig, map[string]string) (map[string]string, error)) error {
	if err := hidden.Of(c.controller).Alter(c.ctx, name, edit, dryRun); err != nil || dryRun {
		return err
	}
	return c.engine.Settle(c.ctx, name)
}

func (c *call) createPartitions(req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) {
	defer c.within(req.TimeoutMillis)()
	asked, repeated := distinct(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	for _, q := range asked {
		grow := func(cfg *controller.TopicConfig, stored map[string]string) (map[string]string, error) {
			if int(q.Count) <= cfg.Partitions {
				return nil, fmt.Errorf("%w: the topic has %d already", kerr.InvalidPartitions, cfg.Partitions)
			}
			elsewhere := func(a kmsg.CreatePartitionsRequestTopicAssignment) bool { return !onlyThisNode(a.Replicas) }
			if len(q.Assignment) > 0 && (len(q.Assignment) != int(q.Count)-cfg.Partitions || slices.ContainsFunc(q.Assignment, elsewhere)) {
				return nil, errAssignment()
			}
			cfg.Partitions = int(q.Count)
			return stored, nil
		}
		err := c.mayAdminister(repeated[q.Topic])
		if err == nil {
			err = invalidAs(kerr.InvalidPartitions, c.alter(q.Topic, req.ValidateOnly, grow))
		}
		resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: q.Topic, ErrorCode: writeCode(err), ErrorMessage: message(err)})
	}
}

func (c *call) deleteRecords(req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse) {
	defer c.within(req.TimeoutMillis)()
	for _, t := range req.Topics {
		outs := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		for _, q := range t.Partitions {
			out := kmsg.DeleteRecordsResponseTopicPartition{Partition: q.Partition, LowWatermark: -1}
			p, err := c.partition(t.Topic, q.Partition)
			if err = cmp.Or(c.mayAdminister(false), err); err == nil {
				out.LowWatermark, err = c.deleteBefore(p, q.Offset)
			}
			out.ErrorCode = writeCode(err)
			outs.Partitions = append(outs.Partitions, out)
		}
		resp.Topics = append(resp.Topics, outs)
	}
}

func (c *call) deleteBefore(p *engine.Partition, offset int64) (first int64, err error) {
	if t := p.Topic.State(); !settings.Of(c.configOf(t), t.Kafka).Deletes() {
		return -1, kerr.PolicyViolation
	}
	start, end, err := p.Reader.Bounds(c.ctx)
	if offset == latest {
		offset = end.Offset
	}
	if err == nil {
		err = p.DeleteBefore(c.ctx, offset)
	}
	if err != nil {
		return -1, err
	}
	return max(start.Offset, offset), nil
}
