package runner

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/record"
)

var errBad = errors.New("bad record")

func succeed(context.Context, record.Record) error { return nil }

func failAt(offset int64, handled *atomic.Int64) Handler {
	return func(_ context.Context, r record.Record) error {
		if r.Partition == 0 && r.Offset == offset {
			return errBad
		}
		handled.Add(1)
		return nil
	}
}

func TestKeysStayInOrderAndARevokedLaneLeavesNoHoles(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			rnd := rand.New(rand.NewPCG(seed, 0))
			workers, keys := 1+rnd.IntN(8), 1+rnd.IntN(12)
			s := &fakeSource{lengths: []int{400, 400}, key: keysModulo(keys)}
			revokeAt := time.Duration(rnd.IntN(100)) * time.Millisecond
			var mu sync.Mutex
			var handled [2]int
			running, turns := 0, map[string]int{}
			stop := start(t, Config{Workers: workers}, s, func(_ context.Context, r record.Record) error {
				line := fmt.Sprintf("%d %s", r.Partition, r.Key)
				mu.Lock()
				running++
				assert.LessOrEqual(t, running, workers)
				assert.Equal(t, int(r.Offset)/keys, turns[line])
				pause, fail := time.Duration(rnd.IntN(5))*time.Millisecond, rnd.IntN(20) == 0
				mu.Unlock()
				time.Sleep(pause)
				mu.Lock()
				defer mu.Unlock()
				running--
				if fail {
					return errBad
				}
				turns[line]++
				handled[r.Partition]++
				return nil
			})
			time.Sleep(revokeAt)
			s.lanes[0].Revoke()
			<-s.lanes[0].Done()
			atHandOver := s.commit(0)
			time.Sleep(time.Hour)
			require.NoError(t, stop())
			require.Equal(t, [2]int{atHandOver, 400}, handled, "seed %d", seed)
			require.Equal(t, 400, s.commit(1))
		})
	}
}

func TestFailingRecordHoldsBackOnlyWhatMustFollowIt(t *testing.T) {
	for name, c := range map[string]struct {
		workers int
		key     func(int) []byte
		ahead   int
	}{
		"one worker": {1, nil, 0},
		"one key":    {4, keysModulo(1), 0},
		"two keys":   {4, keysModulo(2), runAhead / 2},
		"nil keys":   {4, nil, runAhead - 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var handled atomic.Int64
				s := &fakeSource{lengths: []int{3 * runAhead, 50}, key: c.key}
				stop := start(t, Config{Workers: c.workers}, s, failAt(5, &handled))
				require.EqualValues(t, 5+c.ahead+50, handled.Load())
				require.Equal(t, 5, s.commit(0))

				began := time.Now()
				require.NoError(t, stop())
				require.Zero(t, time.Since(began), "a shutdown waits for no retry")
			})
		})
	}
}

func TestMemoryIsBoundedAndStuckPartitionsStarveNoOther(t *testing.T) {
	for name, value := range map[string][]byte{"records": nil, "bytes": make([]byte, 1<<20)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &fakeSource{value: value, key: keysModulo(1)}
				for range 20 {
					s.lengths = append(s.lengths, 2*runAhead)
				}
				stop := start(t, Config{Workers: 2}, s, func(_ context.Context, r record.Record) error {
					if r.Partition > 0 {
						return errBad
					}
					return nil
				})
				require.Equal(t, 2*runAhead, s.commit(0))
				held := s.pushed - 2*runAhead - len(s.lanes)
				require.LessOrEqual(t, held, maxRecords)
				require.LessOrEqual(t, int64(held)*int64(len(value)), int64(maxBytes))
				require.NoError(t, stop())
			})
		})
	}
}

func TestHandlersNeverWaitForCommitsAndALaneIsDoneOnlyOnceCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		var commits, handled atomic.Int64
		s := &fakeSource{lengths: []int{5000}, onCommit: func(context.Context) error { commits.Add(1); <-gate; return nil }}
		stop := start(t, Config{}, s, failAt(-1, &handled))
		require.EqualValues(t, 5000, handled.Load())
		s.lanes[0].Skip(record.Position{Topic: "t", Offset: 5007})
		s.lanes[0].Revoke()
		require.False(t, isDone(s.lanes[0]))
		close(gate)
		require.True(t, isDone(s.lanes[0]))
		require.Equal(t, 5007, s.commit(0))
		require.EqualValues(t, 2, commits.Load())
		require.NoError(t, stop())
	})
}

func TestStuckHandlerLosesItsLaneAfterDrainAndItsWorkerIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, contexts := make(chan struct{}), make(chan context.Context, 1)
		s := &fakeSource{lengths: []int{10, 100}}
		stop := start(t, Config{Drain: time.Minute}, s, func(ctx context.Context, r record.Record) error {
			if r.Partition == 0 && r.Offset == 3 {
				contexts <- ctx
				<-gate
			}
			return nil
		})
		stuck := <-contexts
		s.lanes[0].Revoke()
		time.Sleep(time.Minute - time.Nanosecond)
		require.False(t, isDone(s.lanes[0]))
		require.NoError(t, stuck.Err())
		time.Sleep(time.Nanosecond)
		require.True(t, isDone(s.lanes[0]))
		require.Error(t, stuck.Err())

		time.Sleep(cancelGrace)
		require.Equal(t, 100, s.commit(1))
		close(gate)
		require.Equal(t, 3, s.commit(0), "the late result is ignored")
		require.NoError(t, stop())
	})
}

func TestShutdownLetsHandlersFinishForUpToDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &fakeSource{lengths: []int{1, 1, 1}}
		stop := start(t, Config{Workers: 3, MaxAttempts: 1, DeadLetter: "dead"}, s, func(ctx context.Context, r record.Record) error {
			time.Sleep(time.Second)
			switch r.Partition {
			case 1:
				return errBad
			case 2:
				<-ctx.Done()
			}
			return ctx.Err()
		})
		began := time.Now()
		require.NoError(t, stop())
		require.Equal(t, 30*time.Second, time.Since(began))
		require.Equal(t, map[int64]int64{0: 1}, s.committed)
		require.Empty(t, s.letters, "errors during a shutdown are not attempts")
	})
}

func TestNoRecordStartsAfterAHandlerHasCancelledOrClosed(t *testing.T) {
	for _, want := range []error{nil, record.ErrClosed} {
		ctx, cancel := context.WithCancel(t.Context())
		closed := make(chan struct{})
		var handled atomic.Int64
		err := Run(ctx, named(Config{Closed: closed}), &fakeSource{lengths: []int{100}}, func(context.Context, record.Record) error {
			if n := handled.Add(1); n == 10 && want == nil {
				cancel()
			} else if n == 10 {
				close(closed)
			}
			return nil
		})
		cancel()
		require.ErrorIs(t, err, want)
		require.EqualValues(t, 10, handled.Load())
	}
}

func BenchmarkEmptyHandler(b *testing.B) {
	for _, workers := range []int{1, 8} {
		b.Run(fmt.Sprint("workers=", workers), func(b *testing.B) {
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			var handled atomic.Int64
			b.ReportAllocs()
			s := &fakeSource{lengths: []int{b.N, b.N, b.N, b.N}, key: keysModulo(1000)}
			require.NoError(b, Run(ctx, named(Config{Workers: workers}), s, func(context.Context, record.Record) error {
				if handled.Add(1) == int64(b.N) {
					cancel()
				}
				return nil
			}))
		})
	}
}
