package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/record"
)

func TestOneGoroutineHasManyBatchesInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{Brokers: 3})
		topic, err := c.EnsureTopic(t.Context(), "t", partlog.TopicConfig{MinISR: 1})
		require.NoError(t, err)
		p := (*hidden.Of(topic)).State().Partitions[0]
		resume := c.Stall(p.Replicas.State().Replicas[1])
		began, appends := time.Now(), make([]engine.Append, 5)
		for i := range appends {
			appends[i].Start(t.Context(), p, batchOf(t, "x"), partition.Target{})
		}
		synctest.Wait()
		status, err := p.Status()
		require.NoError(t, err)
		require.Zero(t, time.Since(began), "Start waited for the stalled follower")
		require.EqualValues(t, 5, status.Ends[status.Leader])
		require.Zero(t, status.HighWatermark)

		c.Crash(status.Leader)
		resume()
		for i := range appends {
			at, err := appends[i].Await(t.Context())
			require.NoError(t, err)
			require.EqualValues(t, i, at.Offset)
		}
		_, end, err := p.Reader.Bounds(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 5, end.Offset, "a batch was written twice")
	})
}

func batchOf(t *testing.T, value string) record.Batch {
	var b record.Builder
	require.NoError(t, b.Add(&record.Record{Value: []byte(value)}, time.Now(), record.MaxBatchBytes))
	return clustertest.Must(b.Finish(record.None, nil))
}

func TestAttemptThatHistoryHasForgottenIsNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{Brokers: 4})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		p := clustertest.PartitionOf(t, topic, 0)
		clustertest.Put(t, p, "a")
		var late engine.Append
		late.Start(t.Context(), (*hidden.Of(topic)).State().Partitions[0], batchOf(t, "once"), partition.Target{})
		synctest.Wait()
		c.Crash(0)
		clustertest.PutEach(t, p, "b", "c")
		require.NoError(t, p.DeleteBefore(t.Context(), 3))
		c.Crash(1)
		c.Crash(2)
		c.Restart(2)
		c.Restart(1)
		_, err := late.Await(t.Context())
		require.ErrorIs(t, err, partlog.ErrUnknownOutcome)
		require.Equal(t, []string{"c"}, clustertest.ValuesOf(t, p))
	})
}
