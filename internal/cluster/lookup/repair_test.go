package lookup_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
)

func TestKeysAreFoundAfterRepair(t *testing.T) {
	for _, o := range []partlog.Options{{}, clustertest.ThreeBrokers} {
		for _, segmentBytes := range []int64{0, 300} { // the damage is in the active segment, or in a sealed one
			for _, indexed := range []bool{false, true} {
				t.Run(fmt.Sprintf("%d brokers, segments of %d, indexed %v", max(o.Brokers, 1), segmentBytes, indexed), func(t *testing.T) {
					clustertest.WithTopicRig(t, o, partlog.TopicConfig{SegmentBytes: segmentBytes}, func(t *testing.T, r *clustertest.TopicRig) {
						damageAndRepair(t, r, indexed)
					})
				})
			}
		}
	}
}

// damageAndRepair spoils the leader's copy of a key's newest record. Only a follower can give it back.
func damageAndRepair(t *testing.T, r *clustertest.TopicRig, indexed bool) {
	values := func(key string) ([]string, error) {
		return clustertest.Collect(r.Topic.ReadKey(t.Context(), []byte(key), partlog.Earliest()))
	}
	r.Set("a=older", "b=1", "c=1", "c=2", "a=newer", "b=2", "c=3", "c=4", "c=5", "c=6", "b=3")
	if indexed {
		requireAsRead(t, r.Topic, "a", partlog.Earliest())
	}
	leader := r.Leader()
	require.NoError(t, r.Close())
	clustertest.FlipIn(t, r.Disk, clustertest.ReplicaDir(leader, "t-0"), "newer")
	r.Use(partlogtest.New(t, r.Options))

	want, gaps := []string{"older", "newer"}, 0
	if got, err := values("a"); err != nil {
		require.ErrorIs(t, err, partlog.ErrCorrupt)
	} else {
		require.Equal(t, want, got, "damage is never passed in silence")
	}
	if r.Options.Brokers <= 1 {
		want, gaps = want[:1], 1
	}
	lost, err := r.Repair(t.Context())
	require.NoError(t, err)
	require.Len(t, lost, gaps)

	check := func() {
		require.Equal(t, want, clustertest.Must(values("a")))
		require.Equal(t, want[len(want)-1], r.Lookup("a"))
		require.Equal(t, []string{"1", "2", "3"}, clustertest.Must(values("b")))
		before := r.Stats().Topics["t"].RecordsOut
		require.Empty(t, clustertest.Must(values("absent")))
		require.Equal(t, before, r.Stats().Topics["t"].RecordsOut, "nothing is scanned")
	}
	check()
	r.Set("a=last")
	want = append(want, "last")
	r.Reopen()
	check()
	if r.Options.Brokers > 1 {
		r.Lead(leader)
		check()
	}
	require.Empty(t, clustertest.DamageIn(t, r.Cluster.Cluster))
}
