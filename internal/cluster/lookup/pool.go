package lookup

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/storage/keyindex"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/partition"
)

// DefaultKeys is a cluster's bound. A key takes 20 to 40 bytes, whatever its length.
const DefaultKeys = 1_200_000

// A Pool bounds the keys of a cluster's indexes. They reach back until they hold that many, and grow by a quarter more
// with new records before any is forgotten. The gap keeps them from reading and forgetting the same keys by turns.
type Pool struct {
	limit int64
	// hash has 64 bits and a secret seed. A record that is read is compared by its whole key.
	hash     func(key []byte) uint64
	fileHash func(key []byte) keyindex.Hash
	keys     atomic.Int64
	clock    atomic.Int64
	recent   recent

	mu      sync.Mutex
	indexes map[*Index]struct{} // those that hold a map
}

// NewPool returns a pool for that many keys.
func NewPool(keys int) *Pool {
	seed := maphash.MakeSeed()
	return &Pool{limit: int64(keys), indexes: map[*Index]struct{}{}, fileHash: keyindex.HashOf, hash: func(key []byte) uint64 { return maphash.Bytes(seed, key) }}
}

// Index returns an empty index of a partition.
func (p *Pool) Index(of *partition.Partition) *Index {
	return &Index{pool: p, partition: of, topic: of.Config().TopicID, lock: wake.NewLock()}
}

// UseDisk lets an index that has not been used yet write files.
func (x *Index) UseDisk(disk Disk) { x.disk = disk }

// Release frees an index's memory, unless it is in use: then that goes when another topic needs it.
func (x *Index) Release() { x.ifIdle(func() { x.pool.drop(x) }) }

func (x *Index) ifIdle(f func()) {
	if x.lock.TryLock() {
		defer x.lock.Unlock()
		f()
	}
}

func (p *Pool) touch(x *Index) { x.used.Store(p.clock.Add(1)) }

func (p *Pool) add(x *Index) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.indexes[x] = struct{}{}
}

// drop needs the index's lock.
func (p *Pool) drop(x *Index) {
	p.keys.Add(-int64(len(x.offsets)))
	x.offsets, x.open = nil, nil
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.indexes, x)
}

func (p *Pool) byLastUse() []*Index {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.SortedFunc(maps.Keys(p.indexes), func(a, b *Index) int { return cmp.Compare(a.used.Load(), b.used.Load()) })
}

func (p *Pool) overfull() bool { return p.keys.Load() > p.limit+p.limit/4 }

// roomToExtend makes room at the cost of other topics. Within a topic that would only move the scan elsewhere.
func (p *Pool) roomToExtend(x *Index) bool {
	if p.keys.Load() >= p.limit {
		p.evictOthers(x)
	}
	return p.keys.Load() < p.limit
}

func (p *Pool) evictOthers(x *Index) {
	for _, other := range p.byLastUse() {
		if other.topic != x.topic && p.keys.Load() >= p.limit {
			other.Release()
		}
	}
}

// shrink has x's lock. It forgets other topics, or else the oldest third of each index of x's.
func (p *Pool) shrink(x *Index) {
	if p.evictOthers(x); !p.overfull() {
		return
	}
	for _, other := range p.byLastUse() {
		other.ifIdle(other.forgetOldest)
	}
	x.forgetOldest()
}

func (x *Index) forgetOldest() {
	if len(x.offsets) == 0 {
		return
	}
	sample := make([]int64, 0, 1024)
	for _, offset := range x.offsets { // in no order
		if sample = append(sample, offset); len(sample) == cap(sample) {
			break
		}
	}
	slices.Sort(sample)
	x.low = max(x.low, sample[len(sample)/3]+1)
	kept := map[uint64]int64{} // a map never gives memory back
	for hash, offset := range x.offsets {
		if offset >= x.low {
			kept[hash] = offset
		}
	}
	x.pool.keys.Add(int64(len(kept) - len(x.offsets)))
	x.offsets = kept
}
