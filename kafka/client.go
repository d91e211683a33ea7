package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/wake"
)

const defaultBufferBytes = 64 << 20

// A Client is a [partlog.Client] on Kafka's brokers. It is safe for concurrent use.
type Client struct {
	options []kgo.Opt // ours, then the caller's
	logger  *slog.Logger
	reached atomic.Bool // a broker has answered

	shared *kgo.Client // for every Produce, and for questions about topics and groups
	admin  *kadm.Client
	alone  *kgo.Client         // for one Produce at a time
	turn   *semaphore.Weighted // to use it

	topicIDs topicIDs

	buffer      *semaphore.Weighted // the bytes that wait for an answer
	bufferBytes int64
	batchBytes  func(topic string) int32

	life  context.Context // ends as Close begins
	close context.CancelFunc
	mu    sync.Mutex
	calls sync.WaitGroup // of Consume and Forward, which have connections of their own
}

var _ partlog.Client = (*Client)(nil)

// NewClient takes franz-go's options, such as [kgo.SeedBrokers], [kgo.DialTLSConfig] and [kgo.SASL]. It connects on
// first use. Options that would break a promise of Produce or Consume are ErrInvalid: fewer acks than all, a
// transactional id, manual flushing, several requests in flight without idempotence, blocking rebalances, those on
// automatic commits, rebalance callbacks, and those that say what to consume.
// [kgo.RecordDeliveryTimeout] is ignored: a call's context bounds it.
func NewClient(opts ...kgo.Opt) (*Client, error) {
	defaults := []kgo.Opt{
		kgo.ProducerLinger(0),                      // Produce waits, so lingering would only add to its time
		kgo.MetadataMinAge(100 * time.Millisecond), // bounds how soon a new leader or a missing topic is known
		kgo.FetchMaxWait(500 * time.Millisecond),   // and how long a paused partition takes to resume
		kgo.FetchMaxBytes(16 << 20),
		kgo.AlwaysRetryEOF(), // a proxy hangs up at once while its broker is down
	}
	c := &Client{options: slices.Concat(defaults, opts), turn: semaphore.NewWeighted(1), topicIDs: topicIDs{purging: wake.NewLock(), byName: map[string]topicID{}}}
	if err := c.readOptions(); err != nil {
		return nil, fmt.Errorf("kafka client: %w: %w", partlog.ErrInvalid, err)
	}
	var err error
	if c.shared, err = c.newProducer(); err != nil {
		return nil, err
	}
	if c.alone, err = c.newProducer(kgo.RecordPartitioner(kgo.ManualPartitioner())); err != nil {
		c.shared.Close()
		return nil, err
	}
	c.admin, c.buffer = kadm.NewClient(c.shared), semaphore.NewWeighted(c.bufferBytes)
	c.life, c.close = context.WithCancel(context.Background())
	return c, nil
}

// readOptions asks a client that is over before it begins, so that a refused option has no effect.
func (c *Client) readOptions() error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	probe, err := c.connect(kgo.WithContext(ended))
	if err != nil {
		// franz-go would only say that a group is missing.
		if inGroup, stillErr := c.connect(kgo.WithContext(ended), kgo.ConsumerGroup("any")); stillErr == nil {
			inGroup.Close()
			return errors.New("Consume commits by itself and has its own rebalance callbacks, so leave out DisableAutoCommit, " +
				"GreedyAutoCommit, AutoCommitMarks, AutoCommitCallback, OnPartitionsAssigned, OnPartitionsRevoked and OnPartitionsLost")
		}
		return err
	}
	defer probe.Close()
	logger, _ := probe.OptValue(kgo.WithLogger).(kgo.Logger)
	c.logger = newLogger(logger)
	c.batchBytes, _ = probe.OptValue(kgo.ProducerBatchMaxBytesFn).(func(string) int32)
	c.bufferBytes, _ = probe.OptValue(kgo.MaxBufferedBytes).(int64)
	c.bufferBytes = cmp.Or(c.bufferBytes, defaultBufferBytes)
	topics := len(probe.GetConsumeTopics())
	switch {
	case probe.OptValue(kgo.RequiredAcks) != kgo.AllISRAcks():
		return errors.New("RequiredAcks must be AllISRAcks")
	case probe.OptValue(kgo.TransactionalID) != "":
		return errors.New("TransactionalID is not supported")
	case probe.OptValue(kgo.ManualFlushing) == true:
		return errors.New("ManualFlushing would keep Produce from returning")
	case probe.OptValue(kgo.DefaultProduceTopicAlways) == true:
		return errors.New("DefaultProduceTopicAlways would override Produce's topic")
	case probe.OptValue(kgo.MaxProduceRequestsInflightPerBroker) != 1:
		return errors.New("MaxProduceRequestsInflightPerBroker above 1 would let a retry reorder records")
	case probe.OptValue(kgo.BlockRebalanceOnPoll) == true:
		return errors.New("BlockRebalanceOnPoll would keep partitions from moving")
	case topics > 0 || probe.OptValue(kgo.ConsumerGroup) != "" || probe.OptValue(kgo.ShareGroup) != "" || probe.OptValue(kgo.ConsumeRegex) == true:
		return errors.New("the group and its topics belong in Consume's GroupConfig")
	}
	return nil
}

// connect makes a franz-go client, whose extra options override the caller's.
func (c *Client) connect(extra ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(c.options, extra)...)
}

// newProducer leaves the bound on buffers to its caller. A wait inside franz-go could be ended only by a context that
// would also fail other callers' records. franz-go counts its delivery timeout from a record's own time, so that an
// old record would never be sent.
func (c *Client) newProducer(extra ...kgo.Opt) (*kgo.Client, error) {
	return c.connect(append(extra, kgo.MaxBufferedRecords(math.MaxInt32), kgo.MaxBufferedBytes(0), kgo.RecordDeliveryTimeout(0))...)
}

// begin makes Close wait for a call. The call's context also ends at Close.
func (c *Client) begin(ctx context.Context) (_ context.Context, end func(), _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return nil, nil, errClosed()
	}
	c.calls.Add(1)
	ctx, release := until(ctx, c.life)
	return ctx, func() { release(); c.calls.Done() }, nil
}

// Close ends every call with ErrClosed, leaves the groups and closes the connections. Records that Kafka has not yet
// answered for are ErrUnknownOutcome. It never waits for handlers, and may be called again.
func (c *Client) Close() error {
	c.mu.Lock()
	c.close()
	c.mu.Unlock()
	c.shared.Close()
	c.alone.Close()
	c.calls.Wait()
	return nil
}

func errClosed() error { return fmt.Errorf("kafka client: %w", partlog.ErrClosed) }

// until returns a context that also ends when other does.
func until(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
}
