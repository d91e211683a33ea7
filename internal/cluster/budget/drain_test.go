package budget_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

func TestFullQueueDrainsThroughItsDeadLetters(t *testing.T) {
	for _, c := range []struct {
		budget            int64
		brokers           int
		poisonBytes       int
		alsoFailsOneIn    int64
		consumerComesLate bool // so the letters' topic is made on a full budget
	}{
		{budget: 128 << 10, brokers: 1, poisonBytes: 1 << 10, consumerComesLate: true},
		{budget: 256 << 10, brokers: 3, poisonBytes: 1 << 10, consumerComesLate: true},
		{budget: 1 << 20, brokers: 1, poisonBytes: 1 << 10},
		{budget: 1 << 20, brokers: 1, poisonBytes: 200 << 10, consumerComesLate: true},
		{budget: 2 << 20, brokers: 3, poisonBytes: 1 << 10, alsoFailsOneIn: 5, consumerComesLate: true},
		{budget: 4 << 20, brokers: 1, poisonBytes: 400 << 10},
		{budget: 4 << 20, brokers: 3, poisonBytes: 1 << 10, alsoFailsOneIn: 2},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			o := partlog.Options{Brokers: c.brokers, MaxDiskBytes: c.budget}
			clustertest.WithTopicRig(t, o, workQueue, func(t *testing.T, r *clustertest.TopicRig) {
				watchSize(r, c.budget)
				fails := func(offset int64) bool { return offset == 3 || c.alsoFailsOneIn > 0 && offset%c.alsoFailsOneIn == 0 }
				online, ended := make(chan struct{}), make(chan error, 1)
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				consume := func() {
					ended <- r.Consume(ctx, partlog.GroupConfig{Name: "g", Topics: []string{"t"}, DeadLetter: "dead"},
						func(ctx context.Context, job partlog.Record) error {
							if <-online; fails(job.Offset) {
								return partlog.Permanent(clustertest.ErrPoison)
							}
							return nil
						})
				}
				if !c.consumerComesLate {
					go consume()
					r.Idle(time.Second)
				}
				clustertest.PutEach(t, r.Partition, "a", "b", "c", strings.Repeat("p", c.poisonBytes))
				end := 4 + r.Fill()
				if close(online); c.consumerComesLate {
					go consume()
				}
				r.Idle(time.Hour)
				stop()
				require.NoError(t, <-ended)
				r.RequireOffsets(end, end)
				failed := 0
				for offset := range end {
					if fails(offset) {
						failed++
					}
				}
				require.Len(t, clustertest.ValuesOf(t, clustertest.Must(r.Cluster.Topic("dead"))), failed)
				require.LessOrEqual(t, r.Size(clustertest.MemDir), c.budget)
			})
		})
	}
}

func TestDeadLettersNeverPassTheBudget(t *testing.T) {
	clustertest.WithTopicRig(t, budgeted, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		n := r.Fill()
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		require.NoError(t, r.Consume(ctx, partlog.GroupConfig{Name: "g", Topics: []string{"t"}, DeadLetter: "dead"},
			func(context.Context, partlog.Record) error { return partlog.Permanent(clustertest.ErrPoison) }))
		letters := int64(len(clustertest.ValuesOf(t, clustertest.Must(r.Cluster.Topic("dead")))))
		require.Positive(t, letters)
		require.Equal(t, n-letters, r.Stats().GroupLag["g"])
		require.LessOrEqual(t, r.Size(clustertest.MemDir), int64(clustertest.SmallBudget))
	})
}

func TestRefusalIsTooLargeExactlyIfDrainingWouldNotHelp(t *testing.T) {
	clustertest.WithTopicRig(t, budgeted, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		for kib := 700; ; kib -= 10 { // with three replicas, it starts at more than the whole budget
			big := partlog.Record{Value: make([]byte, kib<<10)}
			_, err := r.Partition.Produce(t.Context(), big)
			if err != nil {
				require.ErrorIs(t, err, partlog.ErrDiskFull)
				require.ErrorIs(t, err, partlog.ErrTooLarge, "%d KiB, and nothing is stored", kib)
				continue
			}
			_, err = r.Partition.Produce(t.Context(), big)
			require.ErrorIs(t, err, partlog.ErrDiskFull)
			require.NotErrorIs(t, err, partlog.ErrTooLarge)
			return
		}
	})
}

func TestRoomTakenOnABrokerThatIsDownMakesNoRecordTooLarge(t *testing.T) {
	clustertest.WithTopicRig(t, budgeted, partlog.TopicConfig{Replicas: 1}, func(t *testing.T, r *clustertest.TopicRig) {
		other := clustertest.EnsureTopic(t, r, "other", partlog.TopicConfig{})
		r.Fill()
		r.Crash(r.Leader())
		_, err := other.Produce(t.Context(), partlog.Record{Value: make([]byte, 300<<10)})
		require.ErrorIs(t, err, partlog.ErrDiskFull)
		require.NotErrorIs(t, err, partlog.ErrTooLarge)
	})
}

func TestProducerKeepsItsBatchesWithinASmallBudget(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{MaxDiskBytes: 128 << 10}, partlog.TopicConfig{MaxBytes: 16 << 10}, func(t *testing.T, r *clustertest.TopicRig) {
		p := clustertest.Must(r.NewProducer(partlog.ProducerConfig{}))
		release := clustertest.StallSyncs(r.Disk, clustertest.ReplicaDir(0, "t-0"))
		for range 300 {
			require.NoError(t, p.Send(t.Context(), "t", clustertest.Change("k="+clustertest.Kibibyte), func(_ partlog.Location, err error) { assert.NoError(t, err) }))
		}
		release()
		require.NoError(t, p.Close(t.Context()))
	})
}

func TestLargestBudgetStillCompacts(t *testing.T) {
	for _, budget := range []int64{math.MaxInt64, math.MaxInt64 / 3, 1 << 62} {
		clustertest.WithTopicRig(t, partlog.Options{MaxDiskBytes: budget}, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
			r.Set("a=1", "a=2")
			r.MustMaintain()
			r.RequireEverywhere("1:a=2")
		})
	}
}

func TestFoldersBehindLinksCount(t *testing.T) {
	for _, linked := range []string{"broker-0", filepath.Join("broker-0", "t-0")} {
		dir, o := t.TempDir(), partlog.Options{MaxDiskBytes: 1 << 20}
		half := partlog.Record{Value: make([]byte, 512<<10)}
		c := clustertest.OpenDir(t, dir, o)
		clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		clustertest.Must(c.Produce(t.Context(), "t", half))
		require.NoError(t, c.Close())
		elsewhere := filepath.Join(t.TempDir(), "moved")
		require.NoError(t, os.Rename(filepath.Join(dir, linked), elsewhere))
		_ = os.Symlink(elsewhere, filepath.Join(dir, linked))
		if _, err := vfs.OS().List(filepath.Join(dir, linked)); err != nil {
			t.Skip("this system makes no links:", err)
		}
		_, err := clustertest.OpenDir(t, dir, o).Produce(t.Context(), "t", half)
		require.ErrorIs(t, err, partlog.ErrDiskFull, linked)
	}
}
