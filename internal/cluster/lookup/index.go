// Package lookup finds a key's records in a partition. An Index is built by its first use and brought up to date by
// each, so writers pay nothing for it.
//
// Each of the leader's segments gets a file that lists its records by their keys' hashes. For the offsets after those
// files, a map in memory holds each hash's last record, within a bound for the whole cluster. What neither covers is
// scanned, newest first. It reads as any client does, so it holds through failovers, and starts afresh if the log has diverged.
package lookup

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"

	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// An Index is safe for concurrent use.
type Index struct {
	pool      *Pool
	partition *partition.Partition
	topic     int64
	used      atomic.Int64 // the pool's clock at its last Find
	lock      wake.Lock    // guards the rest
	files

	// For each hash among the keys of the offsets from low to high, the newest offset. An entry below low means nothing.
	offsets map[uint64]int64
	made    int64 // the pool's clock when offsets was made, which no other map shares
	low     int64
	high    record.Position
	open    map[uint64][]openWrite // by hash: the records below high that are not in offsets yet
	settled progress               // when open was last looked through
}

// A probe is what an index knows of a key at one moment.
type probe struct {
	listed
	first   int64
	high    record.Position
	open    []openWrite // those after offset
	tables  []*table
	covered int64 // by the tables
}

// listed is what a map says of a key. While that stays the same, the key has no newer committed record.
type listed struct {
	epoch     int32 // a repair, which may take a record, begins another
	made, low int64
	offset    int64 // -1: it is not from low to high
}

// A Purpose says why a key's record is wanted.
type Purpose uint8

const (
	// ToRead waits if a later write to the key is undecided.
	ToRead Purpose = iota
	// ToCheck gives ErrUndecided instead. Its record may have only a location, a time, and an empty value.
	ToCheck
)

// Find returns the key's newest committed record, which may be a tombstone.
func (x *Index) Find(ctx context.Context, key []byte, purpose Purpose) (r record.Record, found bool, err error) {
	hash, wait := x.pool.hash(key), purpose == ToRead
	p, err := x.probeDecided(ctx, hash, wait)
	if err == nil && purpose == ToCheck {
		if r, ok := x.pool.recent.recall(hash, key, p); ok {
			return r, true, nil
		}
	}
	for err == nil {
		scanTo := p.low
		if p.offset >= 0 {
			r, err = x.partition.Get(ctx, p.offset)
			switch scanTo = p.first; {
			case err == nil && r.Epoch > p.high.Epoch, lost(err): // the log has changed since
			case err == nil && bytes.Equal(r.Key, key):
				x.pool.recent.note(hash, &r, p)
				return r, true, nil
			case err == nil: // another key has its hash
				scanTo = p.offset
			case !errors.Is(err, log.ErrNotFound):
				return record.Record{}, false, err
			}
		} else if p.low <= p.first {
			return record.Record{}, false, nil
		}
		r, found, err = x.searchBack(ctx, key, p, scanTo, wait)
		if err != nil && !lost(err) {
			break
		}
		// The cleaner may have taken the record for the sake of a newer one, which a second probe then shows.
		before, intact := p, err == nil
		if p, err = x.probeDecided(ctx, hash, wait); err == nil && intact && p.offset == before.offset && p.low <= before.high.Offset {
			if err = x.partition.Check(ctx, before.high); err == nil && (!found || r.Offset >= p.first) {
				if found {
					x.pool.recent.note(hash, &r, before)
				}
				return r, found, nil
			} else if lost(err) {
				err = nil
			}
		}
	}
	return record.Record{}, false, err
}

// lost reports whether retention or an unclean election has taken a position.
func lost(err error) bool {
	_, gap := errors.AsType[*partition.GapError](err)
	return gap
}

