package kafka

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/partlogtest"
)

const forwarders = "forwarders"

// outbox has a partitioner that Kafka's clients lack, so that only partition-for-partition copying gives equal topics.
func outbox(t testing.TB, topic string, partitions int) *partlogtest.Cluster {
	c := partlogtest.New(t, partlog.Options{})
	ensure(t, c.Cluster, topic, partlog.TopicConfig{Partitions: partitions, Partitioner: partition.RoundRobin()})
	return c
}

func forwarding(t testing.TB, from *partlog.Cluster, to remote, c ForwardConfig) *job {
	c.Group = forwarders
	return start(t, func(ctx context.Context, _ *job) error { return Forward(ctx, from, to.Client, c) })
}

func forwarded(t testing.TB, c *partlog.Cluster) (committed, lag int64) {
	offsets, err := c.GroupOffsets(t.Context(), forwarders)
	require.NoError(t, err)
	for _, o := range offsets {
		committed, lag = committed+o.Committed, lag+o.End-o.Committed
	}
	return committed, lag
}

func (j *job) awaitForwarded(c *partlog.Cluster) {
	j.t.Helper()
	poll(j.t, "all is forwarded", func(context.Context) bool {
		select {
		case <-j.ended:
			require.FailNow(j.t, "the forwarder has ended", j.err)
		default:
		}
		committed, lag := forwarded(j.t, c)
		return committed > 0 && lag == 0
	})
}

func forwardAll(t testing.TB, from *partlog.Cluster, to remote, topic string) {
	j := forwarding(t, from, to, ForwardConfig{Topics: []string{topic}})
	j.awaitForwarded(from)
	j.stop()
}

// firstCopies drops the repeats of each value, and the offsets that they have shifted.
func firstCopies(rs []partlog.Record) (out []partlog.Record) {
	seen := map[string]bool{}
	for _, r := range rs {
		if r.Offset = 0; !seen[string(r.Value)] {
			seen[string(r.Value)], out = true, append(out, r)
		}
	}
	return out
}

func TestForwardCopiesPartitionForPartitionAndFollows(t *testing.T) {
	t.Parallel()
	local, k := outbox(t, "t", 3).Cluster, connect(t, startFake(t, kfake.NumBrokers(3)).ListenAddrs())
	produce(t, local, "t", append(numbered(0, 5000), partlog.Record{}, partlog.Record{Key: []byte{}, Value: []byte{}})...)
	j := forwarding(t, local, k, ForwardConfig{Topics: []string{"t"}, Rename: func(topic string) string { return "site." + topic }})
	j.awaitForwarded(local)
	produce(t, local, "t", numbered(5000, 5010)...)
	j.awaitForwarded(local)
	j.stop()
	require.Equal(t, stored(t, local, "t"), k.served("site.t"))
}

func TestAnOutboxKeepsWhatKafkaHasNotAcknowledged(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	local, k := partlogtest.New(t, partlog.Options{}).Cluster, connect(t, fake.ListenAddrs())
	ensure(t, local, "t", partlog.TopicConfig{UntilConsumedBy: []string{forwarders}})
	produce(t, local, "t", numbered(0, 10)...)
	refusing := fail(fake, kmsg.Produce, kerr.NotEnoughReplicas, -1)
	j := forwarding(t, local, k, ForwardConfig{Topics: []string{"t"}, Drain: time.Millisecond})
	require.NoError(t, refusing.Wait(patient(t), 3))
	held, _ := holdNext(t, fake, kmsg.Produce) // or a last attempt could reach Kafka once it accepts them again
	receive(t, held)
	j.stop()
	require.NoError(t, local.Maintain(t.Context()))
	require.Len(t, stored(t, local, "t"), 10)

	refusing.Remove()
	forwardAll(t, local, k, "t")
	require.NoError(t, local.Maintain(t.Context()))
	require.Empty(t, stored(t, local, "t"))
	require.Equal(t, values(numbered(0, 10)), values(k.served("t")))
}

