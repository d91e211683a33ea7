// Package compaction keeps each key's newest record, at its offset, and drops the rest.
//
// The cleaner works on the sealed segments below a log's high watermark, while
// writers and readers go on. Below [log.Log.Cleaned] no key occurs twice. A pass
// maps the keys from there on to their newest offsets, until the map is full,
// rewrites the segments that this changes, oldest first, and then raises Cleaned.
// Each step is safe by itself, so a crash only costs work. Small neighbours are
// merged on the way. Records without a key are kept.
//
// A tombstone is a record whose value is nil. The pass that removes its key's
// older values stores a delete horizon in its batch, and a later pass drops it
// once that time has come. A reader that takes less than [Policy.TombstoneAge]
// to get from a value to its tombstone therefore sees the deletion.
//
// In a replica's log the cleaner stops before an open transaction. It drops aborted
// records, and a transaction's marker some time after the last of its records.
//
// The package starts no goroutine or timer. Call [Policy.Apply] when its last
// [Plan] says so, or [Policy.Compact] to clean everything now.
package compaction

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/partlog/partlog/record"
)

const (
	defaultTombstoneAge = 24 * time.Hour
	defaultDirtyRatio   = 0.5
	defaultSegmentBytes = 64 << 20
	defaultMapBytes     = 32 << 20
	maxMapBytes         = 1 << 30
	maxMergedBytes      = 1 << 30 // leaves room under 2 GiB for batches that a horizon lengthens
)

// Policy says when and how a log is compacted. The zero value suits a bare log.
type Policy struct {
	// TombstoneAge is how long a tombstone stays after it was first cleaned.
	// 0: 24 hours. Negative: for ever.
	TombstoneAge time.Duration
	// DirtyRatio is the share of the sealed bytes, not yet cleaned, that makes a pass due. 0: half.
	DirtyRatio float64
	// MaxDelay makes a pass due, with a roll if need be, once a record has waited
	// this long for one. 0: TombstoneAge, but from 1 second to 24 hours.
	MaxDelay time.Duration
	// SegmentBytes is the size up to which segments are merged. 0: 64 MiB.
	SegmentBytes int64
	// MaxAge is the log's retention age, if it has one. Segments written more than
	// half of it apart are not merged, since the older would then outstay it.
	MaxAge time.Duration
	// MapBytes bounds the key map, which takes about 20 bytes for a key beside the
	// key itself. It always holds one key, however long. 0: 32 MiB; at most 1 GiB.
	MapBytes int
	// MaxExtraBytes bounds the disk that a rewrite takes beside its input, over
	// what the call has freed so far. Work that needs more fails with
	// vfs.ErrDiskFull, once what fits is done. 0: no bound.
	MaxExtraBytes int64
	// Replicated says that the log has replicas, and LeastCleaned is then the least
	// Cleaned of them all. Tombstones at or above it stay, or a replica that still
	// has the old value could bring the key back.
	Replicated   bool
	LeastCleaned int64
	// Codecs compresses and decompresses. nil: the call's own.
	Codecs *record.Codecs
}

// Validate refuses a policy that makes no sense with record.ErrInvalid, naming the field.
func (p Policy) Validate() error {
	switch {
	case !(p.DirtyRatio >= 0 && p.DirtyRatio <= 1):
		return fmt.Errorf("%w: DirtyRatio %v is outside 0 to 1", record.ErrInvalid, p.DirtyRatio)
	case p.MaxDelay < 0:
		return fmt.Errorf("%w: MaxDelay %v is negative", record.ErrInvalid, p.MaxDelay)
	case p.SegmentBytes < 0:
		return fmt.Errorf("%w: SegmentBytes %d is negative", record.ErrInvalid, p.SegmentBytes)
	case p.MapBytes < 0 || p.MapBytes > maxMapBytes:
		return fmt.Errorf("%w: MapBytes %d is outside 0 to 1 GiB", record.ErrInvalid, p.MapBytes)
	case p.MaxExtraBytes < 0:
		return fmt.Errorf("%w: MaxExtraBytes %d is negative", record.ErrInvalid, p.MaxExtraBytes)
	case p.LeastCleaned != 0 && !p.Replicated:
		return fmt.Errorf("%w: LeastCleaned is set without Replicated", record.ErrInvalid)
	}
	return nil
}

func (p Policy) withDefaults() Policy {
	p.TombstoneAge = cmp.Or(p.TombstoneAge, defaultTombstoneAge)
	p.DirtyRatio = cmp.Or(p.DirtyRatio, defaultDirtyRatio)
	p.SegmentBytes = min(cmp.Or(p.SegmentBytes, defaultSegmentBytes), maxMergedBytes)
	p.MapBytes = cmp.Or(p.MapBytes, defaultMapBytes)
	p.MaxExtraBytes = min(cmp.Or(p.MaxExtraBytes, math.MaxInt64), math.MaxInt64/2)
	if p.TombstoneAge < 0 {
		p.MaxDelay = cmp.Or(p.MaxDelay, defaultTombstoneAge)
	}
	p.MaxDelay = cmp.Or(p.MaxDelay, min(max(p.TombstoneAge, time.Second), defaultTombstoneAge))
	if !p.Replicated {
		p.LeastCleaned = math.MaxInt64
	}
	return p
}
