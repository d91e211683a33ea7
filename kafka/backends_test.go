package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partlogtest"
)

// A backend is a client, and what a test does behind its back.
type backend interface {
	partlog.Client
	Close() error
	newTopic(partitions int) string
	grow(topic string, partitions int)
	remove(topic string)
	recreate(topic string, partitions int)
	deleteBefore(topic string, offset int64) // in partition 0
	committed(group, topic string) int64     // summed over the partitions
	awaitCommitted(group, topic string, sum int64)
}

// names keeps apart the tests that share a broker.
var names atomic.Int64

func newName(prefix string) string { return fmt.Sprint(prefix, names.Add(1)) }

type embedded struct {
	*partlog.Cluster
	t *testing.T
}

func openEmbedded(t *testing.T) backend {
	return embedded{partlogtest.New(t, partlog.Options{}).Cluster, t}
}

func (e embedded) newTopic(partitions int) string {
	return ensure(e.t, e.Cluster, newName("topic"), partlog.TopicConfig{Partitions: partitions}).Name()
}

func (e embedded) grow(topic string, partitions int) {
	require.NoError(e.t, e.AlterTopic(e.t.Context(), topic, func(c *partlog.TopicConfig) { c.Partitions = partitions }))
}

func (e embedded) deleteBefore(topic string, offset int64) {
	require.NoError(e.t, partitionOf(e.t, e.Cluster, topic, 0).DeleteBefore(e.t.Context(), offset))
}

func (e embedded) committed(group, topic string) (sum int64) {
	offsets, err := e.GroupOffsets(e.t.Context(), group)
	require.NoError(e.t, err)
	for _, o := range offsets {
		if o.Topic == topic {
			sum += o.Committed
		}
	}
	return sum
}

func (e embedded) awaitCommitted(group, topic string, sum int64) {
	poll(e.t, fmt.Sprint(sum, " is committed"), func(context.Context) bool { return e.committed(group, topic) == sum })
}

// A remote is a Client on kfake or a real broker, with a connection of its own to check on it.
type remote struct {
	*Client
	t       testing.TB
	options []kgo.Opt
	admin   *kadm.Client
	commits commitHook
}

func connect(t testing.TB, seeds []string, extra ...kgo.Opt) remote {
	t.Helper()
	require.NotEmpty(t, seeds)
	options := []kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.HeartbeatInterval(100 * time.Millisecond), kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }), kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.MetadataMaxAge(500 * time.Millisecond),
	}
	commits := commitHook{newBell()}
	c, err := NewClient(slices.Concat(options, extra, []kgo.Opt{kgo.WithHooks(commits)})...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	r := remote{Client: c, t: t, options: options, commits: commits}
	r.admin = kadm.NewClient(r.bare())
	return r
}

func (r remote) bare(extra ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(slices.Concat(r.options, extra)...)
	require.NoError(r.t, err)
	r.t.Cleanup(c.Close)
	return c
}

func startFake(t testing.TB, options ...kfake.Opt) *kfake.Cluster {
	t.Helper()
	fake, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1)}, options...)...)
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	return fake
}

func openFake(t *testing.T) backend {
	return connect(t, startFake(t, kfake.NumBrokers(3)).ListenAddrs())
}

func (r remote) newTopic(partitions int) string { return r.create(newName("topic"), partitions) }

// create takes the topic's settings as pairs of name and value.
func (r remote) create(topic string, partitions int, settings ...string) string {
	configs := map[string]*string{"retention.ms": new("-1")}
	for pair := range slices.Chunk(settings, 2) {
		configs[pair[0]] = &pair[1]
	}
	_, err := r.admin.CreateTopic(patient(r.t), int32(partitions), 1, configs, topic)
	require.NoError(r.t, err)
	r.awaitServed(topic, partitions)
	return topic
}

func (r remote) awaitServed(topic string, partitions int) {
	poll(r.t, topic+" is served", func(ctx context.Context) bool {
		ends, err := listed(r.admin.ListEndOffsets(ctx, topic))
		return err == nil && len(ends) == partitions
	})
}

func (r remote) grow(topic string, partitions int) {
	replies, err := r.admin.UpdatePartitions(patient(r.t), partitions, topic)
	require.NoError(r.t, err)
	require.NoError(r.t, replies.Error())
	r.awaitServed(topic, partitions)
}

func (r remote) deleteBefore(topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, noEpoch)
	replies, err := r.admin.DeleteRecords(patient(r.t), offsets)
	require.NoError(r.t, err)
	require.NoError(r.t, replies.Error())
}

