package lookup

import (
	"bytes"
	"context"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/record"
)

const (
	firstWindow   = 256
	windowRecords = 8 << 10
)

// A window walks a log backwards, although each part can only be read forwards. It widens until it holds enough
// records, so that wide gaps take few steps.
type window struct {
	from, to, width int64
	records         int // counted by its user
}

func newWindow(end int64) window { return window{from: end, width: firstWindow / 2} }

func (w *window) step(first int64) bool {
	if w.records < windowRecords && w.width < 1<<60 {
		w.width *= 2
	} else if w.records > 4*windowRecords {
		w.width /= 2
	}
	w.to, w.from, w.records = w.from, max(first, w.from-w.width), 0
	return w.to > first
}

// scanBack finds the key's last record from first to end.
func (x *Index) scanBack(ctx context.Context, key []byte, first, end int64, wait bool) (last record.Record, found bool, err error) {
	var undecided int64
	for w := newWindow(end); !found && err == nil && w.step(first); {
		_, err = x.read(ctx, record.Position{Offset: w.from}, w.to, func(r *record.Record, open int64) bool {
			if w.records++; r.Key != nil && bytes.Equal(r.Key, key) {
				last, found, undecided = *r, true, open
			}
			return true
		})
		if found && err == nil && undecided >= 0 {
			if !wait {
				return record.Record{}, false, ErrUndecided
			}
			err = x.leaders().AwaitOutcome(ctx, undecided, last.Offset)
			w, found = newWindow(end), false
		}
	}
	return last, found, err
}

// read visits the records from a position to the offset end, until visit returns false. It returns where it stopped.
func (x *Index) read(ctx context.Context, from record.Position, end int64, visit func(r *record.Record, open int64) bool) (record.Position, error) {
	cursor := feed.NewCursor(x.partition, from)
	cursor.StopAt(end)
	cursor.IncludeOpen()
	var r record.Record
	for cursor.Position().Offset < end {
		ok, err := cursor.Fill()
		if err == nil && !ok && cursor.Position().Offset < end { // wait for the next leader
			_, err = x.partition.At(ctx, end)
		}
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return cursor.Position(), err
		}
		for cursor.Next(&r) {
			if !visit(&r, cursor.Open()) {
				return cursor.Position(), nil
			}
		}
	}
	return cursor.Position(), nil
}
