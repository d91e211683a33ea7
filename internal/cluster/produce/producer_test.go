package produce_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

var smallBuffer = partlog.ProducerConfig{BufferBytes: 8 << 10}

func TestLoneSendGoesOutByItself(t *testing.T) {
	withSendRig(t, 1, partlog.ProducerConfig{}, func(t *testing.T, r *sendRig) {
		began := time.Now()
		r.send(1, "a")
		synctest.Wait()
		r.requireWritten(1, []string{"a"})
		require.Zero(t, time.Since(began))
	})
}

func TestSendsDuringAWriteShareBatchesOfBoundedSize(t *testing.T) {
	withSendRig(t, 1, partlog.ProducerConfig{BatchBytes: 1 << 10}, func(t *testing.T, r *sendRig) {
		resume := r.stallSyncs("t-0")
		r.send(0, clustertest.Numbered(0, 1)...)
		synctest.Wait()
		r.send(0, clustertest.Numbered(1, 200)...)
		resume()
		r.flush()
		r.requireWritten(0, clustertest.Numbered(0, 200))
		var sizes []int
		for batch, err := range r.topic.TailBatches(t.Context(), partlog.Earliest(), 1) {
			require.NoError(t, err)
			if sizes = append(sizes, len(batch)); batch[len(batch)-1].Offset == 199 {
				break
			}
		}
		require.Len(t, sizes, 4, "the first alone, then 2,200 bytes in batches of 1 KiB")
		require.Equal(t, 1, sizes[0])
	})
}

func TestSendKeepsNoSliceAndStampsEachRecordWhenItIsSent(t *testing.T) {
	withSendRig(t, 1, partlog.ProducerConfig{}, func(t *testing.T, r *sendRig) {
		require.NoError(t, r.AlterTopic(t.Context(), "t", func(c *partlog.TopicConfig) { c.Compression = partlog.Snappy }))
		resume := r.stallSyncs("t-0")
		began, shared := time.Now(), []byte{0, 0}
		for i := range 5 {
			shared[0], shared[1] = 0, byte(i)
			sent := partlog.Record{Key: shared, Value: shared, Headers: []partlog.Header{{Key: "h", Value: shared}}}
			require.NoError(t, r.producer.Send(t.Context(), "t", sent, nil))
			shared[0], shared[1] = 0xff, 0xff
			time.Sleep(time.Second)
		}
		resume()
		r.flush()
		for i := range int64(5) {
			got, err := clustertest.PartitionOf(t, r.topic, 0).Get(t.Context(), i)
			require.NoError(t, err)
			want := []byte{0, byte(i)}
			require.Equal(t, [][]byte{want, want, want}, [][]byte{got.Key, got.Value, got.Headers[0].Value})
			require.Equal(t, time.Duration(i)*time.Second, got.Time.Sub(began))
		}
	})
}

func TestSendRefusesAtOnceEvenWhenTheBufferIsFull(t *testing.T) {
	withSendRig(t, 1, smallBuffer, func(t *testing.T, r *sendRig) {
		clustertest.EnsureTopic(t, r, "tiny", partlog.TopicConfig{MaxBatchBytes: 1 << 10})
		clustertest.EnsureTopic(t, r, "compacted", partlog.TopicConfig{Compact: true})
		send := func(topic string, record partlog.Record) error {
			return r.producer.Send(t.Context(), topic, record, r.note("refused"))
		}
		require.ErrorIs(t, send("t", partlog.Record{Time: time.Unix(-5, 0)}), partlog.ErrInvalid)
		const fills = 1<<10 - 61 - 9 // a batch's header, and this record's framing
		require.NoError(t, r.producer.Send(t.Context(), "tiny", partlog.Record{Value: make([]byte, fills)}, nil))
		r.flush()

		resume := r.stallSyncs("t-0")
		big := strings.Repeat("x", 8000)
		r.send(0, big)
		require.ErrorIs(t, send("tiny", partlog.Record{Value: make([]byte, fills+1)}), partlog.ErrTooLarge)
		err := send("t", partlog.Record{Value: make([]byte, 8<<10)})
		require.ErrorIs(t, err, partlog.ErrTooLarge)
		require.ErrorContains(t, err, "BufferBytes")
		require.ErrorIs(t, send("missing", partlog.Record{}), partlog.ErrNotFound)
		require.ErrorIs(t, send("compacted", partlog.Record{}), partlog.ErrInvalid)
		require.ErrorIs(t, send("t", partlog.Record{Key: []byte{2}}), partlog.ErrInvalid)
		resume()
		r.flush()
		r.requireWritten(0, []string{big})

		for _, bad := range []partlog.ProducerConfig{{BufferBytes: -1}, {BatchBytes: -1}} {
			_, err = r.NewProducer(bad)
			require.ErrorIs(t, err, partlog.ErrInvalid)
		}
	})
}

