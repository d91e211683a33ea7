package lookup

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/keyindex"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

const (
	// listEvery is how many offsets Find lets the active segment's list fall behind.
	listEvery = 4 << 10
	// The active segment's file is written again once it lacks an eighth of its entries, within these bounds.
	leastUnsaved, mostUnsaved = 32 << 10, 256 << 10
	// retryAfter is how many uses of an index pass before a file that failed is tried again.
	retryAfter = 4 << 10
)

// A Disk is what an index asks before it writes a file.
type Disk interface {
	// Reserve takes room for a file until release is called, or refuses.
	Reserve(ctx context.Context, bytes int) (release func(), err error)
	// Call makes disk calls for the leader. It may give up on them if the disk hangs.
	Call(ctx context.Context, f func() error) error
}

// A listing lists the committed records of one segment, up to the offset to: first in a table, and then in memory.
type listing struct {
	segment  *segment.Segment
	table    *table // may be nil
	unsaved  []keyindex.Entry
	from, to int64
	loaded   bool  // the folder has been asked for a file
	retryAt  int64 // before this use of the index, it is left as it is
}

// A table is used outside the index's lock too.
type table struct {
	*keyindex.Table
	failed atomic.Bool
}

// saved is the offset at which the table ends.
func (s *listing) saved() int64 {
	if s.table == nil {
		return s.from
	}
	return s.table.To
}

func (s *listing) discard() { s.table, s.unsaved, s.to = nil, nil, s.from }

// files is the part of an index that lies in the leader's folder. It ends at the last stable offset, so that it holds
// nothing undecided.
type files struct {
	disk     Disk // nil: none can be written
	uses     int64
	leader   leader.Leader
	listings []*listing // one for each of the leader's segments

	tables  []*table // these cover the log up to covered, with no gap. The slice is never changed, only replaced
	covered int64
}

// A demand says how much of the active segment a caller needs.
type demand int

const (
	mostListed demand = iota
	allListed
	allSaved
)

// updateFiles brings the listings up to date, as far as they can be, and returns the leader that they describe.
func (x *Index) updateFiles(ctx context.Context, want demand) (l leader.Leader, err error) {
	for {
		if err = x.leaders().Do(ctx, func(now leader.Leader) error { l = now; return nil }); err != nil {
			return l, err
		}
		x.uses++
		x.matchSegments(l)
		for i, s := range x.listings {
			end, sealed := l.HighWatermark, i+1 < len(x.listings)
			if sealed {
				end = x.listings[i+1].from
			}
			if s.table != nil && s.table.failed.Load() {
				s.discard()
				s.retryAt = x.uses + retryAfter
			}
			if x.uses < s.retryAt || s.saved() >= end {
				continue
			}
			if err := x.updateListing(ctx, l, s, end, sealed, want); ctx.Err() != nil {
				return l, ctx.Err()
			} else if err != nil { // memory or a scan does the work, and reports what is wrong with the log itself
				if s.unsaved, s.to = nil, s.saved(); !lost(err) {
					s.retryAt = x.uses + retryAfter
				}
			}
		}
		if x.leaders().StillLeads(l) {
			x.collectTables(l)
			return l, nil
		}
		x.listings = nil // they may have been read from two logs
	}
}

// matchSegments keeps the listings whose segments are still there. A segment that is cut or rewritten becomes another.
func (x *Index) matchSegments(l leader.Leader) {
	if l.Replica != x.leader.Replica || l.Epoch != x.leader.Epoch {
		x.leader, x.listings = l, nil
		hidden.Of(l.Log()).BeforeClose(func() { x.saveActive(l) })
	}
	segments := hidden.Of(l.Log()).Segments()
	if slices.EqualFunc(x.listings, segments, func(s *listing, now *segment.Segment) bool { return s.segment == now }) {
		return
	}
	known := make(map[*segment.Segment]*listing, len(x.listings))
	for _, s := range x.listings {
		known[s.segment] = s
	}
	x.listings = make([]*listing, len(segments))
	for i, s := range segments {
		if x.listings[i] = known[s]; known[s] == nil {
			x.listings[i] = &listing{segment: s, from: s.Base(), to: s.Base()}
		}
	}
}

func (x *Index) collectTables(l leader.Leader) {
	var room [64]*table
	tables := room[:0]
	x.covered = l.First
	for _, s := range x.listings {
		if s.from > x.covered {
			break
		}
		if s.table != nil {
			tables, x.covered = append(tables, s.table), max(x.covered, s.table.To)
		}
	}
	if !slices.Equal(tables, x.tables) {
		x.tables = append([]*table(nil), tables...)
	}
}

