package feed_test

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

type yielded struct {
	partlog.Record
	err error
}

func allOf(records iter.Seq2[partlog.Record, error]) (all []yielded) {
	for r, err := range records {
		all = append(all, yielded{r, err})
	}
	return all
}

// randomBytes gives nil, empty and short slices, and now and then one larger than a cursor's first read.
func randomBytes(random *rand.Rand) []byte {
	size := random.IntN(40) - 2
	if size < 0 {
		return nil
	} else if random.IntN(200) == 0 {
		size = 20 << 10
	}
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(random.IntN(4))
	}
	return b
}

func randomRecords(random *rand.Rand) []partlog.Record {
	records := make([]partlog.Record, 1+random.IntN(40))
	for i := range records {
		r := &records[i]
		r.Key, r.Value = fmt.Append(nil, random.IntN(400)), randomBytes(random)
		for range random.IntN(6) - 2 {
			r.Headers = append(r.Headers, partlog.Header{Key: fmt.Sprint(random.IntN(500)), Value: randomBytes(random)})
		}
	}
	return records
}

func TestScanGivesWhatReadGives(t *testing.T) {
	codecs := []partlog.Codec{0, partlog.Gzip, partlog.Snappy, partlog.LZ4, partlog.Zstd, 0}
	for seed, codec := range codecs {
		clustertest.Bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			c := clustertest.OpenOn(t, vfs.NewMem(), partlog.Options{Brokers: 1 + seed%2})
			topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{
				Partitions: 2, Replicas: 1 + seed%2, Compression: codec, Compact: seed%3 == 2, SegmentBytes: 64 << 10,
			})
			for range 40 {
				clustertest.Must(topic.Produce(t.Context(), randomRecords(random)...))
				clustertest.Must(c.Transact(t.Context(), partlog.Tx{Then: []partlog.Write{{Topic: "t", Records: randomRecords(random)}}}))
			}
			require.NoError(t, c.Maintain(t.Context()))

			want := allOf(topic.Read(t.Context(), partlog.Earliest()))
			require.Greater(t, len(want), 200)
			scan := clustertest.Copies(topic.Scan(t.Context(), partlog.Earliest()))
			require.Equal(t, want, allOf(scan))
			require.Equal(t, want, allOf(scan), "each loop starts anew")

			p := clustertest.PartitionOf(t, topic, 1)
			for _, from := range []partlog.Start{partlog.AtOffset(random.Int64N(500)), partlog.Latest(), partlog.AtOffset(1 << 40)} {
				require.Equal(t, allOf(p.Read(t.Context(), from)), allOf(clustertest.Copies(p.Scan(t.Context(), from))))
			}
		})
	}
}

func TestScanEndsWithTheErrorOfRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		longPartition(t, c)
		require.NoError(t, c.Close())
		clustertest.FlipIn(t, disk, clustertest.ReplicaDir(0, "t-0"), longValue(longHalf))
		c = clustertest.OpenOn(t, disk, partlog.Options{})
		topic := clustertest.Must(c.Topic("t"))
		ends := func(ctx context.Context, at int, interrupt func(), want error) {
			next, err := readLong(t, clustertest.Copies(topic.Scan(ctx, partlog.Earliest())), at, interrupt)
			require.ErrorIs(t, err, want)
			require.Equal(t, at, next)
		}
		ends(t.Context(), longHalf, func() {}, partlog.ErrCorrupt)
		ctx, cancel := context.WithCancel(t.Context())
		ends(ctx, 150, cancel, context.Canceled)
		ends(t.Context(), 150, func() { require.NoError(t, c.Close()) }, partlog.ErrClosed)
	})
}

func TestScanBesideCompactionGetsEveryKey(t *testing.T) {
	withTable(t, func(t *testing.T, r *clustertest.TopicRig, read *partlog.Topic) {
		scan := read.Scan(t.Context(), partlog.Earliest())
		clustertest.RewriteKeys(t, r.Cluster.Cluster, r.Topic)
		require.Len(t, clustertest.KeysIn(t, clustertest.Copies(scan)), clustertest.TableKeys)
	})
}
