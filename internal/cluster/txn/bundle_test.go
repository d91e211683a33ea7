package txn_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

// Of a crowd of callers, the first few go unbundled.
const crowd, unbundled = 24, 8

// withCrowd is a rig on one core with no garbage collector, where everybody who is ready runs while a bundle is forming.
func withCrowd(t *testing.T, cfg partlog.TopicConfig, test func(*testing.T, rig)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	withRig(t, one, cfg, func(t *testing.T, r rig) {
		r.commit(both("a=0"))
		synctest.Wait()
		test(t, r)
	})
}

// once writes the key n to "t" and "u", unless it is there.
func once(n int) partlog.Tx {
	return expecting(both(fmt.Sprint(n, "=1")), partlog.Expect{Topic: "t", Key: fmt.Append(nil, n)})
}

func together(call func(n int) error) []error {
	errs := make([]error, crowd)
	var callers sync.WaitGroup
	for n := range errs {
		if n == unbundled {
			synctest.Wait()
		}
		callers.Go(func() { errs[n] = call(n) })
	}
	callers.Wait()
	return errs
}

func (r rig) slowSyncs(fault func(vfs.Call) error) {
	r.Disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpSync {
			time.Sleep(time.Second)
		}
		return fault(call)
	})
}

func noFault(vfs.Call) error { return nil }

// unreadOffsets counts a topic's markers and aborted records, but for those of the rig's first transaction.
func (r rig) unreadOffsets(topic string) int {
	end := clustertest.StatusOf(r.T, clustertest.PartitionOf(r.T, r.topic(topic), 0)).HighWatermark
	return int(end) - len(strings.Fields(r.read(topic))) - 1
}

func TestTransactionsThatAreReadyTogetherShareTheirMarkers(t *testing.T) {
	for name, c := range map[string]struct {
		topics       partlog.TopicConfig
		valueBytes   int
		fewest, most int // markers
	}{
		"small":         {plain, 1, 1, crowd / 2},
		"lazy":          {lazy, 1, 1, crowd / 2},
		"compressed":    {partlog.TopicConfig{Compression: partlog.LZ4}, 1, 1, crowd / 2},
		"two at a time": {plain, 3 << 10, crowd / 2, crowd - 1},
		"large":         {plain, 9 << 10, crowd, crowd},
		"small batches": {partlog.TopicConfig{MaxBatchBytes: 1 << 10}, 300, crowd / 2, crowd - 1},
	} {
		t.Run(name, func(t *testing.T) {
			withCrowd(t, c.topics, func(t *testing.T, r rig) {
				r.slowSyncs(noFault)
				var txs [crowd]partlog.Tx
				var at [crowd][]partlog.Location
				require.Equal(t, make([]error, crowd), together(func(n int) (err error) {
					txs[n] = writing(to("t", fmt.Sprint(n, "a=1")), to("u", fmt.Sprint(n, "b=2"), fmt.Sprint(n, "c=3")),
						to("t", fmt.Sprint(n, "d=", strings.Repeat("4", c.valueBytes))))
					at[n], err = r.Transact(t.Context(), txs[n])
					return err
				}))
				for n, tx := range txs {
					for _, w := range tx.Then {
						for _, want := range w.Records {
							got := clustertest.Must(r.topic(w.Topic).Lookup(t.Context(), want.Key))
							require.Equal(t, want.Value, got.Value)
							require.Equal(t, got.Location, at[n][0])
							at[n] = at[n][1:]
						}
					}
				}
				require.GreaterOrEqual(t, r.unreadOffsets("t"), c.fewest)
				require.LessOrEqual(t, r.unreadOffsets("t"), c.most)
			})
		})
	}
}

func TestABundleThatIsAbortedFailsOnlyTheCallerAtFault(t *testing.T) {
	withCrowd(t, plain, func(t *testing.T, r rig) {
		const atFault = crowd - 2
		clustertest.Put(t, clustertest.EnsureTopic(t, r, "v", plain), "0")
		r.slowSyncs(func(call vfs.Call) error {
			if call.Op == vfs.OpWrite && strings.Contains(filepath.ToSlash(call.Path), "/v-0/") {
				return syscall.EMFILE
			}
			return nil
		})
		errs := together(func(n int) error {
			tx := once(n)
			if n == atFault {
				tx.Then = append(tx.Then, to("v", "b=1"))
			}
			return r.transact(t.Context(), tx)
		})
		r.Disk.Intercept(nil)
		for n, err := range errs {
			written := strings.Count(r.read("t"), fmt.Sprint(":", n, "="))
			if n == atFault {
				require.ErrorIs(t, err, syscall.EMFILE)
				require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
				require.Zero(t, written)
			} else {
				require.NoError(t, err)
				require.Equal(t, 1, written)
			}
		}
		require.Greater(t, r.unreadOffsets("t"), crowd+2, "others were aborted with it")
	})
}

