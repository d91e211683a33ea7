//go:build realkafka

package kafka

import (
	"context"
	"os"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
)

func TestRealContract(t *testing.T) {
	b := realKafka(t)
	contract(t, func(t *testing.T) backend { return b.connect(t) })
}

func TestRealBrokerBehavesAsKfakeDoes(t *testing.T) {
	b := realKafka(t)
	for name, test := range map[string]func(*testing.T, remote){
		"only committed transactions are seen": consumeSeesOnlyCommitted,
		"a commit beyond the log goes back":    commitBeyondTheLog,
		"a deleted topic ends Consume":         deletedTopicEndsConsume,
		"Forward follows a recreated topic":    forwardFollowsARecreatedTopic,
		"Forward warns of what is dropped":     forwardWarnsOfDrops,
		"created topics keep everything":       createdTopicsKeepEverything,
		"Forward finds what is too large":      forwardFindsRefusals,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, b.connect(t, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ConsiderMissingTopicDeletedAfter(0)))
		})
	}
}

func TestRealBrokerRefusesKeylessAndFutureRecords(t *testing.T) {
	k := realKafka(t).connect(t)
	topic := k.create(newName("compacted"), 1, "cleanup.policy", "compact")
	rs := numbered(0, 20)
	rs[5].Key, rs[12].Time = nil, time.Now().Add(2*time.Hour)
	for _, bad := range []int{5, 12} {
		_, err := k.Produce(patient(t), topic, rs[bad])
		require.ErrorIs(t, err, partlog.ErrInvalid)
		require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
	}

	local := outbox(t, topic, 1).Cluster
	produce(t, local, topic, rs...)
	j := forwarding(t, local, k, ForwardConfig{Topics: []string{topic}, DeadLetter: "dead"})
	j.awaitForwarded(local)
	j.stop()
	require.Equal(t, []string{"5", "12"}, values(stored(t, local, "dead")))
	require.Len(t, k.served(topic), 18)
}

func TestRealForwardLosesNothingWhenEitherSideIsKilled(t *testing.T) {
	b := realKafka(t)
	k, topic := b.connect(t), newName("outbox")
	k.create(topic, 3)
	local, written := outbox(t, topic, 3), 0
	// busy starts a forwarder on a backlog, and returns while it is at work on it.
	busy := func() *job {
		for range 60 {
			written += len(produce(t, local, topic, numbered(written, written+1000)...))
		}
		before, _ := forwarded(t, local.Cluster)
		j := forwarding(t, local.Cluster, k, ForwardConfig{Topics: []string{topic}, Drain: time.Millisecond})
		poll(t, "it has begun", func(context.Context) bool {
			now, _ := forwarded(t, local.Cluster)
			return now > before
		})
		return j
	}
	j := busy()
	local = local.PowerCut()
	require.Error(t, j.wait())

	var newest atomic.Int64
	follower := start(t, func(ctx context.Context, _ *job) error {
		return k.Consume(ctx, groupOn(topic), func(_ context.Context, r partlog.Record) error {
			number, err := strconv.ParseInt(string(r.Value), 10, 64)
			newest.Store(max(newest.Load(), number+1))
			return err
		})
	})
	poll(t, "a consumer is at work", func(context.Context) bool { return newest.Load() > 0 })
	j = busy()
	b.Stop(os.Kill)
	written += len(produce(t, local, topic, numbered(written, written+1000)...))
	require.NoError(t, b.Start())
	j.awaitForwarded(local.Cluster)
	j.stop()
	poll(t, "a consumer has ridden it out too", func(context.Context) bool { return newest.Load() == int64(written) })
	follower.stop()

	want, got := firstCopies(stored(t, local.Cluster, topic)), firstCopies(k.served(topic))
	require.Len(t, want, written)
	require.Equal(t, len(want), len(got))
	for i := range want {
		require.Equal(t, want[i], got[i])
	}
}

func BenchmarkRealForward(b *testing.B) { benchmarkForward(b, []string{realKafka(b).Address}) }
