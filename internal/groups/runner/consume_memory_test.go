package runner_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

// heapOfConsume is the memory that a Consume holds once it has come to rest.
func heapOfConsume(r *clustertest.GroupRig, g partlog.GroupConfig, h partlog.Handler) int64 {
	synctest.Wait()
	runtime.GC()
	before := clustertest.LiveHeap()
	stop := r.StartConsume(g, h)
	held := clustertest.LiveHeap() - before
	require.NoError(r.T, stop())
	return held
}

func TestRecordsThatWaitPinNoFinishedOnes(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Compression: partlog.LZ4}, func(t *testing.T, r *clustertest.GroupRig) {
		large := partlog.Record{Value: make([]byte, 128<<10)}
		for n := range 400 { // half wait for a retry, and half behind their key
			_, err := r.Produce(t.Context(), "jobs", partlog.Record{Key: []byte{byte(n / 2)}}, large)
			require.NoError(t, err)
		}
		held := heapOfConsume(r, partlog.GroupConfig{Workers: 2}, func(_ context.Context, job partlog.Record) error {
			if job.Key != nil {
				return clustertest.ErrPoison
			}
			return nil
		})
		require.Less(t, held, int64(5<<20))
	})
}

func TestStuckPartitionsDoNotEachHoldAFetch(t *testing.T) {
	const partitions = 360
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: partitions, Compression: partlog.LZ4}, func(t *testing.T, r *clustertest.GroupRig) {
		batch, value := make([]partlog.Record, 32), make([]byte, 16<<10)
		for i := range batch {
			batch[i].Value = value
		}
		for n := range partitions {
			_, err := r.Partition(n).Produce(t.Context(), batch...)
			require.NoError(t, err)
		}
		held := heapOfConsume(r, clustertest.OnJobs, func(context.Context, partlog.Record) error { return clustertest.ErrPoison })
		require.Less(t, held, int64(130<<20), "of 180 MiB")
	})
}
