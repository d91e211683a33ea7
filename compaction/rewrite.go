package compaction

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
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
			before := p.survivors.clone()
			if err := p.rewrite(ctx, group); err == nil {
				continue
			} else if !errors.Is(err, vfs.ErrDiskFull) {
				return err
			}
			p.survivors = before
		}
		for single := range slices.Chunk(group, 1) {
			before := p.survivors.clone()
			changes, err := p.changes(ctx, single[0])
			if changes {
				p.survivors = before
				err = p.rewrite(ctx, single)
			}
			if errors.Is(err, vfs.ErrDiskFull) {
				p.incomplete, p.survivors.unknown, noRoom = true, true, err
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
		p.survivors.unknown = true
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
	var aborts []int64 // the markers that stay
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
			if m, ok := producers.MarkerOf(b); ok && !m.Commit {
				aborts = append(aborts, b.Base())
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
	hidden.Of(p.log).Seam().Producers().ForgetAborted(func(marker int64) bool {
		_, stays := slices.BinarySearch(aborts, marker)
		return base <= marker && marker < next && !stays
	})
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
