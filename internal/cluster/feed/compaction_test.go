package feed_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

// withTable runs a test with a compacted topic, and the same as the writer or a read-only cluster sees it.
func withTable(t *testing.T, test func(t *testing.T, r *clustertest.TopicRig, read *partlog.Topic)) {
	for _, readOnly := range []bool{false, true} {
		t.Run(fmt.Sprint("read-only ", readOnly), func(t *testing.T) {
			clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Table, func(t *testing.T, r *clustertest.TopicRig) {
				clustertest.RewriteKeys(t, r.Cluster.Cluster, r.Topic)
				read := r.Topic
				if readOnly {
					read = clustertest.Must(clustertest.OpenOn(t, r.Disk, partlog.Options{ReadOnly: true}).Topic("t"))
				}
				test(t, r, read)
			})
		})
	}
}

func TestReadBesideCompactionGetsEveryKey(t *testing.T) {
	withTable(t, func(t *testing.T, r *clustertest.TopicRig, read *partlog.Topic) {
		for _, failover := range []bool{false, true} {
			for at := -1; at < clustertest.TableKeys; at += 6 {
				records, seen := read.Read(t.Context(), partlog.Earliest()), -1
				overtake := func() {
					if seen++; seen-1 == at {
						clustertest.RewriteKeys(t, r.Cluster.Cluster, r.Topic)
						if failover {
							r.Lead(r.Follower())
						}
					}
				}
				overtake() // between the call and the loop
				keys := clustertest.KeysIn(t, func(yield func(partlog.Record, error) bool) {
					records(func(r partlog.Record, err error) bool { overtake(); return yield(r, err) })
				})
				require.Len(t, keys, clustertest.TableKeys, "rewritten at record %d", at)
			}
		}
	})
}

func TestReadOfACompactedTopicStopsAtItsEndUnlessCompactionPassesThat(t *testing.T) {
	withTable(t, func(t *testing.T, r *clustertest.TopicRig, read *partlog.Topic) {
		clustertest.RewriteKeys(t, r.Cluster.Cluster, r.Topic)
		records := read.Read(t.Context(), partlog.Earliest())
		r.Set("later=1")
		require.NotContains(t, clustertest.KeysIn(t, records), "later")
	})
}

func TestReadThatCompactionKeepsOvertakingEndsWithAnError(t *testing.T) {
	withTable(t, func(t *testing.T, r *clustertest.TopicRig, read *partlog.Topic) {
		var last error
		for record, err := range read.Read(t.Context(), partlog.Earliest()) {
			if last = err; string(record.Key) == "0" {
				clustertest.RewriteKeys(t, r.Cluster.Cluster, r.Topic)
			}
		}
		require.ErrorIs(t, last, partlog.ErrConflict)
	})
}

// Only a read-only cluster can be overtaken inside one of its own disk calls.
func TestReadOnlyCallsLoseNoKeyToCompactionAtAnyLookAtALog(t *testing.T) {
	groups := clustertest.Numbered(0, 3)
	for name, call := range map[string]func(*testing.T, *partlog.Cluster){
		"Read": func(t *testing.T, c *partlog.Cluster) {
			require.Len(t, clustertest.KeysIn(t, clustertest.Must(c.Topic("t")).Read(t.Context(), partlog.Earliest())), clustertest.TableKeys)
		},
		"Lookup": func(t *testing.T, c *partlog.Cluster) {
			_, err := clustertest.Must(c.Topic("t")).Lookup(t.Context(), []byte("9"))
			require.NoError(t, err)
		},
		"GroupOffsets": func(t *testing.T, c *partlog.Cluster) {
			offsets, err := c.GroupOffsets(t.Context(), groups[0])
			require.NoError(t, err)
			require.Len(t, offsets, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.WithTopicRig(t, partlog.Options{}, clustertest.Table, func(t *testing.T, r *clustertest.TopicRig) {
				rewrite := func() {
					for _, group := range groups {
						require.NoError(t, r.SeekGroup(t.Context(), group, "t", partlog.Latest()))
					}
					clustertest.RewriteKeys(t, r.Cluster.Cluster, r.Topic)
				}
				rewrite()
				for n, reached := int64(1), true; reached; n++ {
					synctest.Wait()
					c := clustertest.OpenOn(t, r.Disk, partlog.Options{ReadOnly: true})
					var calls atomic.Int64
					r.Disk.Intercept(func(call vfs.Call) error {
						if (call.Op == vfs.OpList || strings.HasSuffix(call.Path, ".log")) && calls.Add(1) == n {
							rewrite()
						}
						return nil
					})
					call(t, c)
					reached = calls.Load() >= n
					r.Disk.Intercept(nil)
					require.NoError(t, c.Close())
				}
			})
		})
	}
}
