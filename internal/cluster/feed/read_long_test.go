package feed_test

import (
	"iter"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

const (
	longRecords = 40_000 // enough for Read to run ahead of its loop, several times over
	longPadding = 400
	longHalf    = longRecords / 2
)

var longTopic = partlog.TopicConfig{SegmentBytes: 3 << 20}

func longValue(n int) string { return "<" + strconv.Itoa(n) + ">" + clustertest.Kibibyte[:longPadding] }

func longPartition(t *testing.T, c clustertest.TopicEnsurer) *partlog.Partition {
	p := clustertest.PartitionOf(t, clustertest.EnsureTopic(t, c, "t", longTopic), 0)
	values := make([]string, 100)
	for first := 0; first < longRecords; first += len(values) {
		for i := range values {
			values[i] = longValue(first + i)
		}
		clustertest.Put(t, p, values...)
	}
	return p
}

// readLong checks each record, calls at when the read has gone as far ahead as it will, and says where it ended.
func readLong(t *testing.T, records iter.Seq2[partlog.Record, error], offset int, at func()) (int, error) {
	next := 0
	for r, err := range records {
		if err != nil {
			return next, err
		}
		if string(r.Value) != longValue(next) || r.Offset != int64(next) {
			require.Failf(t, "out of order", "%.10q at offset %d, expected %d", r.Value, r.Offset, next)
		}
		if next++; next == offset {
			synctest.Wait()
			at()
		}
	}
	return next, nil
}

func TestLongReadRunsAheadOfItsLoopButNotFar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clustertest.OpenOn(t, vfs.NewMem(), partlog.Options{})
		p := longPartition(t, c)
		var mostAhead int64
		for r, err := range p.Read(t.Context(), partlog.Earliest()) {
			if err != nil || r.Offset%500 == 0 {
				require.NoError(t, err)
				synctest.Wait()
				ahead := (c.Stats().RecordsOut - r.Offset) * longPadding
				require.LessOrEqual(t, ahead, min(5<<20, 2*r.Offset*longPadding+1<<20), "at offset %d", r.Offset)
				mostAhead = max(mostAhead, ahead)
			}
		}
		require.Greater(t, mostAhead, int64(2<<20))
		require.EqualValues(t, longRecords, c.Stats().RecordsOut, "nothing is read twice")
	})
}

func TestLongReadTouchesNoFileAfterItsLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clustertest.OpenOn(t, vfs.NewMem(), partlog.Options{})
		p := longPartition(t, c)
		for stop := int64(1000); stop < longHalf/2; stop += 500 {
			for r, err := range p.Read(t.Context(), partlog.Earliest()) {
				if err != nil || r.Offset == stop {
					break
				}
			}
			read := c.Stats().RecordsOut
			synctest.Wait()
			require.Equal(t, read, c.Stats().RecordsOut, "stopped at %d", stop)
		}
	})
}

func TestLongReadGivesAllBeforeDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		longPartition(t, c)
		require.NoError(t, c.Close())
		clustertest.FlipIn(t, disk, clustertest.ReplicaDir(0, "t-0"), longValue(longHalf))
		p := clustertest.PartitionOf(t, clustertest.EnsureTopic(t, clustertest.OpenOn(t, disk, partlog.Options{}), "t", longTopic), 0)
		next, err := readLong(t, p.Read(t.Context(), partlog.Earliest()), 0, nil)
		require.ErrorIs(t, err, partlog.ErrCorrupt)
		require.Equal(t, longHalf, next)
	})
}

func TestLongReadRidesOutAFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{Brokers: 3})
		p := longPartition(t, c)
		next, err := readLong(t, p.Read(t.Context(), partlog.Earliest()), longHalf, func() { c.Crash(clustertest.StatusOf(t, p).Leader) })
		require.NoError(t, err)
		require.Equal(t, longRecords, next)
	})
}

func TestLongReadThatIsOvertakenOrClosedSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clustertest.OpenOn(t, vfs.NewMem(), partlog.Options{})
		p := longPartition(t, c)
		next, err := readLong(t, p.Read(t.Context(), partlog.Earliest()), longHalf, func() {
			require.NoError(t, p.DeleteBefore(t.Context(), longRecords))
		})
		require.ErrorIs(t, err, partlog.ErrOutOfRange)
		require.ErrorContains(t, err, strconv.Itoa(next))

		require.NoError(t, c.DeleteTopic(t.Context(), "t"))
		p = longPartition(t, c)
		next, err = readLong(t, p.Read(t.Context(), partlog.Earliest()), longHalf, func() { require.NoError(t, c.Close()) })
		require.ErrorIs(t, err, partlog.ErrClosed)
		require.Equal(t, longHalf, next)
	})
}
