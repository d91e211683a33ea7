package txn_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

// readKey is read for one key of "t". An error ends the text.
func readKey(t *testing.T, c *partlog.Cluster, key string) string {
	var all []string
	for r, err := range clustertest.Must(c.Topic("t")).ReadKey(t.Context(), []byte(key), partlog.Earliest()) {
		if err != nil {
			return joined(append(all, err.Error()))
		}
		all = append(all, clustertest.ChangeText(r))
	}
	return joined(all)
}

func (r rig) readKey(key string) string { return readKey(r.T, r.Cluster.Cluster, key) }

// segmentSizes puts a transaction in one segment, or each of its batches in another.
var segmentSizes = []partlog.TopicConfig{plain, {SegmentBytes: 100}}

func TestReadKeyWaitsForAnOpenTransactionAndSeesOnlyACommit(t *testing.T) {
	for outcome, want := range map[bool]string{commit: "0:a=1 1:a=2 3:a=3 4:a=4", abort: "0:a=1 3:a=3"} {
		for _, cfg := range segmentSizes {
			withRig(t, three, cfg, func(t *testing.T, r rig) {
				r.Set("a=1")
				open := r.client("c").write("t", "a=2")
				r.Set("b=1", "a=3")
				open.write("t", "a=4")
				a, b := inBackground(func() string { return r.readKey("a") }), inBackground(func() string { return r.readKey("b") })
				require.Equal(t, "1", r.Lookup("b"), "a reader that waits does not hold the index")
				r.Idle(time.Minute)
				require.Zero(t, len(a)+len(b))

				open.end(outcome)
				require.Equal(t, want, <-a)
				require.Equal(t, "2:b=1", <-b)
				r.Idle(time.Second)
				require.Equal(t, want, readKey(t, r.readOnly(), "a"))
				for range 3 {
					r.Lead(r.Follower())
					require.Equal(t, want, r.readKey("a"))
				}
			})
		}
	}
}

func TestKeyFilesSavedDuringATransactionDoNotDecideIt(t *testing.T) {
	for outcome, want := range map[bool]string{commit: "0:a=1 1:a=2", abort: "0:a=1"} {
		for _, cfg := range segmentSizes {
			withRig(t, one, cfg, func(t *testing.T, r rig) {
				r.Set("a=1")
				open := r.client("c").write("t", "a=2")
				for i := range 100 {
					r.Set(fmt.Sprint("b=", i))
				}
				require.Equal(t, "99", r.Lookup("b"))
				r.Reopen()
				open.end(outcome)
				require.Equal(t, want, r.readKey("a"))
				r.Reopen()
				require.Equal(t, want, r.readKey("a"))
			})
		}
	}
}

func TestReadKeyNeitherYieldsNorScansAbortedRecords(t *testing.T) {
	withRig(t, one, partlog.TopicConfig{SegmentBytes: 2 << 10}, func(t *testing.T, r rig) {
		r.Set("a=1")
		c := r.client("c")
		for range 50 {
			c.write("t", "a=aborted", "gone=aborted").end(abort)
			r.Set("b=1")
		}
		c.write("t", "a=2").end(commit)
		const want = "0:a=1 201:a=2"
		require.Equal(t, want, r.readKey("a"))
		r.Reopen()
		require.Equal(t, want, r.readKey("a"))
		require.Empty(t, r.readKey("gone"))
		require.EqualValues(t, 2, r.Stats().Topics["t"].RecordsOut)

		r.Alter(func(cfg *partlog.TopicConfig) { cfg.Compact = true })
		r.MustMaintain()
		require.Equal(t, "201:a=2", r.readKey("a"))
		require.Empty(t, r.readKey("gone"))
	})
}