func TestStalledPartitionHoldsUpNoOtherUntilTheBufferIsFull(t *testing.T) {
	withSendRig(t, 1, smallBuffer, func(t *testing.T, r *sendRig) {
		resume := r.stallSyncs("t-0")
		r.send(0, "0")
		r.send(1, clustertest.Numbered(0, 2000)...)
		synctest.Wait()
		r.requireWritten(1, clustertest.Numbered(0, 2000))

		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		accepted := 1
		for ; accepted < 2000; accepted++ {
			v := fmt.Sprint(accepted)
			if err := r.producer.Send(brief, "t", partlog.Record{Value: []byte(v)}, r.note(v)); err != nil {
				require.ErrorIs(t, err, context.DeadlineExceeded)
				break
			}
		}
		require.InDelta(t, 250, accepted, 150)
		require.ErrorIs(t, r.producer.Flush(brief), context.DeadlineExceeded)
		waiting := pendingCall(t, func() error { return r.trySend(0, "last", r.note("last")) })
		resume()
		require.NoError(t, <-waiting)
		r.flush()
		r.requireWritten(0, append(clustertest.Numbered(0, accepted), "last"))
	})
}

func TestSmallSendsDoNotOvertakeALargeOneThatWaits(t *testing.T) {
	withSendRig(t, 1, smallBuffer, func(t *testing.T, r *sendRig) {
		resume, big := r.stallSyncs("t-0"), strings.Repeat("x", 7000)
		r.send(0, "first")
		large := pendingCall(t, func() error { return r.trySend(0, big, r.note(big)) })
		small := pendingCall(t, func() error { return r.trySend(0, "small", r.note("small")) })
		resume()
		require.NoError(t, <-large)
		require.NoError(t, <-small)
		r.flush()
		r.requireWritten(0, []string{"first", big, "small"})
	})
}

func TestFlushWaitsForEarlierSendsAndTheirDonesOnly(t *testing.T) {
	withSendRig(t, 1, partlog.ProducerConfig{}, func(t *testing.T, r *sendRig) {
		gate := make(chan struct{})
		require.NoError(t, r.trySend(0, "a", func(partlog.Location, error) { <-gate }))
		flushed := pendingCall(t, func() error { return r.producer.Flush(t.Context()) })
		r.send(0, "b")
		synctest.Wait()
		require.Equal(t, []string{"a", "b"}, r.stored(0), "a done that blocks holds up no write")
		require.Empty(t, r.heard(), "but it does hold up its partition's later dones")
		r.stallSyncs("t-1")
		r.send(1, "later")
		close(gate)
		require.NoError(t, <-flushed)
	})
}

func TestDoneMaySendIntoAFullBufferAndFlush(t *testing.T) {
	withSendRig(t, 1, smallBuffer, func(t *testing.T, r *sendRig) {
		const count = 600
		echo := strings.Repeat("x", 6000)
		var deep func(depth int) error
		deep = func(depth int) error {
			if depth > 0 {
				return deep(depth - 1)
			}
			return r.trySend(0, echo, r.note(echo))
		}
		for i := range count {
			require.NoError(t, r.trySend(0, "call", func(partlog.Location, error) {
				if assert.NoError(t, deep(i%100)); i%10 == 0 {
					assert.NoError(t, r.producer.Flush(t.Context()))
				}
			}))
		}
		require.Len(t, r.heard(), count)
		require.Len(t, r.stored(0), 2*count)
	})
}

