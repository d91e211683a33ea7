package produce_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

func TestProducerKeepsOrderThroughFailovers(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withSendRig(t, 3, partlog.ProducerConfig{BatchBytes: 200}, func(t *testing.T, r *sendRig) {
				random, sent := rand.New(rand.NewPCG(seed, 0)), 0
				send := func() {
					n := 1 + random.IntN(60)
					r.send(0, clustertest.Numbered(sent, sent+n)...)
					sent += n
				}
				for range 8 {
					// A stalled follower leaves a batch appended but not committed when its leader dies.
					leader := clustertest.StatusOf(t, clustertest.PartitionOf(t, r.topic, 0)).Leader
					resume := r.Stall((leader + 1 + random.IntN(2)) % 3)
					if send(); random.IntN(2) == 0 {
						synctest.Wait()
					}
					resume()
					r.Crash(leader)
					send()
					r.Restart(leader)
				}
				r.flush()
				r.requireWritten(0, clustertest.Numbered(0, sent))
			})
		})
	}
}

func TestProducerRewritesABatchThatDiedWithItsLeader(t *testing.T) {
	withSendRig(t, 3, partlog.ProducerConfig{BatchBytes: 100}, func(t *testing.T, r *sendRig) {
		leader := clustertest.StatusOf(t, clustertest.PartitionOf(t, r.topic, 0)).Leader
		resume := []func(){r.Stall((leader + 1) % 3), r.Stall((leader + 2) % 3)}
		r.send(0, clustertest.Numbered(0, 5)...)
		require.Empty(t, r.heard())
		require.EqualValues(t, 1, clustertest.StatusOf(t, clustertest.PartitionOf(t, r.topic, 0)).Ends[leader])
		crashed := make(chan struct{})
		go func() {
			defer close(crashed)
			r.Crash(leader)
		}()
		synctest.Wait()
		resume[0]()
		resume[1]()
		<-crashed
		r.flush()
		r.requireWritten(0, clustertest.Numbered(0, 5))
	})
}

func TestDoneTellsWrittenUnknownAndNotWrittenApart(t *testing.T) {
	withSendRig(t, 3, partlog.ProducerConfig{}, func(t *testing.T, r *sendRig) {
		r.LoseNextAck("t")
		r.send(0, "unknown")
		r.flush()
		r.Crash(1)
		r.Crash(2)
		r.send(0, "refused", "refused too")
		r.flush()
		r.Restart(1)
		r.send(0, "written")
		r.flush()

		heard := r.heard()
		require.Len(t, heard, 4)
		for i, want := range []error{partlog.ErrUnknownOutcome, partlog.ErrNotEnoughReplicas, partlog.ErrNotEnoughReplicas} {
			require.ErrorIs(t, heard[i].err, want)
			require.Equal(t, i == 0, errors.Is(heard[i].err, partlog.ErrUnknownOutcome))
			require.EqualValues(t, -1, heard[i].at.Offset)
		}
		require.NoError(t, heard[3].err)
		require.EqualValues(t, 1, heard[3].at.Offset)
		require.Equal(t, []string{"unknown", "written"}, r.stored(0))
	})
}

func TestFlushReturnsTheFirstFailureThatNoDoneHeardOnce(t *testing.T) {
	withSendRig(t, 1, partlog.ProducerConfig{}, func(t *testing.T, r *sendRig) {
		r.LoseNextAck("t")
		require.NoError(t, r.trySend(0, "a", nil))
		synctest.Wait()
		require.NoError(t, r.StopBroker(t.Context(), 0))
		require.NoError(t, r.trySend(0, "b", nil))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, r.producer.Flush(ended), context.Canceled)
		require.ErrorIs(t, r.producer.Flush(t.Context()), partlog.ErrUnknownOutcome)
		r.flush()
	})
}

func TestFailureOfASendDuringAFlushIsLeftForTheNext(t *testing.T) {
	withSendRig(t, 1, partlog.ProducerConfig{}, func(t *testing.T, r *sendRig) {
		r.LoseNextAck("t")
		require.NoError(t, r.trySend(1, "early", nil))
		synctest.Wait()
		resume := r.stallSyncs("t-0")
		r.send(0, "slow")
		flushed := pendingCall(t, func() error { return r.producer.Flush(t.Context()) })
		r.LoseNextAck("t")
		require.NoError(t, r.trySend(1, "late", nil))
		synctest.Wait()
		resume()
		require.ErrorIs(t, <-flushed, partlog.ErrUnknownOutcome)
		require.ErrorIs(t, r.producer.Close(t.Context()), partlog.ErrUnknownOutcome)
	})
}

func TestOfflinePartitionFailsItsWholeQueueAfterOneWait(t *testing.T) {
	withSendRig(t, 1, partlog.ProducerConfig{BatchBytes: 100}, func(t *testing.T, r *sendRig) {
		r.Crash(0)
		began := time.Now()
		r.send(0, clustertest.Numbered(0, 50)...)
		r.flush()
		require.Equal(t, 10*time.Second, time.Since(began))
		heard := r.heard()
		require.Len(t, heard, 50)
		for _, o := range heard {
			require.ErrorIs(t, o.err, partlog.ErrNotEnoughReplicas)
		}
	})
}

