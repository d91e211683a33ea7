package lookup_test

import (
	"cmp"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

// history describes the key's records among those read.
func history(t *testing.T, records iter.Seq2[partlog.Record, error], key string) (lines []string) {
	for r, err := range records {
		require.NoError(t, err)
		if key == "*" || r.Key != nil && string(r.Key) == key {
			lines = append(lines, fmt.Sprint(r.Location, string(r.Key), fmt.Sprintf("%#v", r.Value)))
		}
	}
	return lines
}

func requireAsRead(t *testing.T, topic *partlog.Topic, key string, from partlog.Start) {
	t.Helper()
	require.Equal(t, history(t, topic.Read(t.Context(), from), key), history(t, topic.ReadKey(t.Context(), []byte(key), from), "*"))
}

// requireAsReadBesideCleaner allows for the cleaner, which may drop a record between two reads, and then lets it finish.
func requireAsReadBesideCleaner(t *testing.T, topic *partlog.Topic, key string) {
	t.Helper()
	before := history(t, topic.Read(t.Context(), partlog.Earliest()), key)
	got := history(t, topic.ReadKey(t.Context(), []byte(key), partlog.Earliest()), "*")
	require.Subset(t, before, got)
	require.Subset(t, got, history(t, topic.Read(t.Context(), partlog.Earliest()), key))
	synctest.Wait()
}

func TestKeysAgreeWithAMapAndWithRead(t *testing.T) {
	for seed := range uint64(3) {
		config := partlog.TopicConfig{Compact: seed > 0, SegmentBytes: 600}
		clustertest.WithTopicRig(t, clustertest.ThreeBrokers, config, func(t *testing.T, r *clustertest.TopicRig) {
			random, newest := rand.New(rand.NewPCG(seed, 0)), map[string]string{}
			clustertest.EnsureTopic(t, r.Cluster, "other", partlog.TopicConfig{})
			for step := range 150 {
				key, value := fmt.Sprint(random.IntN(12)), fmt.Sprint(step)
				switch roll := random.IntN(100); {
				case roll < 50:
					r.Set(key + "=" + value)
					newest[key] = value
				case roll < 58:
					r.Set(key)
					delete(newest, key)
				case roll < 80:
					tx := partlog.Tx{Then: []partlog.Write{{Topic: "t", Records: []partlog.Record{clustertest.Change(key + "=" + value)}}}}
					tx.Then = append(tx.Then, partlog.Write{Topic: "other", Records: []partlog.Record{{}}})
					_, err := r.Transact(t.Context(), tx)
					require.NoError(t, err)
					newest[key] = value
				case roll < 86:
					r.MustMaintain()
				case roll < 93:
					r.Lead(r.Follower())
				case roll < 97:
					r.Reopen()
				}
				key = fmt.Sprint(random.IntN(13))
				require.Equal(t, cmp.Or(newest[key], "-"), r.Lookup(key), "seed %d, step %d", seed, step)
				requireAsReadBesideCleaner(t, r.Topic, key)
				requireAsRead(t, r.Topic, key, partlog.Earliest())
				requireAsRead(t, r.Topic, key, partlog.AtOffset(random.Int64N(clustertest.StatusOf(t, r.Partition).HighWatermark+1)))
			}
		})
	}
}

func TestReadKeyRefusesAsReadDoes(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		failure := func(key []byte, from partlog.Start) (last error) {
			for _, last = range r.Topic.ReadKey(t.Context(), key, from) {
			}
			return last
		}
		r.Set("a=1", "=2", "a=3")
		requireAsRead(t, r.Topic, "", partlog.Earliest())
		require.ErrorIs(t, failure(nil, partlog.Earliest()), partlog.ErrInvalid)
		require.NoError(t, r.Partition.DeleteBefore(t.Context(), 2))
		require.ErrorIs(t, failure([]byte("a"), partlog.AtOffset(0)), partlog.ErrOutOfRange)
		require.NoError(t, r.Close())
		require.ErrorIs(t, failure([]byte("a"), partlog.Earliest()), partlog.ErrClosed)
	})
}

func TestKeyFilesAreACacheOnTheRealDisk(t *testing.T) {
	dir, config := t.TempDir(), partlog.TopicConfig{SegmentBytes: 4 << 10, Sync: partlog.SyncNever()}
	files := func(ending string) (paths []string) {
		require.NoError(t, filepath.WalkDir(dir, func(path string, _ os.DirEntry, err error) error {
			if strings.HasSuffix(path, ending) {
				paths = append(paths, path)
			}
			return err
		}))
		return paths
	}
	// use returns how many records it took to find one key in two ways.
	use := func(o partlog.Options, then func(*partlog.Cluster, *partlog.Topic)) (read int64) {
		c := clustertest.OpenDir(t, dir, o)
		topic := clustertest.EnsureTopic(t, c, "t", config)
		found, err := topic.Lookup(t.Context(), []byte("7"))
		require.NoError(t, err)
		require.EqualValues(t, 7, found.Offset)
		require.Len(t, history(t, topic.ReadKey(t.Context(), []byte("7"), partlog.Earliest()), "*"), 1)
		read = c.Stats().Topics["t"].RecordsOut
		if then != nil {
			then(c, topic)
		}
		require.NoError(t, c.Close())
		return read
	}
	c := clustertest.OpenDir(t, dir, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", config)
	for i := range 200 {
		_, err := topic.Produce(t.Context(), clustertest.Change(fmt.Sprint(i, "=value")))
		require.NoError(t, err)
	}
	require.NoError(t, c.Close())
	require.Greater(t, use(partlog.Options{ReadOnly: true}, nil), int64(200))
	require.Empty(t, files(".keys"))

	require.Greater(t, use(partlog.Options{}, nil), int64(200))
	keys := files(".keys")
	require.Len(t, keys, len(files(".log")), "the active segment's too")
	require.EqualValues(t, 2, use(partlog.Options{}, nil))
	require.EqualValues(t, 2, use(partlog.Options{ReadOnly: true}, nil))

	whole, err := os.ReadFile(keys[0])
	require.NoError(t, err)
	another, err := os.ReadFile(keys[1])
	require.NoError(t, err)
	for _, bad := range [][]byte{nil, whole[:len(whole)/2], another} {
		require.NoError(t, os.WriteFile(keys[0], bad, 0o600))
		use(partlog.Options{}, nil)
		rebuilt, err := os.ReadFile(keys[0])
		require.NoError(t, err)
		require.Equal(t, whole, rebuilt)
	}
	use(partlog.Options{}, func(_ *partlog.Cluster, topic *partlog.Topic) {
		for _, offset := range []int64{100, 199} {
			require.NoError(t, clustertest.PartitionOf(t, topic, 0).DeleteBefore(t.Context(), offset))
		}
	})
	require.Equal(t, keys[len(keys)-1:], files(".keys"))
}

func TestKeysAreFoundWithinAFullBudget(t *testing.T) {
	const limit = 256 << 10
	clustertest.WithTopicRig(t, partlog.Options{MaxDiskBytes: limit}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("k=1")
		for tiny := make([]partlog.Record, 200); ; {
			for i := range tiny {
				tiny[i] = clustertest.Change("x=")
			}
			if _, err := r.Topic.Produce(t.Context(), tiny...); err != nil {
				require.ErrorIs(t, err, partlog.ErrDiskFull)
				break
			}
		}
		require.Equal(t, "1", r.Lookup("k"))
		requireAsRead(t, r.Topic, "k", partlog.Earliest())
		r.Reopen()
		require.LessOrEqual(t, r.Size("/"), int64(limit))
	})
}
