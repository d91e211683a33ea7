package kafka

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partlogtest"
)

func TestImportThatOutgrowsTheBudgetFailsAndGivesItsRoomBack(t *testing.T) {
	var batches [][]byte
	for at := range int64(128) {
		batches = append(batches, batchAt(t, at, partlog.Record{Value: make([]byte, 64<<10)}))
	}
	c := partlogtest.New(t, partlog.Options{MaxDiskBytes: 1 << 20}).Cluster
	require.ErrorIs(t, Import(t.Context(), c, "t", writeFolder(t, "t-0", batches...)), partlog.ErrDiskFull)
	require.Empty(t, c.Topics())
	require.NoError(t, Import(t.Context(), c, "t", writeFolder(t, "t-0", batches[:8]...)))
}
