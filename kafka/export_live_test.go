package kafka

import (
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

func TestReadOnlyExportBesideCompactionHasEveryKey(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, clustertest.Table, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.RewriteKeys(t, r.Cluster.Cluster, r.Topic)
		topic, dir := clustertest.Must(clustertest.OpenOn(t, r.Disk, partlog.Options{ReadOnly: true}).Topic("t")), t.TempDir()
		clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0))
		var rewritten atomic.Bool
		first := clustertest.SegmentsIn(t, r.Disk, clustertest.ReplicaDir(0, "t-0"))[0]
		r.Disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpRead && strings.HasSuffix(call.Path, filepath.Base(first)) && !rewritten.Swap(true) {
				clustertest.RewriteKeys(t, r.Cluster.Cluster, r.Topic)
			}
			return nil
		})
		require.NoError(t, Export(t.Context(), topic, dir))
		require.True(t, rewritten.Load())
		exported := clustertest.Must(log.Open(filepath.Join(dir, "t-0"), log.Config{ReadOnly: true}))
		defer exported.Close()
		require.Len(t, clustertest.KeysIn(t, exported.Read(t.Context(), 0)), clustertest.TableKeys)
	})
}
