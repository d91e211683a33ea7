package txn_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

func TestScanWaitsForAnOpenTransactionAndSkipsAnAbort(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.Set("a=1")
		open := r.client("c").write("t", "a=aborted")
		r.Set("b=2")
		scanned := inBackground(func() []string {
			return clustertest.Must(clustertest.Collect(clustertest.Copies(r.Topic.Scan(t.Context(), partlog.Earliest()))))
		})
		require.Empty(t, scanned)
		open.end(abort)
		require.Equal(t, []string{"1", "2"}, <-scanned)
	})
}
