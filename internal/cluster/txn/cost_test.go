package txn_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/vfs"
)

func TestAnExpectDoesNotReadAgainWhatLookupFound(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.commit(writing(to("t", "a=1", "b=1")))
		a := r.current("t", "a")
		var reads atomic.Int32
		r.Disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpRead {
				reads.Add(1)
			}
			return nil
		})
		r.commit(expecting(partlog.Tx{}, a))
		require.Zero(t, reads.Load())

		r.commit(writing(to("t", "a=2")))
		r.refuse(expecting(partlog.Tx{}, a), partlog.ErrConflict)
	})
}
