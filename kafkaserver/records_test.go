package kafkaserver_test

import (
	"bytes"
	"compress/gzip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
	"github.com/partlog/partlog/record"
)

func gzipped(b *kmsg.RecordBatch) {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	clustertest.Must(w.Write(b.Records))
	_ = w.Close() // a buffer cannot fail
	b.Attributes, b.Records = b.Attributes|1, out.Bytes()
}

func TestBatchesAreStoredAsTheyCame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		sent := wire.Batch([]string{"a", "b"}, gzipped)
		require.Zero(t, r.produce(wire.Produce("t", 0, sent)))
		const afterEpoch = 16
		require.Equal(t, sent[afterEpoch:], r.fetch(wire.Fetch("t", 0, 0)).RecordBatches[afterEpoch:])

		careless := func(b *kmsg.RecordBatch) {
			b.FirstTimestamp, b.MaxTimestamp, b.PartitionLeaderEpoch = wire.BaseTime+100, -1, 99
		}
		require.EqualValues(t, 2, r.produce(wire.Produce("t", 0, wire.Batch([]string{"c", "d"}, careless, gzipped))))
		r.ok(wire.Produce("t", 0, batch("e")))
		require.Equal(t, []string{"a", "b", "c", "d", "e"}, r.values())
		for when, want := range map[int64][2]int64{
			-1: {5, -1}, -2: {0, -1}, -3: {3, wire.BaseTime + 101}, 0: {0, wire.BaseTime}, wire.BaseTime + 2: {2, wire.BaseTime + 100}, wire.BaseTime + 102: {-1, -1},
		} {
			got := wire.Do[*kmsg.ListOffsetsResponse](r.Client, wire.ListOffsets("t", 0, when)).Topics[0].Partitions[0]
			require.Equal(t, want, [2]int64{got.Offset, got.Timestamp}, when)
		}
	})
}

func TestBadBatchesAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{Compact: true, MaxBatchBytes: 1000})
		edited := func(edits ...func(*kmsg.RecordBatch)) []byte { return wire.Batch([]string{"k=a", "k=b"}, edits...) }
		damaged := edited()
		damaged[len(damaged)-2] ^= 1
		sameOffset := func(b *kmsg.RecordBatch) { b.Records = bytes.Repeat(batch("k=a")[record.HeaderSize:], 2) }
		large := []string{"k=" + strings.Repeat("x", 1000)}
		for want, batches := range map[*kerr.Error][][]byte{
			kerr.CorruptMessage:  {damaged},
			kerr.MessageTooLarge: {wire.Batch(large), wire.Batch(large, gzipped)},
			kerr.InvalidTimestamp: {
				edited(func(b *kmsg.RecordBatch) { b.FirstTimestamp += 24 * 3600_000 }), edited(func(b *kmsg.RecordBatch) { b.FirstTimestamp = -9 }),
				edited(func(b *kmsg.RecordBatch) { b.Attributes = 1 << 3 }),
			},
			kerr.InvalidRecord: {
				nil, batch(), batch("no key"), slices.Concat(edited(), edited()), edited()[:70], edited(sameOffset), edited(sameOffset, gzipped),
				edited(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 3, 2 }), edited(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1, 0 }),
				edited(func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 5 }), edited(func(b *kmsg.RecordBatch) { b.FirstOffset = 1 }),
				edited(func(b *kmsg.RecordBatch) { b.Attributes = 1 << 5 }), edited(func(b *kmsg.RecordBatch) { b.Attributes = 1 << 6 }),
				edited(func(b *kmsg.RecordBatch) { b.Attributes = 1 }), edited(func(b *kmsg.RecordBatch) { b.Attributes = 7 }),
				edited(func(b *kmsg.RecordBatch) { b.Magic = 1 }), edited(func(b *kmsg.RecordBatch) { b.ProducerID = 5 }),
			},
		} {
			for i, b := range batches {
				require.Equal(t, want, r.Err(wire.Produce("t", 0, b)), i)
			}
		}
		r.refuses(kerr.UnknownTopicOrPartition, wire.Produce("t", 1, edited()))
		req := wire.Produce("t", 0, edited())
		req.Acks = 2
		r.refuses(kerr.InvalidRequiredAcks, req)
		require.Empty(t, r.values())
	})
}

func TestAnAcknowledgementMeansWhatSyncSays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		silent, one := wire.Produce("t", 0, batch("a")), wire.Produce("t", 0, batch("b"))
		silent.Acks, one.Acks = 0, 1
		clustertest.Must(r.Write(wire.Frame(silent)))
		require.EqualValues(t, 1, r.produce(one))
		r = r.powerCut()
		require.Equal(t, []string{"a", "b"}, r.values())

		silent.Topics[0].Topic = "missing"
		_, err := r.Try(silent)
		require.Error(t, err, "a failure with acks=0 hangs up")
	})
}

