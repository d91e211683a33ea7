package integration_test

import (
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

var twoNewPartitions = partlog.TopicConfig{Partitions: 2}

// failCreation begins to make topic t, whose second partition finds no descriptor once finish is called.
func failCreation(t *testing.T) (c *partlogtest.Cluster, finish func() error) {
	disk := vfs.NewMem()
	c = partlogtest.New(t, partlog.Options{FS: disk})
	refuse, result := make(chan struct{}), make(chan error, 1)
	disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpMkdir && clustertest.Under(call.Path, clustertest.ReplicaDir(0, "t-1")) {
			<-refuse
			return syscall.EMFILE
		}
		return nil
	})
	go func() {
		_, err := c.EnsureTopic(t.Context(), "t", twoNewPartitions)
		result <- err
	}()
	synctest.Wait()
	return c, func() error { close(refuse); return <-result }
}

func TestAFailedCreationKeepsATopicThatAnotherCallerHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, finish := failCreation(t)
		first := clustertest.PartitionOf(t, clustertest.Must(c.Topic("t")), 0)
		clustertest.Put(t, first, "acknowledged")
		require.ErrorIs(t, finish(), syscall.EMFILE)
		require.Equal(t, []string{"acknowledged"}, clustertest.ValuesOf(t, first))
	})
}

func TestCallersBesideAFailedCreationGetItsErrorOrATopicThatStays(t *testing.T) {
	for range 20 {
		synctest.Test(t, func(t *testing.T) {
			c, finish := failCreation(t)
			var other sync.WaitGroup
			var err error
			other.Go(func() { _, err = c.EnsureTopic(t.Context(), "t", twoNewPartitions) })
			synctest.Wait()
			require.ErrorIs(t, finish(), syscall.EMFILE)
			if other.Wait(); err == nil {
				require.Equal(t, []string{"t"}, c.Topics())
			} else {
				require.ErrorIs(t, err, syscall.EMFILE)
				require.Empty(t, c.Topics())
			}
		})
	}
}
