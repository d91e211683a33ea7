package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
)

// A topic that has just been created takes a moment to reach every broker.
const (
	newTopicLooks = 10
	newTopicPause = 50 * time.Millisecond
)

// describe returns a topic as it is now. kadm would answer from a cache.
func (c *Client) describe(ctx context.Context, topic string) (kmsg.MetadataResponseTopic, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	reply, err := request.RequestWith(ctx, c.shared)
	if err != nil {
		return kmsg.MetadataResponseTopic{}, err
	}
	if len(reply.Topics) != 1 {
		return kmsg.MetadataResponseTopic{}, fmt.Errorf("the broker describes %d topics", len(reply.Topics))
	}
	return reply.Topics[0], kerr.ErrorForCode(reply.Topics[0].ErrorCode)
}

// partitions returns how many a topic has now.
func (c *Client) partitions(ctx context.Context, topic string) (int, error) {
	for look := 1; ; look++ {
		described, err := c.describe(ctx, topic)
		if err == nil {
			return len(described.Partitions), nil
		}
		if !errors.Is(err, kerr.UnknownTopicOrPartition) || look == newTopicLooks || wake.Sleep(ctx, newTopicPause) != nil {
			return 0, fmt.Errorf("topic %q on Kafka: %w", topic, translate(err))
		}
	}
}

// ensureTopic returns how many partitions a topic has. It looks before it creates, since creating needs an ACL of its own.
func (c *Client) ensureTopic(ctx context.Context, topic string, partitions int, like registry.Settings) (int, error) {
	if have, err := c.partitions(ctx, topic); !errors.Is(err, partlog.ErrNotFound) {
		return have, err
	}
	const brokersDefault = -1
	configs := keeping(like, c.batchBytes(topic))
	_, err := c.admin.CreateTopic(ctx, int32(partitions), brokersDefault, configs, topic)
	if isAny(err, kerr.PolicyViolation, kerr.InvalidConfig) { // a managed Kafka may limit the others
		c.logger.Warn("Kafka refuses a new topic's settings, so it gets the broker's defaults", "topic", topic, "error", err)
		_, err = c.admin.CreateTopic(ctx, int32(partitions), brokersDefault, map[string]*string{cleanupPolicy: configs[cleanupPolicy]}, topic)
	}
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return 0, fmt.Errorf("create topic %q on Kafka: %w", topic, translate(err))
	}
	have, err := c.partitions(ctx, topic)
	if errors.Is(err, partlog.ErrNotFound) {
		return 0, fmt.Errorf("topic %q has been created on Kafka, but is not served yet", topic)
	}
	return have, err
}

func (c *Client) ensureDeadLetter(ctx context.Context, topic string) error {
	_, err := c.ensureTopic(ctx, topic, 1, registry.Settings{})
	return err
}

// keyOf names a partition with no topic id, since partlog's ids mean nothing to Kafka.
func keyOf[N int | int32](topic string, partition N) topicpart.Key {
	return topicpart.Key{Topic: topic, Partition: int(partition)}
}

// noEpoch marks an offset that Kafka is not to check against its history.
const noEpoch = -1

// listed takes the result of one of kadm's listings of offsets.
func listed(l kadm.ListedOffsets, err error) (map[topicpart.Key]int64, error) {
	if err == nil {
		err = l.Error()
	}
	offsets := map[topicpart.Key]int64{}
	l.Each(func(o kadm.ListedOffset) { offsets[keyOf(o.Topic, o.Partition)] = o.Offset })
	return offsets, err
}

// bounds returns a partition's first offset and its high watermark.
func (c *Client) bounds(ctx context.Context, p topicpart.Key) (first, end int64, err error) {
	firsts, err := listed(c.admin.ListStartOffsets(ctx, p.Topic))
	if err != nil {
		return 0, 0, err
	}
	ends, err := listed(c.admin.ListEndOffsets(ctx, p.Topic))
	first, hasFirst := firsts[p]
	end, hasEnd := ends[p]
	if err == nil && (!hasFirst || !hasEnd) {
		err = fmt.Errorf("%s is not served yet", p)
	}
	return first, end, err
}
