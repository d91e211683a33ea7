package lookup

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

const (
	// mostOffsets bounds what one call of Locate takes from a table.
	mostOffsets = 4 << 10
	// Records that lie this close together are cheaper to read in one go.
	nearby = 64
)

// searchBack finds the key's last record before end: by a scan of what no table covers, and then by the tables.
func (x *Index) searchBack(ctx context.Context, key []byte, p probe, end int64, wait bool) (record.Record, bool, error) {
	if r, found, err := x.scanBack(ctx, key, p.covered, end, wait); found || err != nil {
		return r, found, err
	}
	hash := x.pool.fileHash(key)
	for _, t := range slices.Backward(p.tables) {
		for {
			offset, err := t.Last(hash, p.first, end)
			if err != nil { // the next probe does without it
				t.failed.Store(true)
				return record.Record{}, false, &partition.GapError{Err: err}
			}
			if offset < 0 {
				break
			}
			r, err := x.partition.Get(ctx, offset)
			if err == nil && r.Key != nil && bytes.Equal(r.Key, key) {
				return r, true, nil
			} else if err != nil && !errors.Is(err, log.ErrNotFound) {
				return record.Record{}, false, err
			}
			end = offset
		}
	}
	return record.Record{}, false, nil
}

// Locate is a [feed.Locator]. It answers for one segment at a time.
func (x *Index) Locate(ctx context.Context, key []byte, from int64) (spans []feed.Span, err error) {
	if err := x.lock.LockContext(ctx); err != nil {
		return nil, err
	}
	defer x.lock.Unlock()
	l, err := x.updateFiles(ctx, allListed)
	if err != nil {
		return nil, err
	}
	i := sort.Search(len(x.listings), func(i int) bool { return x.listings[i].from > from }) - 1
	if i < 0 || from < l.First || x.listings[i].to <= from {
		return nil, nil
	}
	s, hash := x.listings[i], x.pool.fileHash(key)
	var offsets []int64
	if s.table != nil {
		if offsets, err = s.table.First(hash, from, mostOffsets); err != nil {
			s.table.failed.Store(true)
			return nil, nil
		}
	}
	whole := len(offsets) < mostOffsets
	if whole {
		for _, e := range s.unsaved {
			if e.Hash() == hash && s.from+e.Delta() >= from {
				offsets = append(offsets, s.from+e.Delta())
			}
		}
	}
	for _, offset := range offsets {
		if n := len(spans); n > 0 && offset-spans[n-1].To < nearby {
			spans[n-1].To = offset + 1
		} else {
			spans = append(spans, feed.Span{From: x.leaders().Position(l, offset), To: offset + 1})
		}
	}
	if whole {
		spans = append(spans, feed.Span{From: x.leaders().Position(l, s.to), To: s.to})
	}
	return spans, nil
}
