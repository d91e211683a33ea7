package lookup

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/compaction"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
	"github.com/partlog/partlog/vfs"
)

type rig struct {
	*Index
	t       *testing.T
	disk    *vfs.Mem
	replica *replica.Replica
	newest  map[int]int64
}

func newRig(t *testing.T, pool *Pool, topic int64) *rig {
	r := &rig{t: t, disk: vfs.NewMem(), newest: map[int]int64{}}
	var err error
	r.replica, err = replica.Open("/log", replica.Config{Log: log.Config{FS: r.disk, SegmentBytes: 32 << 10}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.replica.Close()) })
	require.NoError(t, r.replica.Lead(replica.Leadership{Epoch: 1, Replicas: []int{0}, ISR: []int{0}}))
	r.Index = pool.Index(partition.New(partition.Config{TopicID: topic, Leader: func() (*replica.Replica, error) { return r.replica, nil }}))
	return r
}

func (r *rig) write(from, to int) {
	for key := from; key < to; key++ {
		var b record.Builder
		require.NoError(r.t, b.Add(&record.Record{Key: fmt.Append(nil, key), Value: []byte{}}, time.Now(), record.MaxBatchBytes))
		batch, err := b.Finish(record.None, nil)
		require.NoError(r.t, err)
		at, err := r.partition.Append(r.t.Context(), batch, partition.Target{})
		require.NoError(r.t, err)
		r.newest[key] = at.Offset
	}
}

func (r *rig) compact() {
	require.NoError(r.t, compaction.Policy{SegmentBytes: 32 << 10}.Compact(r.t.Context(), r.replica.Log()))
}

// check finds a key, and returns how many records that took.
func (r *rig) check(key int) (read int64) {
	r.t.Helper()
	before := r.partition.Traffic().RecordsOut
	got, found, err := r.Find(r.t.Context(), fmt.Append(nil, key), ToRead)
	require.NoError(r.t, err)
	first, _ := r.replica.Log().Offsets()
	offset, written := r.newest[key]
	if require.Equal(r.t, written && offset >= first, found, "key %d", key); found {
		require.Equal(r.t, offset, got.Offset, "key %d", key)
	}
	return r.partition.Traffic().RecordsOut - before
}

func TestWarmIndexReadsOneRecordOrNone(t *testing.T) {
	r := newRig(t, NewPool(1000), 1)
	r.write(0, 999)
	r.check(998)
	for key := range 999 {
		require.EqualValues(t, 1, r.check(key))
	}
	require.Zero(t, r.check(-1))
}

func TestKeysBeyondTheBoundAreScannedNewestFirst(t *testing.T) {
	r := newRig(t, NewPool(300), 1)
	r.write(0, 5000)
	r.check(0)
	require.EqualValues(t, 1, r.check(4999))
	require.Less(t, r.check(4600), int64(500))
	require.InDelta(t, 4800, r.check(-1), 200)
}

func TestIdleTopicGivesItsMemoryToABusyOne(t *testing.T) {
	pool := NewPool(1000)
	idle, busy := newRig(t, pool, 1), newRig(t, pool, 2)
	idle.write(0, 900)
	busy.write(0, 900)
	idle.check(0)
	busy.check(0)
	require.EqualValues(t, 1, busy.check(0))
	idle.check(0)
	idle.Release()
	busy.Release()
	require.Zero(t, pool.keys.Load())
}

func TestAnswersAreRightAndMemoryBoundedWhateverTheBoundAndTheHash(t *testing.T) {
	for _, limit := range []int{1, 40, 400, 10_000} {
		random, pool := rand.New(rand.NewPCG(uint64(limit), 0)), NewPool(limit)
		if whole := pool.hash; limit >= 400 {
			pool.hash = func(key []byte) uint64 { return whole(key) % 700 }
		}
		rigs := []*rig{newRig(t, pool, 1), newRig(t, pool, 1), newRig(t, pool, 2)}
		for range 400 {
			r, key := rigs[random.IntN(3)], random.IntN(500)
			switch roll := random.IntN(100); {
			case roll < 30:
				r.write(key, key+random.IntN(60))
			case roll < 34:
				r.compact()
			case roll < 36:
				_, end := r.replica.Log().Offsets()
				require.NoError(t, r.partition.DeleteBefore(t.Context(), random.Int64N(end+1)))
			}
			r.check(key)
			keys := len(rigs[0].offsets) + len(rigs[1].offsets) + len(rigs[2].offsets)
			require.EqualValues(t, keys, pool.keys.Load())
			require.LessOrEqual(t, keys, limit+limit/4+1)
		}
	}
}

func TestKeyThatTheCleanerMovesPastTheReadingIsStillFound(t *testing.T) {
	for name, limit := range map[string]int{"indexed": 10_000, "scanned": 10} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, NewPool(limit), 1)
			r.write(0, 3000)
			reads := 0
			r.disk.Intercept(func(c vfs.Call) error {
				if c.Op == vfs.OpRead {
					if reads++; reads == 6 {
						r.disk.Intercept(nil)
						r.write(0, 1)
						r.compact()
					}
				}
				return nil
			})
			r.check(0)
			require.EqualValues(t, 3000, r.newest[0])
		})
	}
}