func TestClosingEndsWhatIsUnwritten(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *sendRig){
		"the cluster": func(t *testing.T, r *sendRig) {
			require.NoError(t, r.Close())
			_, err := r.NewProducer(partlog.ProducerConfig{})
			require.ErrorIs(t, err, partlog.ErrClosed)
		},
		"the producer, out of time": func(t *testing.T, r *sendRig) {
			brief, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			require.ErrorIs(t, r.producer.Close(brief), context.DeadlineExceeded)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withSendRig(t, 3, smallBuffer, func(t *testing.T, r *sendRig) {
				r.Stall((clustertest.StatusOf(t, clustertest.PartitionOf(t, r.topic, 0)).Leader + 1) % 3)
				r.send(0, "appended")
				synctest.Wait()
				r.send(0, "queued")
				waiting := pendingCall(t, func() error { return r.trySend(0, strings.Repeat("x", 7000), r.note("refused")) })
				end(t, r)
				require.ErrorIs(t, <-waiting, partlog.ErrClosed)
				heard := r.heard()
				require.Len(t, heard, 2)
				require.ErrorIs(t, heard[0].err, partlog.ErrUnknownOutcome)
				require.ErrorIs(t, heard[1].err, partlog.ErrClosed)
				require.NotErrorIs(t, heard[1].err, partlog.ErrUnknownOutcome)
				require.ErrorIs(t, r.trySend(0, "late", nil), partlog.ErrClosed)
			})
		})
	}
}

func TestClusterCloseEndsASendThatWaitsBehindABlockedDone(t *testing.T) {
	withSendRig(t, 1, smallBuffer, func(t *testing.T, r *sendRig) {
		gate := make(chan struct{})
		defer close(gate)
		require.NoError(t, r.trySend(0, "a", func(partlog.Location, error) { <-gate }))
		waiting := pendingCall(t, func() error { return r.trySend(0, strings.Repeat("x", 7000), nil) })
		require.NoError(t, r.Close())
		require.ErrorIs(t, <-waiting, partlog.ErrClosed)
	})
}

func TestProduceAtWritesOnlyAtTheEnd(t *testing.T) {
	withSendRig(t, 3, partlog.ProducerConfig{}, func(t *testing.T, r *sendRig) {
		p := clustertest.PartitionOf(t, r.topic, 0)
		_, err := p.ProduceAt(t.Context(), 0, clustertest.WithValues("a", "b")...)
		require.NoError(t, err)
		for next, want := range map[int64]error{-1: partlog.ErrInvalid, 0: partlog.ErrConflict, 1: partlog.ErrConflict, 3: partlog.ErrConflict} {
			at, err := p.ProduceAt(t.Context(), next, clustertest.WithValues("wrong")...)
			require.ErrorIs(t, err, want)
			require.EqualValues(t, -1, at[0].Offset)
		}
		results := make(chan error)
		for range 8 {
			go func() {
				_, err := p.ProduceAt(t.Context(), 2, clustertest.WithValues("c")...)
				results <- err
			}()
		}
		winners := 0
		for range 8 {
			if err := <-results; err == nil {
				winners++
			} else {
				assert.ErrorIs(t, err, partlog.ErrConflict)
			}
		}
		require.Equal(t, 1, winners)
		require.Equal(t, []string{"a", "b", "c"}, r.stored(0))
	})
}

func TestProduceAtWritesExactlyOnceAcrossARestart(t *testing.T) {
	withSendRig(t, 3, partlog.ProducerConfig{}, func(t *testing.T, r *sendRig) {
		produceAt := func(ctx context.Context, next int64, value string) error {
			_, err := clustertest.PartitionOf(t, r.topic, 0).ProduceAt(ctx, next, clustertest.WithValues(value)...)
			return err
		}
		restart := func() {
			r.Cluster = r.PowerCut()
			r.topic = clustertest.EnsureTopic(t, r, "t", partlog.TopicConfig{Partitioner: firstByteRouter{}})
		}
		r.LoseNextAck("t")
		require.ErrorIs(t, produceAt(t.Context(), 0, "kept"), partlog.ErrUnknownOutcome)
		restart()
		require.ErrorIs(t, produceAt(t.Context(), 0, "kept"), partlog.ErrConflict)

		// Only the leader has this one, and its disk is replaced.
		leader := clustertest.StatusOf(t, clustertest.PartitionOf(t, r.topic, 0)).Leader
		r.Stall((leader + 1) % 3)
		r.Stall((leader + 2) % 3)
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, produceAt(brief, 1, "lost"), partlog.ErrUnknownOutcome)
		require.NoError(t, r.Close())
		clustertest.RemoveTree(t, r.disk, clustertest.ReplicaDir(leader, "t-0"))
		restart()
		require.NoError(t, produceAt(t.Context(), 1, "lost"))
		require.Equal(t, []string{"kept", "lost"}, r.stored(0))
	})
}
