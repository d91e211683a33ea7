package integration_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

// unsyncedTopic is on the real disk, and has had that many calls of rs.
func unsyncedTopic(t testing.TB, calls int, rs []partlog.Record) *partlog.Topic {
	topic := clustertest.EnsureTopic(t, clustertest.OpenDir(t, t.TempDir(), partlog.Options{}), "t", partlog.TopicConfig{Sync: partlog.SyncNever()})
	for range calls {
		produceAll(t, topic, rs)
	}
	return topic
}

func produceAll(t testing.TB, topic *partlog.Topic, rs []partlog.Record) {
	if _, err := topic.Produce(context.Background(), rs...); err != nil {
		t.Fatal(err)
	}
}

func scanAll(t testing.TB, topic *partlog.Topic, want int) {
	n := 0
	for _, err := range topic.Read(context.Background(), partlog.Earliest()) {
		if n++; err != nil {
			t.Fatal(err)
		}
	}
	require.Equal(t, want, n)
}

func reportPerRecord(b *testing.B, records int) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/float64(records), "ns/record")
}

func BenchmarkProduce(b *testing.B) {
	for _, n := range []int{1, 100} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			rs := clustertest.SmallRecords(n)
			topic := unsyncedTopic(b, 1, rs)
			b.ReportAllocs()
			for b.Loop() {
				produceAll(b, topic, rs)
			}
			reportPerRecord(b, n)
		})
	}
}

func BenchmarkRead(b *testing.B) {
	const calls, perCall = 2000, 100
	topic := unsyncedTopic(b, calls, clustertest.SmallRecords(perCall))
	b.ReportAllocs()
	for b.Loop() {
		scanAll(b, topic, calls*perCall)
	}
	reportPerRecord(b, calls*perCall)
}

func BenchmarkGet(b *testing.B) {
	const records = 100_000
	p := clustertest.PartitionOf(b, unsyncedTopic(b, records, clustertest.SmallRecords(1)), 0)
	b.ReportAllocs()
	for offset := int64(0); b.Loop(); offset = (offset + 7919) % records {
		if _, err := p.Get(context.Background(), offset); err != nil {
			b.Fatal(err)
		}
	}
}
