package integration_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partition"
)

// Released folders are never written again. A new format gets a folder of its own beside them.
var writeFormat = flag.String("write-format", "", "write a sample cluster to this new folder")

// TestFormat1Opens holds the promise that released data opens, whole, in every later release.
func TestFormat1Opens(t *testing.T) {
	if *writeFormat != "" {
		writeSample(t, *writeFormat)
	}
	for _, readOnly := range []bool{true, false} {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("../../testdata/format1")))
		c := clustertest.OpenDir(t, dir, partlog.Options{ReadOnly: readOnly})
		require.Empty(t, clustertest.DamageIn(t, c))
		require.Equal(t, 3, c.Stats().Brokers)
		require.Equal(t, []string{"orders", "prices"}, c.Topics())
		orders, prices := clustertest.EnsureTopic(t, c, "orders", sampleOrders), clustertest.EnsureTopic(t, c, "prices", samplePrices)

		require.Equal(t, []string{
			`0/1 at 1 "k1" "none 1" [{h []}]`, `0/2 at 2 "k0" "gzip 0" [{h []}]`, `0/3 at 3 "k1" "gzip 1" [{h []}]`,
			`0/4 at 4 "k0" "snappy 0" [{h []}]`, `0/5 at 5 "k1" "snappy 1" [{h []}]`, `0/6 at 6 "k0" "lz4 0" [{h []}]`,
			`0/7 at 7 "k1" "lz4 1" [{h []}]`, `0/8 at 8 "k0" "zstd 0" [{h []}]`, `0/9 at 9 "k1" "zstd 1" [{h []}]`,
		}, described(t, orders))
		require.Equal(t, []string{`0/3 at 0 "tea" "3" []`, `0/4 at 0 "cake" nil []`, `0/5 at 0 "" "" []`}, described(t, prices))
		offsets, err := c.GroupOffsets(t.Context(), "billing")
		require.NoError(t, err)
		require.Equal(t, []partlog.GroupOffset{{Topic: "orders", First: 1, Committed: 5, End: 10}, {Topic: "orders", Partition: 1}}, offsets)
		status := clustertest.StatusOf(t, clustertest.PartitionOf(t, orders, 0))
		require.Equal(t, []int{2, 1}, status.Replicas)
		require.Equal(t, []int{1, 2}, status.ISR)

		if !readOnly {
			require.EqualValues(t, 10, clustertest.Put(t, orders, "next")[0].Offset)
			consumer, err := c.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: "billing", Topics: []string{"orders"}})
			require.NoError(t, err)
			records, err := consumer.Poll(t.Context(), 1)
			require.NoError(t, err)
			require.Equal(t, "snappy 1", string(records[0].Value))
		}
		require.NoError(t, c.Close())
	}
}

var (
	sampleOrders = partlog.TopicConfig{Partitions: 2, Partitioner: partition.Weighted(1, 0), Replicas: 2, MinISR: 1, SegmentBytes: 400}
	samplePrices = partlog.TopicConfig{Compact: true, TombstoneAge: 200 * 365 * 24 * time.Hour, Sync: partlog.SyncEvery(time.Second)}
)

func described(t *testing.T, topic *partlog.Topic) (lines []string) {
	for r, err := range topic.Read(t.Context(), partlog.Earliest()) {
		require.NoError(t, err)
		value := fmt.Sprintf("%q", r.Value)
		if r.Value == nil {
			value = "nil"
		}
		lines = append(lines, fmt.Sprintf("%d/%d at %d %q %s %v", r.Partition, r.Offset, r.Time.Unix(), r.Key, value, r.Headers))
	}
	return lines
}

func writeSample(t *testing.T, dir string) {
	require.NoDirExists(t, dir)
	ctx, c := t.Context(), clustertest.OpenDir(t, dir, partlog.Options{Brokers: 3})
	orders := clustertest.EnsureTopic(t, c, "orders", sampleOrders)
	for i, codec := range []partlog.Codec{0, partlog.Gzip, partlog.Snappy, partlog.LZ4, partlog.Zstd} {
		require.NoError(t, c.AlterTopic(ctx, "orders", func(cfg *partlog.TopicConfig) { cfg.Compression = codec }))
		rs := clustertest.WithValues(fmt.Sprint(codec, " 0"), fmt.Sprint(codec, " 1"))
		for j := range rs {
			rs[j].Key, rs[j].Time, rs[j].Headers = fmt.Append(nil, "k", j), time.Unix(int64(2*i+j), 0), []partlog.Header{{Key: "h"}}
		}
		_, err := orders.Produce(ctx, rs...)
		require.NoError(t, err)
		if i == 2 {
			require.NoError(t, c.Reassign(ctx, "orders", 0, []int{2, 1}))
		}
	}
	require.NoError(t, clustertest.PartitionOf(t, orders, 0).DeleteBefore(ctx, 1))
	require.NoError(t, c.SeekGroup(ctx, "billing", "orders", partlog.From(partlog.Position{Offset: 5})))

	prices := clustertest.EnsureTopic(t, c, "prices", samplePrices)
	for _, change := range []string{"tea=1", "cake=5", "tea=2", "tea=3", "cake", "="} {
		r := partlog.Record{Key: []byte(change), Time: time.Unix(0, 0)}
		if key, value, set := strings.Cut(change, "="); set {
			r.Key, r.Value = []byte(key), []byte(value)
		}
		_, err := prices.Produce(ctx, r)
		require.NoError(t, err)
	}
	require.NoError(t, c.Maintain(ctx))
	require.NoError(t, c.Close())
}