func TestDoneMayCloseTheProducerAndTheCluster(t *testing.T) {
	withSendRig(t, 1, partlog.ProducerConfig{}, func(t *testing.T, r *sendRig) {
		require.NoError(t, r.trySend(0, "a", func(partlog.Location, error) {
			assert.NoError(t, r.trySend(0, "b", r.note("b")))
			assert.NoError(t, r.producer.Close(t.Context()))
			assert.ErrorIs(t, r.trySend(0, "c", r.note("c")), partlog.ErrClosed)
			assert.NoError(t, r.Close())
		}))
		heard := r.heard()
		require.Len(t, heard, 1)
		require.NoError(t, heard[0].err)
		require.EqualValues(t, 1, heard[0].at.Offset)
	})
}

func TestProducerCloseFlushesAndRefusesWaitingSends(t *testing.T) {
	withSendRig(t, 1, smallBuffer, func(t *testing.T, r *sendRig) {
		resume, big := r.stallSyncs("t-0"), strings.Repeat("x", 7000)
		r.send(0, big)
		waiting := pendingCall(t, func() error { return r.trySend(0, big, r.note("refused")) })
		closed := pendingCall(t, func() error { return r.producer.Close(t.Context()) })
		require.ErrorIs(t, <-waiting, partlog.ErrClosed)
		resume()
		require.NoError(t, <-closed)
		r.requireWritten(0, []string{big})
		require.NoError(t, r.producer.Close(t.Context()))
		require.ErrorIs(t, r.producer.Flush(t.Context()), partlog.ErrClosed)
	})
}

func TestProducerFollowsTopicsThatChange(t *testing.T) {
	withSendRig(t, 1, partlog.ProducerConfig{}, func(t *testing.T, r *sendRig) {
		resume := r.stallSyncs("t-0")
		r.send(0, "in flight")
		synctest.Wait()
		r.send(0, "queued")
		deleted := pendingCall(t, func() error { return r.DeleteTopic(t.Context(), "t") })
		resume()
		require.NoError(t, <-deleted)
		heard := r.heard()
		require.Len(t, heard, 2)
		require.ErrorIs(t, heard[1].err, partlog.ErrNotFound)
		require.ErrorIs(t, r.trySend(0, "gone", nil), partlog.ErrNotFound)

		r.topic = clustertest.EnsureTopic(t, r, "t", partlog.TopicConfig{Partitioner: firstByteRouter{}})
		r.send(0, "anew")
		r.flush()
		r.requireWritten(0, []string{"anew"})

		require.NoError(t, r.AlterTopic(t.Context(), "t", func(c *partlog.TopicConfig) { c.Partitions, c.MaxBatchBytes = 3, 1<<10 }))
		require.ErrorIs(t, r.trySend(2, strings.Repeat("x", 1<<10), nil), partlog.ErrTooLarge)
		r.send(2, clustertest.Numbered(0, 500)...)
		r.flush()
		r.requireWritten(2, clustertest.Numbered(0, 500))
	})
}

func TestConcurrentSendersKeepTheirOwnOrder(t *testing.T) {
	withSendRig(t, 1, smallBuffer, func(t *testing.T, r *sendRig) {
		const senders, each = 8, 300
		var all sync.WaitGroup
		for id := range byte(senders) {
			all.Go(func() {
				for i, v := range clustertest.Numbered(0, each) {
					assert.NoError(t, r.producer.Send(t.Context(), "t", partlog.Record{Key: []byte{id % 2, id}, Value: []byte(v)}, r.note(v)))
					if i%50 == int(id) {
						assert.NoError(t, r.producer.Flush(t.Context()))
					}
				}
			})
		}
		all.Wait()
		r.flush()
		require.Len(t, r.heard(), senders*each)
		for id := range byte(senders) {
			var got []string
			for record, err := range r.topic.Read(t.Context(), partlog.Earliest()) {
				if require.NoError(t, err); bytes.Equal(record.Key, []byte{id % 2, id}) {
					got = append(got, string(record.Value))
				}
			}
			require.Equal(t, clustertest.Numbered(0, each), got)
		}
	})
}
