package kafka

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/wake"
)

// A topicID is Kafka's. It is zero if it could not be learned.
type topicID [16]byte

// topicIDs notes which topic of each name the producers write to. franz-go keeps to the first that it met, and fails
// every record once that has been deleted and made again.
type topicIDs struct {
	purging wake.Lock
	mu      sync.Mutex
	byName  map[string]topicID
}

func (t *topicIDs) get(topic string) (id topicID, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	id, known = t.byName[topic]
	return id, known
}

// swap changes a topic's id if it is still from, and returns the one that it has now.
func (t *topicIDs) swap(topic string, from, to topicID) topicID {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byName[topic] == from {
		t.byName[topic] = to
	}
	return t.byName[topic]
}

// producingTo returns the id of the topic that the producers write to. The first call for a name asks Kafka.
func (c *Client) producingTo(ctx context.Context, topic string) topicID {
	if id, known := c.topicIDs.get(topic); known {
		return id
	}
	described, _ := c.describe(ctx, topic) // sending will tell of whatever is wrong
	if ctx.Err() != nil {
		return topicID{}
	}
	return c.topicIDs.swap(topic, topicID{}, described.TopicID)
}

// followRecreated sends failed records again if the topic that they went to has been replaced. Whatever they wrote
// went with it, so none is written twice.
func (c *Client) followRecreated(ctx context.Context, topic string, sentTo topicID, rs []partlog.Record, answers []answer) {
	var failed []int
	for i, a := range answers {
		if a.err != nil && !blamesRecord(a.err) {
			failed = append(failed, i)
		}
	}
	if len(failed) == 0 || ctx.Err() != nil {
		return
	}
	// No error proves that the topic is new. Purging one that is not would start its sequence numbers again, and the
	// broker would acknowledge new records as repeats, without writing them.
	now, err := c.describe(ctx, topic)
	if err != nil || now.TopicID == sentTo || sentTo == (topicID{}) && !errors.Is(answers[failed[0]].err, kerr.UnknownTopicID) {
		return
	}
	if c.topicIDs.purging.LockContext(ctx) != nil {
		return
	}
	if id, _ := c.topicIDs.get(topic); id == sentTo {
		c.shared.PurgeTopicsFromClient(topic)
		c.alone.PurgeTopicsFromClient(topic)
		c.topicIDs.swap(topic, sentTo, now.TopicID)
	}
	c.topicIDs.purging.Unlock()
	again := make([]partlog.Record, len(failed))
	for j, i := range failed {
		again[j] = rs[i]
	}
	second, _ := c.send(ctx, c.shared, topic, again, nil) // with nothing sent, the failures stand
	for j, a := range second {
		answers[failed[j]] = a
	}
}