func TestAStoppedForwarderWaitsForItsAnswersAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	local, k := outbox(t, "t", 1).Cluster, connect(t, fake.ListenAddrs())
	produce(t, local, "t", numbered(0, 10)...)
	held, release := holdNext(t, fake, kmsg.Produce)
	j := forwarding(t, local, k, ForwardConfig{Topics: []string{"t"}, Drain: time.Minute})
	receive(t, held)
	j.cancel()
	release()
	j.stop()
	forwardAll(t, local, k, "t")
	require.Equal(t, stored(t, local, "t"), k.served("t"))
}

func TestForwardLosesNothingWhenThePowerIsCut(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	local, k := outbox(t, "t", 3), connect(t, fake.ListenAddrs())
	for round := range 4 {
		produce(t, local, "t", numbered(100*round, 100*round+100)...)
		// Kafka writes these, but the forwarder never hears so.
		unanswered := fail(fake, kmsg.Produce, kerr.RequestTimedOut, -1)
		j := forwarding(t, local.Cluster, k, ForwardConfig{Topics: []string{"t"}, Drain: time.Millisecond})
		require.NoError(t, unanswered.Wait(patient(t), 1))
		if round%2 == 1 {
			unanswered.Remove()
			j.awaitForwarded(local.Cluster)
		}
		local = local.PowerCut()
		require.Error(t, j.wait())
		unanswered.Remove()
	}
	forwardAll(t, local.Cluster, k, "t")
	require.Equal(t, firstCopies(stored(t, local.Cluster, "t")), firstCopies(k.served("t")))
}

func TestForwardRidesOutABrokerThatIsDown(t *testing.T) {
	t.Parallel()
	data, port := kfake.DataDir(t.TempDir()), kfake.Ports(lastingPort(t))
	fake := startFake(t, data, port)
	failures := make(dialHook, 1)
	local, k := outbox(t, "t", 2).Cluster, connect(t, fake.ListenAddrs(), kgo.WithHooks(failures))
	var j *job
	for round := range 2 { // down at the start, and down in the middle
		fake.Close()
		produce(t, local, "t", numbered(100*round, 100*round+100)...)
		if j == nil {
			j = forwarding(t, local, k, ForwardConfig{Topics: []string{"t"}})
		}
		for range 3 {
			receive(t, failures)
		}
		committed, _ := forwarded(t, local)
		require.EqualValues(t, 100*round, committed)
		fake = startFake(t, data, port)
		j.awaitForwarded(local)
	}
	j.stop()
	require.Equal(t, stored(t, local, "t"), k.served("t"))
}

func TestForwardFindsTheRecordsThatKafkaRefuses(t *testing.T) {
	t.Parallel()
	forwardFindsRefusals(t, connect(t, startFake(t).ListenAddrs(), kgo.ProducerBatchCompression(kgo.NoCompression())))
}

func forwardFindsRefusals(t *testing.T, k remote) {
	topic := k.create(newName("small"), 1, "max.message.bytes", "4000")
	local, rs := outbox(t, topic, 1).Cluster, numbered(0, 400)
	refused := map[int]int{150: 5000, 151: 2 << 20, 399: 5000} // by the broker, or already by the client
	for offset, size := range refused {
		rs[offset].Value = make([]byte, size)
	}
	produce(t, local, topic, rs...)

	for range 2 {
		err := forwarding(t, local, k, ForwardConfig{Topics: []string{topic}}).wait()
		require.ErrorIs(t, err, partlog.ErrTooLarge)
		require.ErrorContains(t, err, "partition 0 offset 150")
		require.Equal(t, values(rs[:150]), values(k.served(topic)))
	}

	j := forwarding(t, local, k, ForwardConfig{Topics: []string{topic}, DeadLetter: "dead"})
	j.awaitForwarded(local)
	j.stop()
	require.Equal(t, values(slices.Concat(rs[:150], rs[152:399])), values(k.served(topic)))
	letters := stored(t, local, "dead")
	require.Len(t, letters, 3)
	for _, letter := range letters {
		require.Equal(t, "partlog-offset", letter.Headers[3].Key)
		offset, err := strconv.Atoi(string(letter.Headers[3].Value))
		require.NoError(t, err)
		require.Len(t, letter.Value, refused[offset])
		require.Contains(t, strings.ToLower(string(letter.Headers[5].Value)), "too large")
	}
}