func (r remote) committed(group, topic string) (sum int64) {
	var offsets kadm.OffsetResponses
	var err error
	poll(r.t, "the coordinator has loaded", func(ctx context.Context) bool {
		offsets, err = r.admin.FetchOffsets(ctx, group)
		return !kerr.IsRetriable(err)
	})
	if !errors.Is(err, kerr.GroupIDNotFound) {
		require.NoError(r.t, err)
	}
	for _, o := range offsets[topic] {
		sum += o.At
	}
	return sum
}

// awaitCommitted sees only the commits that this client makes.
func (r remote) awaitCommitted(group, topic string, sum int64) {
	r.commits.await(r.t, fmt.Sprint(sum, " is committed"), func() bool { return r.committed(group, topic) == sum })
}

// served is what a read-committed franz-go consumer sees of a topic, partition after partition. It needs each
// partition's last stable offset to hold a record or a marker.
func (r remote) served(topic string) []partlog.Record {
	ctx := patient(r.t)
	firsts, err := listed(r.admin.ListStartOffsets(ctx, topic))
	require.NoError(r.t, err)
	ends, err := listed(r.admin.ListCommittedOffsets(ctx, topic))
	require.NoError(r.t, err)
	consumer := r.bare(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer consumer.Close()
	var rs []partlog.Record
	for p := range ends {
		for firsts[p] < ends[p] {
			fetches := consumer.PollFetches(ctx)
			require.NoError(r.t, fetches.Err())
			for in := range fetches.RecordsAll() {
				if firsts[keyOf(topic, in.Partition)] = in.Offset + 1; !in.Attrs.IsControl() {
					rs = append(rs, fromKafka(in))
				}
			}
		}
	}
	return byPartition(rs)
}

func byPartition(rs []partlog.Record) []partlog.Record {
	slices.SortStableFunc(rs, func(a, b partlog.Record) int { return a.Partition - b.Partition })
	return contents(rs)
}

// transact writes a transaction to partition 0, and returns a function that ends it.
func (r remote) transact(topic string, rs []partlog.Record) (end func(kgo.TransactionEndTry)) {
	producer := r.bare(kgo.TransactionalID(newName("transaction")), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(r.t, producer.BeginTransaction())
	r.write(producer, topic, rs)
	return func(commit kgo.TransactionEndTry) {
		require.NoError(r.t, producer.EndTransaction(patient(r.t), commit))
	}
}

func (r remote) write(producer *kgo.Client, topic string, rs []partlog.Record) {
	out := make([]*kgo.Record, len(rs))
	for i := range rs {
		out[i] = new(kgo.Record)
		toKafka(out[i], topic, &rs[i])
	}
	require.NoError(r.t, producer.ProduceSync(patient(r.t), out...).FirstErr())
}

// A job is a Consume or a Forward in the background.
type job struct {
	t       testing.TB
	cancel  context.CancelFunc
	ended   chan struct{}
	err     error
	handled chan partlog.Record
}

func start(t testing.TB, run func(context.Context, *job) error) *job {
	ctx, cancel := context.WithCancel(t.Context())
	j := &job{t: t, cancel: cancel, ended: make(chan struct{}), handled: make(chan partlog.Record, 1<<15)}
	go func() {
		defer close(j.ended)
		j.err = run(ctx, j)
	}()
	t.Cleanup(func() { <-j.ended })
	return j
}

// consume notes each record that h, which may be nil, has handled well.
func consume(t testing.TB, c partlog.Client, g partlog.GroupConfig, h partlog.Handler) *job {
	return start(t, func(ctx context.Context, j *job) error {
		return c.Consume(ctx, g, func(ctx context.Context, r partlog.Record) (err error) {
			if h != nil {
				err = h(ctx, r)
			}
			if err == nil {
				j.handled <- r
			}
			return err
		})
	})
}

func receive[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-patient(t).Done():
		require.FailNow(t, "nothing came")
	}
	return v
}

func (j *job) take(count int) []partlog.Record {
	j.t.Helper()
	var rs []partlog.Record
	for late := patient(j.t).Done(); len(rs) < count; {
		select {
		case r := <-j.handled:
			rs = append(rs, r)
		case <-j.ended:
			require.NotEmpty(j.t, j.handled, "it ended after %d of %d records: %v", len(rs), count, j.err)
		case <-late:
			require.FailNow(j.t, "records are missing", "%d of %d came", len(rs), count)
		}
	}
	return rs
}

func (j *job) wait() error {
	j.t.Helper()
	receive(j.t, j.ended)
	return j.err
}

// stop requires a clean end, with no record that the test has not taken.
func (j *job) stop() {
	j.t.Helper()
	j.cancel()
	require.NoError(j.t, j.wait())
	require.Zero(j.t, len(j.handled), "records that were not expected")
}

func groupOn(topics ...string) partlog.GroupConfig {
	return partlog.GroupConfig{Name: newName("group"), Topics: topics, Backoff: func(int, error) time.Duration { return 0 }}
}