func (x *Index) updateListing(ctx context.Context, l leader.Leader, s *listing, end int64, sealed bool, want demand) error {
	if !s.loaded {
		if s.loaded, want = true, max(want, allListed); x.load(ctx, l, s) != nil {
			s.discard()
		}
	}
	if x.disk == nil || !sealed && want == mostListed && end-s.to < listEvery {
		return nil
	}
	stable := min(end, l.Outcomes().Stable)
	if err := x.list(ctx, s, max(s.to, l.First), stable); err != nil {
		return err
	}
	most := leastUnsaved
	if s.table != nil {
		most = min(max(most, s.table.Len()/8), mostUnsaved)
	}
	if s.to == s.saved() || (!sealed || s.to != end) && want != allSaved && len(s.unsaved) < most {
		return nil
	}
	if !x.leaders().StillLeads(l) {
		return log.ErrFenced
	}
	if err := x.save(ctx, l, s, x.disk.Call); err != nil {
		return err
	}
	s.discard()
	return x.load(ctx, l, s)
}

// list reads the offsets up to end into memory.
func (x *Index) list(ctx context.Context, s *listing, from, end int64) error {
	if from >= end {
		return nil
	}
	if end-s.from > keyindex.MaxDelta {
		return record.ErrTooLarge
	}
	if end-from >= listEvery { // that much is not read for a file that has no room
		release, err := x.disk.Reserve(ctx, keyindex.Size(int(min(end-from, s.segment.Mark().Bytes/64))))
		if err != nil {
			return err
		}
		release()
	}
	at, err := x.read(ctx, record.Position{Offset: from}, end, func(r *record.Record, _ int64) bool {
		if r.Key != nil {
			s.unsaved = append(s.unsaved, keyindex.NewEntry(x.pool.fileHash(r.Key), r.Offset-s.from))
		}
		return true
	})
	s.to = at.Offset
	return err
}

// load takes the segment's file, unless that is missing, damaged or stale.
func (x *Index) load(ctx context.Context, l leader.Leader, s *listing) error {
	opened := make(chan *keyindex.Table, 1) // a call that was given up may still end
	open := func() error {
		t, err := hidden.Of(l.Log()).OpenKeys(s.segment)
		opened <- t
		return err
	}
	call := directly
	if x.disk != nil {
		call = x.disk.Call
	}
	if err := call(ctx, open); err != nil {
		return err
	}
	// An active segment has never been rewritten, so the epoch tells whether it still begins as it did.
	t, mark := <-opened, s.segment.Mark()
	unchanged := t.Bytes == mark.Bytes && t.HeaderSum == int64(mark.HeaderSum) || t.Bytes < mark.Bytes && !s.segment.Info().Sealed
	if !unchanged || t.TopicID != x.topic || t.From > max(s.from, l.First) || t.To <= s.from || t.To > min(s.segment.Info().Next, l.HighWatermark) ||
		t.Epoch != int64(x.leaders().Position(l, t.To).Epoch) {
		return errStale
	}
	s.table, s.to = &table{Table: t}, t.To
	return nil
}

var errStale = errors.New("the key index was made from other records")

func directly(_ context.Context, f func() error) error { return f() }

// save writes a file of the table and the unsaved entries. That closes the table.
func (x *Index) save(ctx context.Context, l leader.Leader, s *listing, call func(context.Context, func() error) error) (err error) {
	entries := s.unsaved
	if s.table != nil {
		if entries, err = s.table.AppendTo(slices.Grow(slices.Clip(entries), s.table.Len())); err != nil {
			s.discard()
			return err
		}
	}
	if len(entries) > keyindex.MaxEntries {
		return record.ErrTooLarge
	}
	release, err := x.disk.Reserve(ctx, keyindex.Size(len(entries)))
	if err != nil {
		return err
	}
	defer release()
	first, _ := l.Log().Offsets()
	mark, segment := s.segment.Mark(), s.segment
	data := keyindex.Encode(keyindex.Header{
		From: min(max(s.from, first), s.to), To: s.to, Epoch: int64(x.leaders().Position(l, s.to).Epoch),
		Bytes: mark.Bytes, HeaderSum: int64(mark.HeaderSum), TopicID: x.topic,
	}, entries)
	s.discard()
	return call(ctx, func() error { return hidden.Of(l.Log()).SaveKeys(ctx, segment, data) })
}

// saveActive is for a log that is about to close.
func (x *Index) saveActive(l leader.Leader) {
	x.ifIdle(func() {
		if x.disk == nil || x.leader.Replica != l.Replica || len(x.listings) == 0 {
			return
		}
		if s := x.listings[len(x.listings)-1]; s.to > s.saved() {
			_ = x.save(context.Background(), l, s, directly) // without it, the next use reads the segment
		}
		x.listings, x.tables = nil, nil
	})
}
