package backup_test

import (
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

func TestAReadOnlyBackupHasNoCommitPastATransactionThatItLeavesOut(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.EnsureTopic(t, r, "u", partlog.TopicConfig{})
		writeAndConsume := func(value string) {
			records := clustertest.WithValues(value)
			at := clustertest.Must(r.Transact(t.Context(), partlog.Tx{Then: []partlog.Write{{Topic: "t", Records: records}, {Topic: "u", Records: records}}}))
			r.Seek("g", at[0].Offset+1)
		}
		writeAndConsume("kept")
		var overtook atomic.Bool
		r.Disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpMkdir && filepath.ToSlash(call.Path) == "/copy/broker-0/__partlog_offsets-0" && !overtook.Swap(true) {
				writeAndConsume("left out") // the decisions have been copied
			}
			return nil
		})
		require.NoError(t, clustertest.OpenOn(t, r.Disk, partlog.Options{ReadOnly: true}).Backup(t.Context(), "/copy"))
		restored := clustertest.OpenDir(t, "/copy", partlog.Options{FS: r.Disk})
		require.True(t, overtook.Load())
		require.Equal(t, []string{"kept"}, clustertest.ValuesOf(t, clustertest.Must(restored.Topic("t"))))
		require.EqualValues(t, 1, clustertest.Must(restored.GroupOffsets(t.Context(), "g"))[0].Committed)
	})
}
