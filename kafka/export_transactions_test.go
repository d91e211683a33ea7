package kafka

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// A transactor is a Kafka client's producer, which can leave a transaction open.
type transactor struct {
	t        *testing.T
	engine   *engine.Engine
	name     string
	producer producers.Producer
}

func newTransactor(t *testing.T, c *partlog.Cluster, name string) transactor {
	e := *hidden.Of(c)
	return transactor{t, e, name, clustertest.Must(txn.Of(e).InitProducer(t.Context(), name, time.Minute, producers.None))}
}

func (x transactor) write(topic string, partition int, change string) {
	coordinator, p := txn.Of(x.engine), x.engine.Topics()[topic].State().Partitions[partition]
	require.NoError(x.t, coordinator.AddPartitions(x.t.Context(), x.name, x.producer, p))
	var builder record.Builder
	require.NoError(x.t, builder.Add(new(clustertest.Change(change)), time.Now(), record.MaxBatchBytes))
	require.NoError(x.t, coordinator.AppendFor(x.t.Context(), x.name, x.producer, p, clustertest.Must(builder.Finish(record.None, nil))))
}

func (x transactor) end(commit bool) {
	require.NoError(x.t, txn.Of(x.engine).End(x.t.Context(), x.name, x.producer, commit))
}

// abortOne leaves an aborted record in the first partition of each topic.
func abortOne(t *testing.T, c *partlog.Cluster, topics ...string) {
	aborter := newTransactor(t, c, "aborter")
	for _, name := range topics {
		aborter.write(name, 0, "key1=aborted")
	}
	aborter.end(false)
}

// exportedValues gives the values in each partition of an export of "t".
func exportedValues(t *testing.T, disk vfs.FS, dir string) (values [2][]string) {
	for n := range values {
		exported := clustertest.Must(log.Open(filepath.Join(dir, fmt.Sprint("t-", n)), log.Config{FS: disk, ReadOnly: true}))
		values[n] = clustertest.Must(clustertest.Collect(exported.Read(t.Context(), 0)))
		require.NoError(t, exported.Close())
	}
	return values
}

// toBoth writes a value to each of the two partitions of "t", under the same keys each time.
func toBoth(r *clustertest.TopicRig, value string) error {
	var records [2]partlog.Record
	for key := []byte{0}; records[0].Key == nil || records[1].Key == nil; key = []byte{key[0] + 1} {
		records[clustertest.Must(r.Topic.PartitionFor(key))] = partlog.Record{Key: key, Value: []byte(value)}
	}
	_, err := r.Transact(r.T.Context(), partlog.Tx{Then: []partlog.Write{{Topic: "t", Records: records[:]}}})
	return err
}

func TestAnExportBesideWritersHoldsWholeTransactions(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.TopicRig) {
			require.NoError(t, toBoth(r, "first"))
			source := r.Topic
			if readOnly {
				source = clustertest.Must(clustertest.OpenOn(t, r.Disk, partlog.Options{ReadOnly: true}).Topic("t"))
			}
			r.Disk.Intercept(func(call vfs.Call) error { // so that an export finds transactions at every step
				if call.Op == vfs.OpWrite || call.Op == vfs.OpRead && rand.N(8) == 0 {
					time.Sleep(rand.N(time.Millisecond))
				}
				return nil
			})
			var stop atomic.Bool
			var writers sync.WaitGroup
			defer writers.Wait()
			defer stop.Store(true)
			writers.Go(func() {
				for n := 0; !stop.Load(); n++ {
					assert.NoError(t, toBoth(r, fmt.Sprint("Transact ", n)))
				}
			})
			writers.Go(func() {
				client := newTransactor(t, r.Cluster.Cluster, "client")
				for n := 0; !stop.Load(); n++ {
					client.write("t", n%2, fmt.Sprint("k=client ", n))
					client.write("t", 1-n%2, fmt.Sprint("k=client ", n))
					client.end(n%3 > 0)
				}
			})
			for range 30 {
				time.Sleep(rand.N(3 * time.Millisecond))
				before := clustertest.ValuesOf(t, r.Partition)
				e := exporter{fs: vfs.NewMem(), dir: "/out", segmentBytes: exportSegmentBytes}
				require.NoError(t, e.export(t.Context(), *hidden.Of(source)))
				values := exportedValues(t, e.fs, e.dir)
				require.Equal(t, before, values[0][:min(len(before), len(values[0]))])
				slices.Sort(values[0])
				slices.Sort(values[1])
				require.Equal(t, values[0], values[1])
			}
		})
	}
}

func TestAReadOnlyExportThatCompactionOvertakesHoldsWholeTransactions(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2, Compact: true}, func(t *testing.T, r *clustertest.TopicRig) {
		require.NoError(t, toBoth(r, "old"))
		source := clustertest.Must(clustertest.OpenOn(t, r.Disk, partlog.Options{ReadOnly: true}).Topic("t"))
		out := vfs.NewMem()
		var overtook atomic.Bool
		out.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpMkdir && filepath.Base(call.Path) == "t-1" && !overtook.Swap(true) {
				require.NoError(t, toBoth(r, "new"))
				r.MustMaintain()
				clustertest.StatusOf(t, clustertest.PartitionOf(t, source, 1)) // it lets go of the old files
			}
			return nil
		})
		e := exporter{fs: out, dir: "/out", segmentBytes: exportSegmentBytes}
		require.NoError(t, e.export(t.Context(), *hidden.Of(source)))
		values := exportedValues(t, out, e.dir)
		require.Equal(t, values[0][len(values[0])-1], values[1][len(values[1])-1])
	})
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
