package lookup_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/partlogtest"
)

func TestLookupFollowsWritesDeletionsAndCleanUp(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{Compact: true, MaxAge: clustertest.AWeek}, func(t *testing.T, r *clustertest.TopicRig) {
		all := func() string {
			return fmt.Sprintf("%q", []string{r.Lookup("a"), r.Lookup("b"), r.Lookup("c"), r.Lookup("")})
		}
		require.Equal(t, `["-" "-" "-" "-"]`, all())
		r.Set("a=1", "b=1", "c=", "a=2", "=e")
		require.Equal(t, `["2" "1" "" "e"]`, all())
		r.Set("b")
		r.Idle(3 * 24 * time.Hour) // the index never sees the tombstone
		require.Equal(t, `["2" "-" "" "e"]`, all())
		r.Crash(r.Leader())
		require.NoError(t, r.Partition.DeleteBefore(t.Context(), 3))
		require.Equal(t, `["2" "-" "-" "e"]`, all())
		r.Idle(clustertest.AWeek)
		r.Set("b=3")
		require.Equal(t, `["-" "3" "-" "-"]`, all())
	})
}

func TestLookupForgetsWhatAnUncleanElectionLost(t *testing.T) {
	for _, since := range [][]string{nil, {"x=1", "x=2"}, {"x=1", "x=2", "x=3"}} {
		clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{MinISR: 1}, func(t *testing.T, r *clustertest.TopicRig) {
			r.Set("a=1")
			behind := r.Follower()
			r.Crash(behind)
			r.Set("a=2", "b=2")
			require.Equal(t, "2", r.Lookup("a"))
			r.Crash((behind + 1) % 3)
			r.Crash((behind + 2) % 3)
			r.Restart(behind)
			require.NoError(t, r.ElectUnclean(t.Context(), "t", 0, behind))
			r.Set(since...)
			require.Equal(t, since == nil, r.Lookup("x") == "-")
			require.Equal(t, []string{"1", "-"}, []string{r.Lookup("a"), r.Lookup("b")})
		})
	}
}

func TestLookupFindsKeysOutsideTheirPartition(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		for i := range 20 {
			r.Set(fmt.Sprint(i, "=old"))
		}
		r.Alter(func(c *partlog.TopicConfig) { c.Partitions = 4 })
		for i := range 20 {
			key := strconv.Itoa(i)
			require.Equal(t, "old", r.Lookup(key))
			r.Set(key + "=new")
			require.Equal(t, "new", r.Lookup(key))
			r.Set(key)
			require.Equal(t, "-", r.Lookup(key))
			_, err := clustertest.PartitionOf(t, r.Topic, i%4).Produce(t.Context(), clustertest.Change("placed"+key+"=1"))
			require.NoError(t, err)
			require.Equal(t, "1", r.Lookup("placed"+key))
		}
	})
}

func TestLookupFollowsAKeyThatMovedAwayAndBack(t *testing.T) {
	for _, partitioner := range []partition.Partitioner{partition.Murmur2(), partition.Canary(0, 0.1, nil), partition.Ring(16)} {
		clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2, Partitioner: partitioner}, func(t *testing.T, r *clustertest.TopicRig) {
			const keys = 60
			for count := 3; count <= 6; count++ {
				for i := range keys {
					if i%count == 0 {
						r.Set(strconv.Itoa(i))
					} else {
						r.Set(fmt.Sprint(i, "=", count))
					}
				}
				r.Idle(time.Millisecond)
				r.Alter(func(c *partlog.TopicConfig) { c.Partitions = count })
				if count == 5 {
					r.Reopen()
				}
				for i := range keys {
					want := strconv.Itoa(count)
					if i%count == 0 {
						want = "-"
					}
					require.Equal(t, want, r.Lookup(strconv.Itoa(i)), "%s, key %d", partitioner.Name(), i)
				}
			}
		})
	}
}

func TestLookupUnderRoundRobinTakesTheLatest(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 3, Partitioner: partition.RoundRobin()}, func(t *testing.T, r *clustertest.TopicRig) {
		for i := range 20 {
			if i >= 10 { // the turns start again, so that only the time tells
				r.Idle(time.Millisecond)
				r.Reopen()
			}
			r.Set(fmt.Sprint("k=", i))
			require.Equal(t, strconv.Itoa(i), r.Lookup("k"))
		}
	})
}

func TestLookupRefusalsAndReadOnly(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
		reader := clustertest.EnsureTopic(t, clustertest.OpenOn(t, r.Disk, partlog.Options{ReadOnly: true}), "t", partlog.TopicConfig{})
		for _, value := range []string{"1", "2"} {
			r.Set("k=" + value)
			r.MustMaintain()
			found, err := reader.Lookup(t.Context(), []byte("k"))
			require.NoError(t, err)
			require.Equal(t, value, string(found.Value))
		}
		_, err := r.Topic.Lookup(t.Context(), nil)
		require.ErrorIs(t, err, partlog.ErrInvalid)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = r.Topic.Lookup(ended, []byte("k"))
		require.ErrorIs(t, err, context.Canceled)
		require.NoError(t, r.DeleteTopic(t.Context(), "t"))
		require.Equal(t, "-", r.Lookup("k"))
		require.NoError(t, r.Close())
		_, err = r.Topic.Lookup(t.Context(), []byte("k"))
		require.ErrorIs(t, err, partlog.ErrClosed)
	})
}

func TestLookupNeverMissesOrGoesBackBesideTheCleanerAndFailovers(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{Compact: true, SegmentBytes: 200}, func(t *testing.T, r *clustertest.TopicRig) {
		const last = 600
		r.Set("k=0")
		var acknowledged atomic.Int64
		var readers sync.WaitGroup
		writes := make(chan struct{}, last)
		for range 2 {
			readers.Go(func() {
				for range writes {
					least := acknowledged.Load()
					found, err := r.Topic.Lookup(t.Context(), []byte("k"))
					if !assert.NoError(t, err) || !assert.GreaterOrEqual(t, found.Offset, least) {
						return
					}
				}
			})
		}
		for i := int64(1); i <= last; i++ {
			writes <- struct{}{}
			r.Set(fmt.Sprint("k=", i))
			if acknowledged.Store(i); i%100 == 0 {
				r.Lead(r.Follower())
			}
		}
		close(writes)
		readers.Wait()
	})
}

func TestKeysOwnPartitionDecidesInATopicThatNeverGrew(t *testing.T) {
	topic := clustertest.EnsureTopic(t, partlogtest.New(t, partlog.Options{}), "t", partlog.TopicConfig{Partitions: 3})
	for _, key := range clustertest.Numbered(0, 50) {
		home, err := topic.PartitionFor([]byte(key))
		require.NoError(t, err)
		for n := range 3 {
			r := partlog.Record{Key: []byte(key), Value: []byte("elsewhere"), Time: time.Unix(2, 0)}
			if n == home {
				r.Value, r.Time = []byte("at home"), time.Unix(1, 0)
			}
			_, err := clustertest.PartitionOf(t, topic, n).Produce(t.Context(), r)
			require.NoError(t, err)
		}
		found, err := topic.Lookup(t.Context(), []byte(key))
		require.NoError(t, err)
		require.Equal(t, "at home", string(found.Value), key)
	}
}
