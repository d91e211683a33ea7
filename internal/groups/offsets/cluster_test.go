package offsets_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

func TestGroupIsSoughtAndDeletedOnlyWithoutMembers(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		ctx := t.Context()
		r.Fill(0, 10)
		r.Fill(1, 4)
		require.NoError(t, r.Partition(0).DeleteBefore(ctx, 2))
		x := r.Join()
		require.ErrorIs(t, r.SeekGroup(ctx, "g", "jobs", partlog.Latest()), partlog.ErrConflict)
		require.ErrorIs(t, r.DeleteGroup(ctx, "g"), partlog.ErrConflict)
		require.NoError(t, x.Close())

		require.NoError(t, r.SeekGroup(ctx, "g", "jobs", partlog.Latest()))
		require.Equal(t, []int{10, 4}, r.Commits())
		require.NoError(t, r.SeekGroup(ctx, "g", "jobs", partlog.From(partlog.Position{Offset: 7})))
		require.ErrorIs(t, r.SeekGroup(ctx, "g", "jobs", partlog.From(partlog.Position{Offset: 11})), partlog.ErrOutOfRange)
		require.ErrorIs(t, r.SeekGroup(ctx, "g", "missing", partlog.Latest()), partlog.ErrNotFound)
		r.Cluster = r.PowerCut()
		offsets, err := r.GroupOffsets(ctx, "g")
		require.NoError(t, err)
		require.Equal(t, []partlog.GroupOffset{
			{Topic: "jobs", Partition: 0, First: 2, Committed: 7, End: 10},
			{Topic: "jobs", Partition: 1, First: 0, Committed: 0, End: 4},
		}, offsets)

		require.NoError(t, r.DeleteGroup(ctx, "g"))
		require.Empty(t, r.Commits())
		r.Cluster = r.PowerCut()
		require.ErrorIs(t, r.DeleteGroup(ctx, "g"), partlog.ErrNotFound)
		require.Empty(t, r.Poll(r.JoinWith(partlog.ConsumerConfig{Start: partlog.Latest()}), 1), "its Start counts again")
	})
}

func TestCommitsOutliveIdleYearsAndFailovers(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{Brokers: 3}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 40)
		x := r.Join()
		for broker := range 3 {
			r.Crash(broker)
			for range 10 {
				require.Len(t, r.Poll(x, 1), 1)
				require.NoError(t, x.Commit(t.Context()))
			}
			r.Restart(broker)
			time.Sleep(time.Minute)
		}
		commitBytes := func() int64 { s := r.Stats(); return s.Bytes - s.Topics["jobs"].Bytes }
		before := commitBytes()
		require.NoError(t, r.Maintain(t.Context()))
		require.Less(t, commitBytes(), before/4, "the commits were compacted")
		time.Sleep(2 * 365 * 24 * time.Hour)
		r.Cluster = r.PowerCut()
		require.Equal(t, []string{"jobs/0:30-39"}, clustertest.OffsetRuns(r.Poll(r.JoinWith(partlog.ConsumerConfig{Start: partlog.Latest()}), 100)))
	})
}

func TestOwnOffsetStoreIsLoadedAtEachOpenAndServesOneCluster(t *testing.T) {
	var store clustertest.MapOffsets
	o := store.Options(t)
	clustertest.WithGroupRig(t, o, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 10)
		x := r.Join()
		r.Poll(x, 6)
		require.NoError(t, x.Commit(t.Context()))
		require.EqualValues(t, 6, store.Groups["g"][group.Partition{Topic: "jobs"}].Offset)
		_, err := partlog.Open("/second", partlog.Options{FS: vfs.NewMem(), Coordinator: o.Coordinator})
		require.ErrorIs(t, err, partlog.ErrInvalid)

		r.Cluster = r.PowerCut()
		require.Equal(t, []int{6}, r.Commits())
		require.NoError(t, r.DeleteGroup(t.Context(), "g"))
		require.Empty(t, store.Groups)
	})
}

func TestAssignorAndOffsetStoreMayCallTheCluster(t *testing.T) {
	for _, closer := range []string{"assignor", "store"} {
		var c *partlogtest.Cluster
		callBack := func(who string) {
			_, err := c.GroupOffsets(context.Background(), "g")
			assert.NoError(t, err)
			if who == closer {
				assert.NoError(t, c.Close())
			}
		}
		store := new(clustertest.MapOffsets)
		store.Options(t)
		store.OnSave(func() { callBack("store") })
		coordinator, err := group.NewCoordinator(group.Config{Offsets: store, Assignor: func(r group.AssignRequest) group.Plan {
			callBack("assignor")
			return group.Range(r)
		}})
		require.NoError(t, err)
		clustertest.WithGroupRig(t, partlog.Options{Coordinator: coordinator}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
			c = r.Cluster
			require.ErrorIs(t, r.Consume(t.Context(), clustertest.OnJobs, new(clustertest.HandledRecords).Handle), partlog.ErrClosed)
		})
	}
}
