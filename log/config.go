package log

import (
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	defaultSegmentBytes  = 256 << 20
	defaultMaxBatchBytes = 16 << 20
)

// Config says how to open a log. The zero value is safe.
type Config struct {
	SegmentBytes  int64        // under 2 GiB. 0: 256 MiB. A larger batch gets a segment of its own
	Sync          SyncPolicy   // unset: SyncAlways
	Compression   record.Codec // for Append
	MaxBatchBytes int          // uncompressed. 0: 16 MiB; at most 128 MiB

	// ReadOnly takes no lock and writes nothing. It also opens Kafka's folders.
	// Beside a live writer it may show records that are not yet acknowledged.
	ReadOnly bool

	FS     vfs.FS         // nil: the OS. The log bounds its open files, unless this is a [vfs.Limited]
	Logger *slog.Logger   // nil: silent
	Codecs *record.Codecs // nil: its own

	// Replicated means that the owner begins epochs and moves the commit point.
	// Otherwise each Open begins an epoch, and whatever is acknowledged is committed.
	Replicated    bool
	SkipLock      bool // the owner guards the folder
	NoPreallocate bool // reserve no disk space ahead of the writes

	hiddenConfig
}

// Validate gives [record.ErrInvalid], naming the field, for a value that Open would refuse.
func (c Config) Validate() error {
	switch {
	case c.SegmentBytes < 0 || c.SegmentBytes > math.MaxInt32:
		return invalid("SegmentBytes is %d, want 0 or a size under 2 GiB", c.SegmentBytes)
	case c.Sync.mode == syncEvery && c.Sync.every <= 0:
		return invalid("Sync has the interval %v, want a positive one", c.Sync.every)
	case c.Compression > record.Zstd:
		return invalid("Compression is the unknown codec %d", c.Compression)
	case c.MaxBatchBytes < 0 || c.MaxBatchBytes > record.MaxBatchBytes:
		return invalid("MaxBatchBytes is %d, want 0 to %d", c.MaxBatchBytes, record.MaxBatchBytes)
	}
	return nil
}

// settings are the parts of a Config that can change while the log runs.
type settings struct {
	segmentBytes  int64
	sync          SyncPolicy
	compression   record.Codec
	maxBatchBytes int
}

func (c Config) settings() *settings {
	s := &settings{c.SegmentBytes, c.Sync, c.Compression, c.MaxBatchBytes}
	if s.segmentBytes == 0 {
		s.segmentBytes = defaultSegmentBytes
	}
	if s.maxBatchBytes == 0 {
		s.maxBatchBytes = defaultMaxBatchBytes
	}
	return s
}

// SyncPolicy says when appends are synced to the disk. Policies can be compared
// with ==. The zero value means "unset", and acts as [SyncAlways].
type SyncPolicy struct {
	mode  syncMode
	every time.Duration
}

type syncMode uint8

const (
	syncUnset syncMode = iota
	syncAlways
	syncEvery
	syncNever
)

// SyncAlways syncs before an append returns. Concurrent appends share one sync.
func SyncAlways() SyncPolicy { return SyncPolicy{mode: syncAlways} }

// SyncEvery starts a sync at most d after an append. A power cut can lose what
// came since the last one; the death of the process loses nothing.
func SyncEvery(d time.Duration) SyncPolicy { return SyncPolicy{mode: syncEvery, every: d} }

// SyncNever leaves syncing to the OS, but for Close and a roll, whose sync begins
// in the background once the segment is half full.
func SyncNever() SyncPolicy { return SyncPolicy{mode: syncNever} }

// Lazy reports whether an append may return before it is synced.
func (p SyncPolicy) Lazy() bool { return p.mode >= syncEvery }

// stricterThan reports whether p lets unsynced bytes wait less long than q does.
func (p SyncPolicy) stricterThan(q SyncPolicy) bool {
	return q.Lazy() && (p.mode < q.mode || p.mode == q.mode && p.every < q.every)
}

// String gives "always", "never", an interval such as "every 1s", or "" if p is unset.
func (p SyncPolicy) String() string {
	switch p.mode {
	case syncAlways:
		return "always"
	case syncEvery:
		return "every " + p.every.String()
	case syncNever:
		return "never"
	}
	return ""
}

// MarshalText gives the same text as String.
func (p SyncPolicy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads what String gives. The word "every" may be left out.
func (p *SyncPolicy) UnmarshalText(text []byte) error {
	for _, named := range []SyncPolicy{{}, SyncAlways(), SyncNever()} {
		if string(text) == named.String() {
			*p = named
			return nil
		}
	}
	d, err := time.ParseDuration(strings.TrimPrefix(string(text), "every "))
	if err != nil || d <= 0 {
		return invalid("sync policy %q, want always, never or an interval such as 1s", text)
	}
	*p = SyncEvery(d)
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", record.ErrInvalid, fmt.Sprintf(format, args...))
}
