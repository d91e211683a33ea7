package kafka

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/record"
)

// abortOne leaves an aborted record in the first partition of each topic.
func abortOne(t *testing.T, c *partlog.Cluster, topics ...string) {
	e := *hidden.Of(c)
	coordinator := txn.Of(e)
	producer, err := coordinator.InitProducer(t.Context(), "aborter", time.Minute, producers.None)
	require.NoError(t, err)
	for _, name := range topics {
		p := e.Topics()[name].State().Partitions[0]
		require.NoError(t, coordinator.AddPartitions(t.Context(), "aborter", producer, p))
		var builder record.Builder
		require.NoError(t, builder.Add(new(clustertest.Change("key1=aborted")), time.Now(), record.MaxBatchBytes))
		require.NoError(t, coordinator.AppendFor(t.Context(), "aborter", producer, p, clustertest.Must(builder.Finish(record.None, nil))))
	}
	require.NoError(t, coordinator.End(t.Context(), "aborter", producer, false))
}

func TestAnExportHoldsExactlyWhatWasCommitted(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
	clustertest.EnsureTopic(t, c, "u", partlog.TopicConfig{})
	records := clustertest.WithValues("committed")
	_, err := c.Transact(t.Context(), partlog.Tx{Then: []partlog.Write{{Topic: "t", Records: records}, {Topic: "u", Records: records}}})
	require.NoError(t, err)
	abortOne(t, c.Cluster, "t")
	dir := t.TempDir()
	require.NoError(t, Export(t.Context(), topic, dir))

	exported, err := log.Open(filepath.Join(dir, "t-0"), log.Config{ReadOnly: true})
	require.NoError(t, err)
	defer exported.Close()
	values, err := clustertest.Collect(exported.Read(t.Context(), 0))
	require.NoError(t, err)
	require.Equal(t, []string{"committed"}, values)
	chunk, err := exported.ReadBatches(log.Span{To: 4, MaxBytes: 1 << 20})
	require.NoError(t, err)
	require.EqualValues(t, 4, chunk.Next)
	for b := range producers.Each(chunk.Batches) {
		require.Equal(t, producers.None, producers.Of(b))
		require.False(t, b.IsTransactional())
	}
}
