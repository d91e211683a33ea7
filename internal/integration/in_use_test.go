package integration_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/ostest"
	"github.com/partlog/partlog/vfs"
)

// rewriteKey writes several small segments, of which compaction and retention keep little.
func rewriteKey(t *testing.T, topic *partlog.Topic) {
	t.Helper()
	for i := range 12 {
		_, err := topic.Produce(t.Context(), partlog.Record{Key: []byte("key"), Value: fmt.Append(nil, i)})
		require.NoError(t, err)
	}
}

var cleanedTopics = map[string]partlog.TopicConfig{
	"compaction": {SegmentBytes: 250, Compact: true},
	"retention":  {SegmentBytes: 250, MaxAge: time.Hour},
}

// idleReader has read a topic, and keeps its files open and mapped.
func idleReader(t *testing.T, disk vfs.FS) *partlog.Cluster {
	reader := clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true})
	p := clustertest.PartitionOf(t, clustertest.Must(reader.Topic("t")), 0)
	for offset := range int64(12) {
		_, _ = clustertest.Collect(p.Read(t.Context(), partlog.AtOffset(offset))) // it may be gone already
	}
	return reader
}

func TestAnIdleReaderOnWindowsOnlyPutsCleanUpOff(t *testing.T) {
	for name, config := range cleanedTopics {
		for _, brokers := range []int{1, 3} {
			clustertest.Bubble(t, fmt.Sprint(name, " on ", brokers), func(t *testing.T) {
				disk := ostest.NewWindowsDisk(vfs.NewMem())
				c := clustertest.OpenOn(t, disk, partlog.Options{Brokers: brokers})
				topic := clustertest.EnsureTopic(t, c, "t", config)
				rewriteKey(t, topic)
				synctest.Wait()
				reader := idleReader(t, disk)
				before := clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0))
				for range 3 {
					time.Sleep(2 * time.Hour)
					rewriteKey(t, topic)
				}
				after := clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0))
				require.Equal(t, before.Epoch, after.Epoch, "no replica gave way")
				require.Len(t, after.ISR, brokers)

				require.NoError(t, reader.Close())
				time.Sleep(3 * time.Hour)
				for b := range brokers {
					require.LessOrEqual(t, len(clustertest.SegmentsIn(t, disk, clustertest.ReplicaDir(b, "t-0"))), 2)
				}
				require.Empty(t, clustertest.Must(c.Verify(t.Context())))
			})
		}
	}
}

func TestATopicThatIsDeletedUnderAReaderOnWindowsGoesLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := ostest.NewWindowsDisk(vfs.NewMem())
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		other := clustertest.EnsureTopic(t, c, "other", partlog.TopicConfig{})
		clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "old")
		release := disk.Hold(clustertest.SegmentsIn(t, disk, clustertest.ReplicaDir(0, "t-0"))[0])
		require.NoError(t, c.DeleteTopic(t.Context(), "t"))
		clustertest.Put(t, other, "a")
		require.NoError(t, c.Close())

		c = clustertest.OpenOn(t, disk, partlog.Options{})
		clustertest.Put(t, clustertest.Must(c.Topic("other")), "b")
		release()
		time.Sleep(time.Hour)
		require.NotContains(t, clustertest.Must(disk.List(clustertest.MemDir+"/broker-0")), vfs.Entry{Name: "t-0", Dir: true})
		require.Empty(t, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})))
	})
}

// This one means most under Wine, and on Windows.
func TestCompactionGoesOnBesideAFollowingReaderOnTheRealDisk(t *testing.T) {
	dir := t.TempDir()
	c := clustertest.OpenDir(t, dir, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", cleanedTopics["compaction"])
	rewriteKey(t, topic)
	followed := clustertest.Must(clustertest.OpenDir(t, dir, partlog.Options{ReadOnly: true}).Topic("t"))
	ctx, stop := context.WithCancel(t.Context())
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stop()
	offsets := make(chan int64, 100)
	reading.Go(func() {
		defer close(offsets)
		for r, err := range followed.Tail(ctx, partlog.Earliest()) {
			if ctx.Err() != nil || !assert.NoError(t, err) {
				return
			}
			offsets <- r.Offset
		}
	})
	for last := int64(11); last < 36; last += 12 {
		for offset := range offsets {
			if offset == last {
				break
			}
		}
		require.NoError(t, c.Maintain(t.Context()))
		require.Equal(t, []string{"11"}, clustertest.ValuesOf(t, topic))
		rewriteKey(t, topic)
	}
}
