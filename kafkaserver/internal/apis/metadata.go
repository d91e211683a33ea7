package apis

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

func (c *call) metadata(req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) {
	resp.Brokers = []kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: c.self.Host, Port: c.self.Port}}
	resp.ClusterID, resp.ControllerID = new(c.clusterID()), nodeID
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = c.operations(kmsg.ACLResourceTypeCluster)
	}
	ref := func(t kmsg.MetadataRequestTopic) topicRef { return refOf(t.Topic, t.TopicID) }
	asked, _ := distinct(req.Topics, ref)
	var refusals map[string]error
	if (req.AllowAutoTopicCreation || req.Version < 4) && c.AutoCreate != nil && !c.ReadOnly {
		refusals = c.createMissing(asked)
	}
	if !c.takeTurn() {
		return
	}
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for _, name := range c.engine.TopicNames() {
			asked = append(asked, kmsg.MetadataRequestTopic{Topic: &name})
		}
	}
	for _, q := range asked {
		out := kmsg.NewMetadataResponseTopic()
		t, err := c.find(ref(q))
		if errors.Is(err, log.ErrNotFound) && registry.CheckName(text(q.Topic)) != nil {
			err = kerr.InvalidTopicException
		} else if err != nil {
			err = cmp.Or(refusals[text(q.Topic)], err)
		}
		if out.Topic, out.TopicID, out.ErrorCode = q.Topic, q.TopicID, readCode(err); err == nil {
			out.Topic, out.TopicID, out.Partitions = &t.Name, uuid(t.ID), describePartitions(t)
		} else if req.Version < 12 {
			out.Topic = new(text(q.Topic))
		}
		if req.IncludeTopicAuthorizedOperations {
			out.AuthorizedOperations = c.operations(kmsg.ACLResourceTypeTopic)
		}
		resp.Topics = append(resp.Topics, out)
	}
}

// A topicRef names a topic by its id, or else by its name.
type topicRef struct {
	name string
	id   [16]byte
}

func refOf(name *string, id [16]byte) topicRef {
	if text(name) != "" {
		return topicRef{name: *name}
	}
	return topicRef{id: id}
}

func (c *call) find(ref topicRef) (*engine.Topic, error) {
	if ref.id == [16]byte{} {
		return c.engine.Topic(ref.name)
	}
	if c.names == nil { // once, however many ids the request has
		c.names = map[[16]byte]string{}
		for name, t := range c.engine.Topics() {
			c.names[uuid(t.ID)] = name
		}
	}
	if t, err := c.engine.Topic(c.names[ref.id]); err == nil && uuid(t.ID) == ref.id {
		return t, nil
	}
	return nil, kerr.UnknownTopicID
}

// createMissing creates topics by use, and returns why some could not be. Another client may have made those meanwhile.
func (c *call) createMissing(asked []kmsg.MetadataRequestTopic) map[string]error {
	ctx, cancel := context.WithTimeout(c.ctx, leaderWait)
	defer cancel()
	refusals, warned := map[string]error{}, false
	for _, q := range asked {
		name := text(q.Topic)
		if _, err := c.engine.Topic(name); err == nil || registry.CheckName(name) != nil || isReserved(name) {
			continue
		}
		err := cmp.Or(ctx.Err(), c.engine.DeleteWithdrawn(ctx, name))
		if err == nil {
			err = c.controller.EnsureTopic(ctx, name, *c.AutoCreate)
		}
		if err == nil {
			err = c.settleNew(ctx, name)
		}
		if refusals[name] = kerr.LeaderNotAvailable; errors.Is(err, record.ErrInvalid) {
			refusals[name] = kerr.InvalidTopicException
		}
		if _, missing := c.engine.Topic(name); missing != nil && !warned {
			c.engine.Logger.Warn("a Kafka client's topic could not be created by use", "topic", name, "error", err)
			warned = true
		}
	}
	return refusals
}

// isReserved is true for our internal topics, and for Kafka's, which tools ask after.
func isReserved(name string) bool {
	return registry.IsInternal(name) || name == "__consumer_offsets" || name == "__transaction_state"
}

// describePartitions shows a leader even during a failover. Requests then wait for the next, or get an error to retry.
func describePartitions(t *engine.Topic) []kmsg.MetadataResponseTopicPartition {
	partitions, here := t.State().Partitions, []int32{nodeID}
	all := make([]kmsg.MetadataResponseTopicPartition, len(partitions))
	for n, p := range partitions {
		all[n] = kmsg.MetadataResponseTopicPartition{Partition: int32(n), Leader: nodeID, LeaderEpoch: leaderEpoch(p), Replicas: here, ISR: here}
	}
	return all
}

func (c *call) describeCluster(req *kmsg.DescribeClusterRequest, resp *kmsg.DescribeClusterResponse) {
	const brokers, controllers = 1, 2
	switch req.EndpointType {
	case brokers:
		resp.ClusterID, resp.ControllerID = c.clusterID(), nodeID
		resp.Brokers = []kmsg.DescribeClusterResponseBroker{{NodeID: nodeID, Host: c.self.Host, Port: c.self.Port}}
	case controllers:
		resp.ErrorCode = kerr.MismatchedEndpointType.Code
	default:
		resp.ErrorCode = kerr.UnsupportedEndpointType.Code
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = c.operations(kmsg.ACLResourceTypeCluster)
	}
}

func (c *call) findCoordinator(req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) {
	const ofGroup, ofTransaction = 0, 1
	found := kmsg.FindCoordinatorResponseCoordinator{NodeID: nodeID, Host: c.self.Host, Port: c.self.Port}
	if req.CoordinatorType != ofGroup && req.CoordinatorType != ofTransaction {
		found = kmsg.FindCoordinatorResponseCoordinator{NodeID: -1, Port: -1, ErrorCode: kerr.InvalidRequest.Code}
		found.ErrorMessage = new(fmt.Sprint("there is no coordinator of type ", req.CoordinatorType))
	}
	resp.ErrorCode, resp.ErrorMessage, resp.NodeID, resp.Host, resp.Port = found.ErrorCode, found.ErrorMessage, found.NodeID, found.Host, found.Port
	keys, _ := distinct(req.CoordinatorKeys, itself)
	for _, found.Key = range keys {
		resp.Coordinators = append(resp.Coordinators, found)
	}
}

// operations is the set of what a client may do with a kind of resource. Tools grey out the rest.
func (b *Broker) operations(on kmsg.ACLResourceType) (set int32) {
	reading, writing := []kmsg.ACLOperation{kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs}, []kmsg.ACLOperation{kmsg.ACLOperationAlterConfigs}
	switch on {
	case kmsg.ACLResourceTypeTopic:
		reading = append(reading, kmsg.ACLOperationRead)
		writing = append(writing, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter)
	case kmsg.ACLResourceTypeGroup:
		writing = append(writing, kmsg.ACLOperationRead, kmsg.ACLOperationDelete)
	default:
		writing = append(writing, kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationClusterAction, kmsg.ACLOperationIdempotentWrite)
	}
	if !b.ReadOnly {
		reading = append(reading, writing...)
	}
	for _, op := range reading {
		set |= 1 << op
	}
	return set
}
