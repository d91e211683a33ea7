package txn_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

// cutAt cuts the power inside the nth disk call from now that changes anything. It reports whether that came.
func cutAt(disk *vfs.Mem, n int64, luck *rand.Rand) (came func() bool) {
	var calls atomic.Int64
	disk.Intercept(func(call vfs.Call) error {
		reads := call.Op == vfs.OpRead || call.Op == vfs.OpSize || call.Op == vfs.OpList || call.Op == vfs.OpMap
		if !reads && calls.Add(1) == n {
			disk.PowerCut(clustertest.MemDir, luck)
		}
		return nil
	})
	return func() bool {
		disk.Intercept(nil)
		return calls.Load() >= n
	}
}

func TestAPowerCutAtEveryDiskCallLeavesAllOrNothing(t *testing.T) {
	for name, c := range map[string]struct {
		options partlog.Options
		topics  partlog.TopicConfig
		first   bool
	}{
		"the cluster's first": {one, plain, true},
		"with rolls":          {one, partlog.TopicConfig{SegmentBytes: 100}, false},
		"lazy":                {one, lazy, false},
		"replicated":          {three, plain, false},
	} {
		t.Run(name, func(t *testing.T) {
			outcomes := map[string]int{}
			for n, cut := int64(2), true; cut; n++ { // twice at each call: with nothing unsynced left, and with some
				withRig(t, c.options, c.topics, func(t *testing.T, r rig) {
					if !c.first {
						r.commit(both("a=0"))
					}
					var luck *rand.Rand
					if n%2 == 1 {
						luck = rand.New(rand.NewPCG(uint64(n), 0))
					}
					tx := expecting(both("id=1", "a=1"), r.current("t", "id"))
					synctest.Wait()
					came := cutAt(r.Disk, n/2, luck)
					ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second) // without a disk, no election ends
					defer cancel()
					_, err := r.Transact(ctx, tx)
					cut = came()
					r.Use(r.PowerCut())

					written := r.Lookup("id") == "1"
					require.Equal(t, written, r.current("u", "id").Last.Offset >= 0, "call %d", n/2)
					require.Equal(t, r.read("t"), r.read("u"))
					if err == nil {
						require.True(t, written, "call %d", n/2)
					} else if written {
						require.ErrorIs(t, err, partlog.ErrUnknownOutcome, "call %d", n/2)
					}
					outcomes[fmt.Sprint(err == nil, written)]++
					require.Equal(t, r.read("t"), readOf(t, r.readOnly()), "Open has settled it")
					if written {
						r.refuse(tx, partlog.ErrConflict)
					} else {
						r.commit(tx)
					}
					require.Empty(t, clustertest.DamageIn(t, r.Cluster.Cluster))
				})
			}
			require.Positive(t, outcomes["false false"])
			require.Greater(t, outcomes["true true"], 1)
		})
	}
}