func (x *Index) probe(ctx context.Context, hash uint64) (probe, error) {
	if err := x.lock.LockContext(ctx); err != nil {
		return probe{}, err
	}
	defer x.lock.Unlock()
	first, err := x.update(ctx)
	p := probe{listed: listed{epoch: x.leader.Epoch, made: x.made, low: x.low, offset: -1}, first: first, high: x.high, tables: x.tables, covered: x.covered}
	if offset, ok := x.offsets[hash]; ok && offset >= max(first, x.low) {
		p.offset = offset
	}
	for _, w := range x.open[hash] {
		if w.offset > p.offset {
			p.open = append(p.open, w)
		}
	}
	return p, err
}

// update brings the index to the high watermark, and as far back as there is room. It returns the log's start.
func (x *Index) update(ctx context.Context) (int64, error) {
	x.pool.touch(x)
	want := mostListed
	for hasRead := false; ; hasRead = true {
		l, err := x.updateFiles(ctx, want)
		if err != nil {
			return 0, err
		}
		next := x.leaders().Position(l, l.HighWatermark)
		if x.offsets != nil && len(x.tables) > 0 && x.covered > max(x.low, l.First) { // the files have taken over
			x.pool.drop(x)
		}
		if x.offsets == nil {
			x.offsets, x.open, x.low, x.high = map[uint64]int64{}, map[uint64][]openWrite{}, next.Offset, next
			x.made = x.pool.clock.Add(1)
			x.pool.add(x)
		}
		// What was read may lack a key that the cleaner took for the sake of a record past high. It only goes by
		// sealed segments, so a busy partition need not be caught up with exactly.
		behind := x.high != next && (!hasRead || x.high.Offset > next.Offset || x.sealedPast(x.high.Offset))
		switch {
		case behind:
			err = x.advance(ctx, next)
		case x.low > x.covered && x.pool.roomToExtend(x):
			err = x.extend(ctx, x.covered)
		case x.low > x.covered && want != allSaved:
			want = allSaved
		default:
			if err = x.settleOpen(ctx, progress{x.high, next, l.Log().Synced()}); err == nil {
				return l.First, nil
			}
		}
		// A start that passes what is being read only ends the reading.
		if gap, ok := errors.AsType[*partition.GapError](err); ok && (behind || errors.Is(gap, partition.ErrDiverged)) {
			x.pool.drop(x)
		} else if err != nil && !ok {
			return 0, err
		}
	}
}

func (x *Index) sealedPast(offset int64) bool {
	leader, _ := x.partition.Config().Leader() // the next read gives the error
	if leader == nil {
		return true
	}
	segments := leader.Log().Segments()
	return segments[len(segments)-1].Base > offset
}

func (x *Index) advance(ctx context.Context, next record.Position) error {
	if x.high.Offset >= next.Offset { // and yet they differ
		return &partition.GapError{Err: partition.ErrDiverged}
	}
	var err error
	x.high, err = x.read(ctx, x.high, next.Offset, func(r *record.Record, open int64) bool {
		if x.put(r, open) && x.pool.overfull() {
			x.pool.shrink(x)
		}
		return true
	})
	return err
}

// extend lowers low, a window at a time, until the pool is full.
func (x *Index) extend(ctx context.Context, first int64) error {
	for w := newWindow(x.low); w.step(first); {
		fits := true
		_, err := x.read(ctx, record.Position{Offset: w.from}, w.to, func(r *record.Record, open int64) bool {
			w.records++
			fits = !x.put(r, open) || x.pool.roomToExtend(x)
			return fits
		})
		if err == nil {
			err = x.partition.Check(ctx, x.high) // the windows carry no epoch
		}
		if err != nil || !fits {
			return err
		}
		x.low = w.from
	}
	return nil
}

// put reports whether the key is new.
func (x *Index) put(r *record.Record, open int64) bool {
	if r.Key == nil {
		return false
	}
	hash := x.pool.hash(r.Key)
	if open >= 0 {
		x.open[hash] = append(x.open[hash], openWrite{open, r.Offset})
		return false
	}
	return x.putHash(hash, r.Offset)
}

func (x *Index) putHash(hash uint64, offset int64) bool {
	old, known := x.offsets[hash]
	if !known || offset > old {
		x.offsets[hash] = offset
	}
	if !known {
		x.pool.keys.Add(1)
	}
	return !known
}