func TestFetchKeepsItsLimitsButAlwaysGetsOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{Partitions: 2})
		large := strings.Repeat("x", 100_000)
		r.ok(wire.Produce("t", 0, batch("a", large)), wire.Produce("t", 0, batch("c")), wire.Produce("t", 1, batch("d")))
		req := wire.Fetch("t", 0, 1)
		req.Topics = append(req.Topics, wire.Fetch("t", 1, 0).Topics...)
		req.MaxBytes = 1
		resp := wire.Do[*kmsg.FetchResponse](r.Client, req)
		require.Equal(t, []string{"a", large}, valuesIn(t, resp.Topics[0].Partitions[0].RecordBatches))
		second := resp.Topics[1].Partitions[0]
		require.Equal(t, []byte{}, second.RecordBatches)
		require.Equal(t, [2]int64{1, -1}, [2]int64{second.HighWatermark, int64(second.PreferredReadReplica)})

		r.refuses(kerr.OffsetOutOfRange, wire.Fetch("t", 0, 4))
		r.ok(wire.DeleteRecords("t", 0, 2))
		r.refuses(kerr.OffsetOutOfRange, wire.Fetch("t", 0, 1))
		req.SessionID, req.SessionEpoch = 5, 1
		r.refuses(kerr.FetchSessionIDNotFound, req)

		req = wire.Fetch("t", 0, 3)
		req.MaxWaitMillis = 5000
		began := time.Now()
		require.Empty(t, r.fetch(req).RecordBatches)
		require.Equal(t, 5*time.Second, time.Since(began))
		time.AfterFunc(time.Second, func() { clustertest.Put(t, clustertest.PartitionOf(t, r.topic, 0), "e") })
		require.Equal(t, []string{"e"}, valuesIn(t, r.fetch(req).RecordBatches))
		require.Equal(t, 6*time.Second, time.Since(began))
		synctest.Wait() // for the writer
	})
}

func TestFetchPassesWhatCompactionHasEmptied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{Compact: true})
		r.ok(wire.Produce("t", 0, batch("a=1", "b=2")), wire.Produce("t", 0, batch("b=3")))
		require.NoError(t, r.cluster.Maintain(t.Context()))
		require.Equal(t, []string{"1", "3"}, r.values())
		req := wire.Fetch("t", 0, 1)
		req.Topics[0].Partitions[0].PartitionMaxBytes = 1
		require.Equal(t, []string{"3"}, valuesIn(t, r.fetch(req).RecordBatches))
	})
}

func TestEpochsAgreeThroughAFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 3, partlog.TopicConfig{})
		epoch := func() int32 {
			return wire.Do[*kmsg.MetadataResponse](r.Client, wire.Metadata("t", false)).Topics[0].Partitions[0].LeaderEpoch
		}
		r.ok(wire.Produce("t", 0, batch("a")))
		first := epoch()
		r.cluster.Crash(clustertest.StatusOf(t, clustertest.PartitionOf(t, r.topic, 0)).Leader)
		r.ok(wire.Produce("t", 0, batch("b")))
		second := epoch()
		for offset, want := range []int32{first, second} {
			require.Equal(t, want, record.Batch(r.fetch(wire.Fetch("t", 0, int64(offset))).RecordBatches).Epoch())
			end := wire.Do[*kmsg.OffsetForLeaderEpochResponse](r.Client, &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
				{Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: second, LeaderEpoch: want}}},
			}}).Topics[0].Partitions[0]
			require.Equal(t, kmsg.OffsetForLeaderEpochResponseTopicPartition{LeaderEpoch: want, EndOffset: int64(offset) + 1}, end)
		}
		for believed, want := range map[int32]error{first: kerr.FencedLeaderEpoch, second: nil, second + 1: kerr.UnknownLeaderEpoch} {
			req := wire.Fetch("t", 0, 0)
			req.Topics[0].Partitions[0].CurrentLeaderEpoch = believed
			r.refuses(want, req)
		}
	})
}

func TestARepeatedBatchIsWrittenOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 3, partlog.TopicConfig{})
		p := r.producer("")
		r.ok(p.Produce("t", 0, 0, "a"))
		req := p.Produce("t", 0, 1, "b")
		r.cluster.LoseNextAck("t")
		r.refuses(kerr.RequestTimedOut, req)
		require.EqualValues(t, 1, r.produce(req))
		r.cluster.Crash(clustertest.StatusOf(t, clustertest.PartitionOf(t, r.topic, 0)).Leader)
		require.EqualValues(t, 1, r.produce(req))
		r = r.powerCut()
		require.EqualValues(t, 1, r.produce(req))
		r.refuses(kerr.OutOfOrderSequenceNumber, p.Produce("t", 0, 3, "gap"))
		require.Equal(t, []string{"a", "b"}, r.values())
	})
}

func TestFetchesThatReuseMemoryKeepTheirPartitionsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, req := newRig(t, 3, partlog.TopicConfig{Partitions: 4}), wire.Fetch("t", 0, 0)
		req.Topics = nil
		var want []string
		for n, size := range []int{50_000, 1, 50_000, 30_000} {
			want = append(want, strings.Repeat(string(rune('a'+n)), size))
			r.ok(wire.Produce("t", int32(n), batch(want[n])))
			req.Topics = append(req.Topics, wire.Fetch("t", int32(n), 0).Topics...)
		}
		for range 3 {
			var got []string
			for _, topic := range wire.Do[*kmsg.FetchResponse](r.Client, req).Topics {
				got = append(got, valuesIn(t, topic.Partitions[0].RecordBatches)...)
			}
			require.True(t, slices.Equal(want, got))
		}
	})
}
