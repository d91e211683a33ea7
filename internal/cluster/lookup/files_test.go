package lookup

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/storage/keyindex"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

type testDisk struct{ full bool }

func (d *testDisk) Reserve(context.Context, int) (func(), error) {
	if d.full {
		return nil, vfs.ErrDiskFull
	}
	return func() {}, nil
}

func (*testDisk) Call(_ context.Context, f func() error) error { return f() }

// readKey returns the offsets that ReadKey gives, and calls each after every one.
func (r *rig) readKey(key int, each func()) (offsets []int64) {
	first, _ := r.replica.Log().Offsets()
	reading := feed.Reading{Partitions: []*partition.Partition{r.partition}, From: []record.Position{{Offset: first}}, Ended: func() error { return nil }}
	for got, err := range reading.ReadKey(r.t.Context(), fmt.Append(nil, key), []feed.Locator{r.Locate}) {
		require.NoError(r.t, err)
		require.Equal(r.t, fmt.Sprint(key), string(got.Key))
		offsets = append(offsets, got.Offset)
		each()
	}
	return offsets
}

func TestKeysBeyondTheBoundNeedNoScanOnceTheyHaveFiles(t *testing.T) {
	r := newRig(t, NewPool(10), 1)
	r.UseDisk(&testDisk{})
	r.write(0, 2000)
	r.write(0, 2000)
	r.check(0)
	for key := 0; key < 2000; key += 7 {
		require.EqualValues(t, 1, r.check(key))
	}
	require.Zero(t, r.check(-1))
	before := r.partition.Traffic().RecordsOut
	require.Equal(t, []int64{5, 2005}, r.readKey(5, func() {}))
	require.EqualValues(t, 2, r.partition.Traffic().RecordsOut-before)
}

func TestAnswersAreRightWhateverTheFilesHashAndRoom(t *testing.T) {
	for _, limit := range []int{1, 40, 10_000} {
		random, pool, disk := rand.New(rand.NewPCG(uint64(limit), 1)), NewPool(limit), &testDisk{}
		pool.fileHash = func(key []byte) keyindex.Hash { return keyindex.HashOf(key) % 200 << 24 }
		r := newRig(t, pool, 1)
		r.UseDisk(disk)
		for range 300 {
			key := random.IntN(500)
			switch roll := random.IntN(100); {
			case roll < 40:
				r.write(key, key+random.IntN(100))
			case roll < 43:
				r.compact()
			case roll < 45:
				_, end := r.replica.Log().Offsets()
				require.NoError(t, r.partition.DeleteBefore(t.Context(), random.Int64N(end+1)))
			case roll < 50:
				disk.full, r.uses = random.IntN(3) == 0, r.uses+retryAfter
			}
			r.check(key)
			first, _ := r.replica.Log().Offsets()
			offsets := r.readKey(key, func() {})
			if newest, written := r.newest[key]; written && newest >= first {
				require.Equal(t, newest, offsets[len(offsets)-1])
			} else {
				require.Empty(t, offsets)
			}
		}
	}
}

func TestReadKeyFollowsAKeyThatTheCleanerMovesPastItsEnd(t *testing.T) {
	r := newRig(t, NewPool(10), 1)
	r.UseDisk(&testDisk{})
	r.write(0, 1000)
	r.write(0, 1000)
	moved := false
	require.Equal(t, []int64{0, 2000}, r.readKey(0, func() {
		if !moved {
			moved = true
			r.write(0, 1000)
			r.compact()
		}
	}))
}
