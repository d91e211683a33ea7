package compaction

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
	"github.com/partlog/partlog/vfs"
)

// rewriteAll goes oldest first, so that after a crash no value has outlived its
// tombstone. It passes over a segment for which there is no room, since the
// later ones may free some, and then ends with that error.
func (p *pass) rewriteAll(ctx context.Context) (noRoom error) {
	for i := 0; i < len(p.cleanable) && p.cleanable[i].Base < p.end; {
		group := p.groupFrom(i)
		i += len(group)
		if len(group) > 1 {
			if err := p.rewrite(ctx, group); err == nil {
				continue
			} else if !errors.Is(err, vfs.ErrDiskFull) {
				return err
			}
		}
		for single := range slices.Chunk(group, 1) {
			changes, err := p.changes(ctx, single[0])
			if changes {
				err = p.rewrite(ctx, single)
			}
			if errors.Is(err, vfs.ErrDiskFull) {
				p.incomplete, noRoom = true, err
			} else if err != nil {
				return err
			}
		}
	}
	p.unread = false
	return noRoom
}

// groupFrom gives the run of segments, from the ith, that may become one.
func (p *pass) groupFrom(i int) []segment.Info {
	head, bytes, oldest := p.cleanable[i], p.expected[i], p.cleanable[i].FirstAppend
	j := i + 1
	for ; j < len(p.cleanable); j++ {
		s := p.cleanable[j]
		if oldest.IsZero() {
			oldest = s.FirstAppend
		}
		bytes += p.expected[j]
		tooLarge := bytes > p.SegmentBytes || onDisk(bytes) > p.room
		tooOld := p.MaxAge > 0 && s.LastAppend.Sub(oldest) > p.MaxAge/2
		// Indexes hold offsets in 32 bits, counted from the segment's base.
		tooFar := s.Bytes > 0 && s.Next-1-head.Base > math.MaxInt32
		if s.Base >= p.end || tooLarge || tooOld || tooFar {
			break
		}
	}
	return p.cleanable[i:j]
}

// changes reports whether a rewrite would alter s. Reading is far cheaper than writing.
func (p *pass) changes(ctx context.Context, s segment.Info) (changes bool, err error) {
	switch {
	case s.Bytes == 0 || s.Next <= p.first:
		return false, nil
	case p.mayDrop(s.Horizon, s.Next):
		return true, nil
	case p.keys == nil && !p.unread:
		return false, nil
	}
	err = p.scan(ctx, max(s.Base, p.first), s.Next, nil, func(b record.Batch) error {
		left, err := p.filter(b)
		if changes = err == nil && !same(left, b); changes {
			return errEnough
		}
		return err
	})
	return changes, err
}

func (p *pass) rewrite(ctx context.Context, group []segment.Info) error {
	base, next := group[0].Base, group[len(group)-1].Next
	var written int64
	var lastMapped []byte
	err := p.log.Rewrite(ctx, base, next, func(write func(record.Batch) error) error {
		if err := p.checkUntruncated(); err != nil {
			return err
		}
		return p.scan(ctx, max(base, p.first), next, nil, func(b record.Batch) error {
			b, err := p.filter(b)
			if b == nil || err != nil {
				return err
			}
			if written += int64(len(b)); onDisk(written) > p.room {
				return fmt.Errorf("%w: cleaning %s takes more than the %d bytes allowed", vfs.ErrDiskFull, group[0].Path, p.room)
			}
			if p.isLastMapped(b) {
				lastMapped = slices.Clone(b[:record.HeaderSize])
			}
			return write(b)
		})
	})
	if err != nil {
		return err
	}
	if lastMapped != nil {
		p.lastMapped = lastMapped
	}
	for _, s := range group {
		p.room += s.Bytes
	}
	p.room -= written
	p.rewrote = true
	return nil
}

// mayDrop reports whether the tombstones below next, with this horizon, can go.
// They must lie below what was clean before this pass: a batch copied from a
// leader may bring a horizon while the old value is still here.
func (p *pass) mayDrop(horizon time.Time, next int64) bool {
	return p.TombstoneAge >= 0 && !horizon.IsZero() && !p.began.Before(horizon) && next <= min(p.cleaned, p.LeastCleaned)
}

// filter gives what stays of b: b itself, another batch, or nil.
func (p *pass) filter(b record.Batch) (record.Batch, error) {
	horizon, stamped := b.DeleteHorizon()
	expired := stamped && p.mayDrop(horizon, b.Next())
	var kept int
	var tombstone, keylessNil bool
	p.verdicts = p.verdicts[:0]
	err := p.decode(b, func(r *record.Record) error {
		keep := r.Offset >= p.first && (r.Value != nil || !expired) &&
			(r.Key == nil || p.keys == nil || !p.keys.hasNewer(r.Key, r.Offset))
		if p.verdicts = append(p.verdicts, keep); keep {
			kept++
			tombstone = tombstone || r.Value == nil
			keylessNil = keylessNil || r.Value == nil && r.Key == nil
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	// The clock starts only once the older values are gone. A horizon covers a
	// whole batch, and would also take a keyless record that has no value.
	stamp := tombstone && !stamped && !keylessNil && p.TombstoneAge >= 0 && b.Next() <= p.end && !p.incomplete
	// The last batch stays even when empty, so that a follower can copy up to the end.
	anchor := b.Next() == p.cleanableEnd() || p.isLastMapped(b)
	switch {
	case kept == 0 && !anchor:
		return nil, nil
	case kept == b.Count() && !stamp && (tombstone || !stamped):
		return b, nil
	case stamp:
		horizon = time.Now().Add(p.TombstoneAge).Add(time.Millisecond - 1) // stored in whole milliseconds
	}
	verdicts := p.verdicts
	return record.Filter(b, p.Codecs, horizon, func(*record.Record) (keep bool) {
		keep, verdicts = verdicts[0], verdicts[1:]
		return keep
	})
}

func same(a, b record.Batch) bool { return len(a) == len(b) && &a[0] == &b[0] }
