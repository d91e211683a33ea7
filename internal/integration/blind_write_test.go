package integration_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

// A transaction that comes before the first of two Produce calls cannot come after the second.
func TestATransactionWithNoExpectTakesEffectAtOneInstant(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.EnsureTopic(t, r, "slow", partlog.TopicConfig{})
		last := clustertest.EnsureTopic(t, r, "last", partlog.TopicConfig{})
		var tx partlog.Tx
		for _, topic := range []string{"t", "slow", "last"} {
			tx.Then = append(tx.Then, partlog.Write{Topic: topic, Records: []partlog.Record{clustertest.Change("k=Transact")}})
		}
		clustertest.Must(r.Transact(t.Context(), tx))
		release := clustertest.Spoil(r.Disk, clustertest.ReplicaDir(0, "slow-0"), clustertest.Only(clustertest.Hung, vfs.OpWrite))
		go func() {
			_, err := r.Transact(t.Context(), tx)
			assert.NoError(t, err)
		}()
		synctest.Wait()
		go func() {
			r.Set("k=Produce")
			_, err := last.Produce(t.Context(), clustertest.Change("k=Produce"))
			assert.NoError(t, err)
		}()
		synctest.Wait()
		release()
		synctest.Wait()
		require.Equal(t, "Produce", r.Lookup("k"))
		require.Equal(t, "Produce", string(clustertest.Must(last.Lookup(t.Context(), []byte("k"))).Value))
	})
}
