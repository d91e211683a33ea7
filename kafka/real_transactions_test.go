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

	markersIn := func(folder string) (commits, aborts int) {
		out, _ := runJava(t, dumpLogSegments, "--deep-iteration", "--files", strings.Join(glob(t, folder, "*.log"), ","))
		return strings.Count(out, "endTxnMarker: COMMIT"), strings.Count(out, "endTxnMarker: ABORT")
	}
	plain, compacted := filepath.Join(dir, "broker-0", "plain-0"), filepath.Join(dir, "broker-0", "compacted-0")
	commits, aborts := markersIn(plain)
	require.Equal(t, []int{40, 4}, []int{commits, aborts})
	commitsLeft, abortsLeft := markersIn(compacted) // a commit's goes once its records have
	require.Positive(t, commitsLeft)
	require.Equal(t, 4, abortsLeft)
	const abortedRecords = 4 // in the topic that is not compacted
	require.Equal(t, committed+abortedRecords+commits+aborts+commitsLeft+abortsLeft, dump(t, []string{plain, compacted}, true))
	require.Equal(t, committed, dump(t, glob(t, exports, "*", "*"), true))
}
