package broker

import (
	"cmp"

	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/log"
)

const (
	defaultSegmentBytes   = 256 << 20
	compactedSegmentBytes = 64 << 20 // the cleaner cannot touch the active segment, and copies a whole one at a time
)

// SegmentBytes is the size at which the partition's segments roll.
func (p *Partition) SegmentBytes() int64 {
	t := p.Topic()
	settings, size := &t.Settings, int64(defaultSegmentBytes)
	if settings.Compact {
		size = compactedSegmentBytes
	}
	if settings.MaxBytes > 0 {
		size = min(size, max(settings.MaxBytes/budget.SegmentsPerLimit, budget.LeastSegmentBytes))
	}
	size = cmp.Or(settings.SegmentBytes, size)
	if settings.MaxBytes > 0 { // a fast writer outruns retention's own roll, and a larger segment would go whole
		size = min(size, max(settings.MaxBytes/2, budget.LeastSegmentBytes))
	}
	return min(size, p.set.Budget.SegmentLimit(t.Internal))
}

// LogConfig is the config of the partition's logs.
func (p *Partition) LogConfig() log.Config {
	s, settings := p.set, p.Settings()
	return log.Config{
		SegmentBytes: p.SegmentBytes(), NoPreallocate: s.Budget != nil, Sync: settings.Sync,
		Compression: settings.Compression, MaxBatchBytes: settings.MaxBatchBytes,
		FS: s.FS, Logger: s.Logger, Codecs: s.Codecs, Replicated: true, SkipLock: true,
	}
}
