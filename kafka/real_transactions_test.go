//go:build realkafka

package kafka

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/vfs"
)

func TestRealDumpLogSegmentsReadsOurTransactions(t *testing.T) {
	dir := t.TempDir()
	c, err := partlog.Open(dir, partlog.Options{})
	require.NoError(t, err)
	defer c.Close()
	ensure(t, c, "plain", partlog.TopicConfig{SegmentBytes: 32 << 10})
	ensure(t, c, "compacted", partlog.TopicConfig{SegmentBytes: 32 << 10, Compact: true, Compression: partlog.Zstd, TombstoneAge: time.Hour})
	for i, rs := range history(40) {
		if i%10 == 0 {
			abortOne(t, c, "plain", "compacted")
		}
		_, err := c.Transact(t.Context(), partlog.Tx{Then: []partlog.Write{{Topic: "plain", Records: rs}, {Topic: "compacted", Records: rs}}})
		require.NoError(t, err)
	}
	require.NoError(t, c.Maintain(t.Context()))
	exports, committed := t.TempDir(), 0
	for _, name := range c.Topics() {
		committed += len(stored(t, c, name))
		e := exporter{fs: vfs.OS(), dir: filepath.Join(exports, name), segmentBytes: 32 << 10}
		require.NoError(t, e.export(t.Context(), (*hidden.Of(c)).Topics()[name]))
	}
	require.NoError(t, c.Close())

	const markers, abortedLeft = 2 * 44, 4
	folders := []string{filepath.Join(dir, "broker-0", "plain-0"), filepath.Join(dir, "broker-0", "compacted-0")}
	require.Equal(t, committed+markers+abortedLeft, dump(t, folders, true))
	require.Equal(t, committed, dump(t, glob(t, exports, "*", "*"), true))
	out, _ := runJava(t, dumpLogSegments, "--deep-iteration", "--files", strings.Join(glob(t, dir, "broker-0", "[pc]*-0", "*.log"), ","))
	require.Equal(t, 2*40, strings.Count(out, "endTxnMarker: COMMIT"))
	require.Equal(t, 2*4, strings.Count(out, "endTxnMarker: ABORT"))
}