func TestACallerThatLeavesABundleIsToldTheTruth(t *testing.T) {
	outcomes := map[string]bool{}
	for patience := time.Second / 2; !outcomes["committed"]; patience += time.Second {
		withCrowd(t, plain, func(t *testing.T, r rig) {
			const leaver = crowd - 1
			r.slowSyncs(noFault)
			var left, found error
			errs := together(func(n int) error {
				tx := once(n)
				if n != leaver {
					return r.transact(t.Context(), tx)
				}
				brief, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				left = r.transact(brief, tx)
				clear(tx.Then[0].Records[0].Value)
				_, found = r.topic("t").Lookup(t.Context(), tx.If[0].Key)
				return nil
			})
			require.Equal(t, make([]error, crowd), errs)
			for n := range leaver {
				require.Equal(t, 1, strings.Count(r.read("t"), fmt.Sprint(":", n, "=1")))
			}
			written := strings.Contains(r.read("t"), fmt.Sprint(":", leaver, "=1"))
			require.Equal(t, written, found == nil, "a Lookup after the call settles the doubt")
			switch {
			case left == nil:
				outcomes["committed"] = true
			case errors.Is(left, partlog.ErrUnknownOutcome):
				outcomes["unknown"] = true
			default:
				outcomes["aborted"] = true
				require.ErrorIs(t, left, context.DeadlineExceeded)
			}
			require.Equal(t, left == nil || errors.Is(left, partlog.ErrUnknownOutcome), written)
		})
	}
	require.Len(t, outcomes, 3)
}

func TestCallersDoNotWaitForTheirOwnBundleThatCannotBeMarked(t *testing.T) {
	withCrowd(t, plain, func(t *testing.T, r rig) {
		leader := r.partition("t").Replicas.Leader()
		r.slowSyncs(func(call vfs.Call) error { // no decision can be written, and after the batches nothing at all
			batchesAreIn := leader.Status().End > crowd
			if call.Op == vfs.OpWrite && strings.HasSuffix(call.Path, ".log") && (batchesAreIn || strings.Contains(call.Path, registry.TransactionsTopic)) {
				return syscall.EMFILE
			}
			return nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		for _, err := range together(func(n int) error { return r.transact(ctx, once(n)) }) {
			require.ErrorIs(t, err, syscall.EMFILE)
		}
		r.Disk.Intercept(nil)
		require.Equal(t, "0:a=0", r.read("t"))
	})
}

func TestCloseEndsABundleAsItDoesAnyTransaction(t *testing.T) {
	for pause := time.Second / 2; pause < 10*time.Second; pause += time.Second {
		withCrowd(t, plain, func(t *testing.T, r rig) {
			r.slowSyncs(noFault)
			closed := make(chan error)
			time.AfterFunc(pause, func() { closed <- r.Close() })
			for _, err := range together(func(n int) error { return r.transact(t.Context(), once(n)) }) {
				if err != nil {
					require.ErrorIs(t, err, partlog.ErrClosed)
					require.NotErrorIs(t, err, context.Canceled)
				}
			}
			require.NoError(t, <-closed)
		})
	}
}

func TestAPowerCutAtEveryDiskCallOfABundleLeavesEachTransactionWhole(t *testing.T) {
	for n, cut := int64(2), true; cut; n++ {
		withCrowd(t, plain, func(t *testing.T, r rig) {
			var luck *rand.Rand
			if n%2 == 1 {
				luck = rand.New(rand.NewPCG(uint64(n), 0))
			}
			r.slowSyncs(noFault)
			require.Equal(t, make([]error, crowd), together(func(n int) error { return r.transact(t.Context(), once(crowd+n)) })) // so bundling has begun
			came, before := cutAt(r.Disk, n/2, luck), r.unreadOffsets("t")
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			errs := together(func(n int) error { return r.transact(ctx, once(n)) })
			cut = came()
			r.Use(r.PowerCut())

			for caller, err := range errs {
				key := fmt.Sprint(":", caller, "=")
				written := strings.Count(r.read("t"), key)
				require.Equal(t, written, strings.Count(r.read("u"), key), "call %d", n/2)
				if err == nil {
					require.Equal(t, 1, written, "call %d", n/2)
				} else if written > 0 {
					require.Equal(t, 1, written, "call %d", n/2)
					require.ErrorIs(t, err, partlog.ErrUnknownOutcome, "call %d", n/2)
				}
			}
			if !cut {
				require.Less(t, r.unreadOffsets("t")-before, crowd/2)
			}
		})
	}
}

func BenchmarkTransact(b *testing.B) {
	for _, callers := range []int{1, 4, 16, 64} {
		b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
			c := clustertest.OpenDir(b, b.TempDir(), one)
			clustertest.EnsureTopic(b, c, "t", partlog.TopicConfig{Partitions: 16})
			var all sync.WaitGroup
			b.ResetTimer()
			for first := range callers {
				all.Go(func() {
					for n := first; n < b.N; n += callers {
						if _, err := c.Transact(b.Context(), writing(to("t", fmt.Sprint(n, "a=1"), fmt.Sprint(n, "b=2")))); err != nil {
							b.Error(err)
						}
					}
				})
			}
			all.Wait()
		})
	}
}
