package inspect_test

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

func TestVerifyOpensNothingOnceTheClusterCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		for _, name := range []string{"a", "b"} {
			clustertest.Put(t, clustertest.EnsureTopic(t, c, name, partlog.TopicConfig{}), "value")
		}
		require.NoError(t, c.StopBroker(t.Context(), 0)) // so that Verify opens the logs itself
		mend := clustertest.Spoil(disk, clustertest.ReplicaDir(0, "a-0"), clustertest.Only(clustertest.Hung, vfs.OpRead))
		var calls sync.WaitGroup
		var err error
		calls.Go(func() { _, err = c.Verify(t.Context()) })
		synctest.Wait()
		calls.Go(func() { assert.NoError(t, c.Close()) })
		synctest.Wait()
		mend()
		calls.Wait()
		require.ErrorIs(t, err, partlog.ErrClosed)
	})
}
