package lookup_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

func BenchmarkLookupAmongAMillionKeys(b *testing.B) {
	const keys = 1_000_000
	for _, perCall := range []int{1, 100} {
		b.Run(fmt.Sprint(perCall, " a batch"), func(b *testing.B) {
			ctx, c := context.Background(), clustertest.OpenDir(b, b.TempDir(), partlog.Options{})
			topic := clustertest.EnsureTopic(b, c, "t", partlog.TopicConfig{Compact: true, Sync: partlog.SyncNever()})
			clustertest.NewKeyWriter(topic, keys, perCall).Write(b, keys)
			require.NoError(b, c.Maintain(ctx))
			p, key := clustertest.PartitionOf(b, topic, 0), make([]byte, 8)
			heap, start := clustertest.LiveHeap(), time.Now()
			_, err := topic.Lookup(ctx, key)
			require.NoError(b, err)
			cold, held := time.Since(start), clustertest.LiveHeap()-heap

			b.Run("Get", func(b *testing.B) {
				for b.Loop() {
					if _, err := p.Get(ctx, rand.Int64N(keys)); err != nil {
						b.Fatal(err)
					}
				}
			})
			b.Run("Lookup", func(b *testing.B) {
				for b.Loop() {
					binary.BigEndian.PutUint64(key, rand.Uint64N(keys))
					if _, err := topic.Lookup(ctx, key); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(cold.Seconds()*1000, "ms-cold")
				b.ReportMetric(float64(held)/(1<<20), "MiB-held")
			})
		})
	}
}
