package kafka

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/wake"
)

func BenchmarkForward(b *testing.B) { benchmarkForward(b, startFake(b).ListenAddrs()) }

// benchmarkForward sends the same records in turns: from memory by a franz-go producer with its default options, and
// from a topic on disk by Forward, whose time includes joining its group and its last commit.
func benchmarkForward(b *testing.B, seeds []string) {
	const count, partitions = 400_000, 4
	local, err := partlog.Open(b.TempDir(), partlog.Options{})
	require.NoError(b, err)
	defer local.Close()
	ensure(b, local, "t", partlog.TopicConfig{Partitions: partitions})
	rs, random := make([]partlog.Record, count), rand.NewChaCha8([32]byte{})
	for i := range rs {
		bytes := make([]byte, 116)
		_, _ = random.Read(bytes)
		rs[i] = partlog.Record{Key: bytes[:16], Value: bytes[16:]}
		if i%1000 == 999 {
			produce(b, local, "t", rs[i-999:i+1]...)
		}
	}
	k := connect(b, seeds)
	var bare, forwarder time.Duration
	round := func() {
		topics := []string{k.newTopic(partitions), k.newTopic(partitions)}
		bare += timeBareProducer(b, seeds, topics[0], rs)
		forwarder += timeForwarder(b, seeds, topics[1], local, count)
		_, err := k.admin.DeleteTopics(b.Context(), topics...)
		require.NoError(b, err)
	}
	round() // a cold broker would slow whichever goes first
	bare, forwarder = 0, 0
	for b.Loop() {
		round()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N)*count/bare.Seconds(), "bare-records/s")
	b.ReportMetric(float64(b.N)*count/forwarder.Seconds(), "forwarded-records/s")
	b.ReportMetric(bare.Seconds()/forwarder.Seconds(), "ratio")
}

func timeBareProducer(b *testing.B, seeds []string, topic string, rs []partlog.Record) time.Duration {
	began := time.Now()
	producer, err := kgo.NewClient(kgo.SeedBrokers(seeds...))
	require.NoError(b, err)
	defer producer.Close()
	var written atomic.Int64
	answer := func(_ *kgo.Record, err error) {
		if err == nil {
			written.Add(1)
		}
	}
	for _, r := range rs {
		producer.Produce(context.Background(), &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value}, answer)
	}
	require.NoError(b, producer.Flush(b.Context()))
	require.EqualValues(b, len(rs), written.Load())
	return time.Since(began)
}

func timeForwarder(b *testing.B, seeds []string, topic string, local *partlog.Cluster, count int64) time.Duration {
	began := time.Now()
	client, err := NewClient(kgo.SeedBrokers(seeds...))
	require.NoError(b, err)
	defer client.Close()
	j := forwarding(b, local, remote{Client: client}, ForwardConfig{Topics: []string{"t"}, Rename: func(string) string { return topic }})
	for committed := int64(0); committed < count; committed, _ = forwarded(b, local) {
		require.NoError(b, wake.Sleep(b.Context(), time.Millisecond))
	}
	took := time.Since(began)
	j.stop()
	require.NoError(b, local.DeleteGroup(b.Context(), forwarders))
	return took
}
