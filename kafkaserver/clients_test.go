package kafkaserver_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
)

// faults strikes a cluster of three in turn with each thing that a client must ride through.
type faults struct {
	t *testing.T
	*partlogtest.Cluster
	struck int
}

func (f *faults) strike(topic string) {
	switch f.struck++; f.struck % 3 {
	case 0:
		f.Cluster = f.PowerCut()
	case 1:
		f.LoseNextAck(topic)
	default:
		leader := clustertest.StatusOf(f.t, clustertest.PartitionOf(f.t, clustertest.Must(f.Topic(topic)), 0)).Leader
		f.Crash(leader)
		f.Restart(leader)
	}
}

func (f *faults) values(topic string) []string {
	return clustertest.ValuesOf(f.t, clustertest.Must(f.Topic(topic)))
}

func impatient(addr string, more ...kgo.Opt) []kgo.Opt {
	return append(more, kgo.SeedBrokers(addr), kgo.MetadataMinAge(10*time.Millisecond), kgo.ProducerLinger(0), kgo.FetchMaxWait(50*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 5 * time.Millisecond }))
}

func patience(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func TestAnIdempotentClientLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	f, ctx := &faults{t: t, Cluster: partlogtest.New(t, partlog.Options{Brokers: 3})}, patience(t)
	addr := f.Listen()
	client := clustertest.Must(kgo.NewClient(impatient(addr, kgo.DefaultProduceTopic("t"), kgo.AllowAutoTopicCreation(), kgo.ProducerBatchMaxBytes(1024))...))
	defer client.Close()
	var want []string
	for round := range 7 {
		first := make(chan struct{})
		for i := range 500 {
			want = append(want, fmt.Sprint(round, "-", i))
			client.Produce(ctx, kgo.StringRecord(want[len(want)-1]), func(_ *kgo.Record, err error) {
				if err != nil {
					t.Error(err)
				}
				if i == 0 {
					close(first)
				}
			})
		}
		<-first // the rest are on their way
		f.strike("t")
	}
	require.NoError(t, client.Flush(ctx))
	require.Equal(t, addr, f.Listen())
	require.Equal(t, want, f.values("t"))
}

func TestATransactionalPipelineWritesEachOutputOnce(t *testing.T) {
	t.Parallel()
	f, ctx := &faults{t: t, Cluster: partlogtest.New(t, partlog.Options{Brokers: 3})}, patience(t)
	want := clustertest.Numbered(0, 40)
	clustertest.Put(t, clustertest.EnsureTopic(t, f, "in", partlog.TopicConfig{}), want...)
	clustertest.EnsureTopic(t, f, "out", partlog.TopicConfig{})
	done := func() bool {
		return slices.ContainsFunc(clustertest.Must(f.GroupOffsets(ctx, "g")), func(o partlog.GroupOffset) bool { return o.Committed == o.End })
	}
	for !done() { // an application starts again after an error
		session := clustertest.Must(kgo.NewGroupTransactSession(impatient(f.Listen(), kgo.TransactionalID("pipeline"), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("in"),
			kgo.DefaultProduceTopic("out"), kgo.HeartbeatInterval(20*time.Millisecond), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...))
		_, _, err := session.Client().ProducerID(ctx) // which ends the last run's transaction
		for err == nil && !done() {
			records := session.PollRecords(ctx, 8).Records()
			require.NoError(t, ctx.Err())
			if err = session.Begin(); err != nil {
				break
			}
			for i, r := range records {
				if session.Produce(ctx, kgo.SliceRecord(r.Value), nil); i == 4 && f.struck < 6 {
					_ = session.Client().Flush(ctx) // End reports it too
					f.strike("out")
				}
			}
			_, err = session.End(ctx, kgo.TryCommit)
		}
		session.Close()
		require.NoError(t, ctx.Err())
	}
	require.Equal(t, 6, f.struck)
	require.Equal(t, want, f.values("out"))
}