func TestForwardFollowsAddedPartitionsOnlyIfKafkaHasThem(t *testing.T) {
	t.Parallel()
	local, k := outbox(t, "t", 1).Cluster, connect(t, startFake(t).ListenAddrs())
	produce(t, local, "t", numbered(0, 5)...)
	j := forwarding(t, local, k, ForwardConfig{Topics: []string{"t"}})
	j.awaitForwarded(local)
	k.grow("t", 2)
	embedded{local, t}.grow("t", 2)
	produce(t, local, "t", numbered(5, 10)...)
	j.awaitForwarded(local)
	require.Equal(t, stored(t, local, "t"), k.served("t"))

	embedded{local, t}.grow("t", 3)
	produce(t, local, "t", numbered(10, 15)...)
	require.ErrorIs(t, j.wait(), partlog.ErrConfigMismatch)
}

func TestALastCommitThatFailsIsNoCleanStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := outbox(t, "t", 1)
		produce(t, local, "t", numbered(0, 1)...)
		consumer, err := local.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: forwarders, Topics: []string{"t"}})
		require.NoError(t, err)
		defer consumer.Close()
		records, err := consumer.Poll(t.Context(), 1)
		require.NoError(t, err)
		time.AfterFunc(time.Minute, local.Stall(0))
		defer time.Sleep(time.Minute)

		stopped, stop := context.WithCancel(t.Context())
		stop()
		f := forwarder{engine: *hidden.Of(local.Cluster), consumer: consumer}
		err = f.commit(stopped, []*run{{records: records, done: 1}})
		require.Error(t, err)
		require.NotErrorIs(t, err, context.Canceled, "Forward would return nil")
	})
}

func TestForwardEndsOnWhatWaitingCannotCure(t *testing.T) {
	t.Parallel()
	fake := startFake(t, kfake.SeedTopics(1, "t"))
	local, k := outbox(t, "t", 1).Cluster, connect(t, fake.ListenAddrs())
	topics := []string{"t"}
	for _, c := range []ForwardConfig{
		{}, {Topics: topics, Drain: -1}, {Topics: topics, DeadLetter: "t"}, {Topics: topics, DeadLetter: "a b"},
		{Topics: topics, Rename: func(string) string { return "" }},
	} {
		require.ErrorIs(t, forwarding(t, local, k, c).wait(), partlog.ErrInvalid)
	}
	require.ErrorIs(t, Forward(t.Context(), local, k.Client, ForwardConfig{Topics: topics}), partlog.ErrInvalid)
	require.ErrorIs(t, forwarding(t, local, k, ForwardConfig{Topics: []string{"missing"}}).wait(), partlog.ErrNotFound)

	produce(t, local, "t", numbered(0, 1)...)
	fail(fake, kmsg.Produce, kerr.TopicAuthorizationFailed, 1)
	require.ErrorIs(t, forwarding(t, local, k, ForwardConfig{Topics: topics, DeadLetter: "dead"}).wait(), kerr.TopicAuthorizationFailed)
	require.Empty(t, stored(t, local, "dead"))

	held, _ := holdNext(t, fake, kmsg.Produce)
	j := forwarding(t, local, k, ForwardConfig{Topics: topics, Drain: time.Hour})
	receive(t, held)
	require.NoError(t, k.Close())
	require.ErrorIs(t, j.wait(), partlog.ErrClosed)
	committed, _ := forwarded(t, local)
	require.Zero(t, committed)
}

func TestALetterThatKafkaRefusesAgainHasOneSetOfHeaders(t *testing.T) {
	t.Parallel()
	local, k := outbox(t, "t", 1).Cluster, connect(t, startFake(t).ListenAddrs())
	produce(t, local, "t", partlog.Record{Value: make([]byte, 2<<20), Headers: []partlog.Header{{Key: "partlog-topic", Value: []byte("stale")}}})
	j := forwarding(t, local, k, ForwardConfig{Topics: []string{"t"}, DeadLetter: "dead"})
	j.awaitForwarded(local)
	j.stop()
	headers := stored(t, local, "dead")[0].Headers
	require.Len(t, headers, 5)
	require.Equal(t, partlog.Header{Key: "partlog-topic", Value: []byte("t")}, headers[0])
}
