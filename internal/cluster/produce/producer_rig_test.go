package produce_test

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

// firstByteRouter sends a record to the partition that its key's first byte names, and one without a key to 0.
type firstByteRouter struct{}

func (firstByteRouter) Name() string { return "first-byte" }

func (firstByteRouter) Route(r partition.Route) int {
	if len(r.Key) == 0 {
		return 0
	}
	return int(r.Key[0])
}

// A sendRig is a producer on topic "t", which has two partitions on every broker.
type sendRig struct {
	*partlogtest.Cluster
	t        *testing.T
	disk     *vfs.Mem
	topic    *partlog.Topic
	producer *partlog.Producer

	mu       sync.Mutex
	outcomes []sendOutcome
}

type sendOutcome struct {
	value string
	at    partlog.Location
	err   error
}

func withSendRig(t *testing.T, brokers int, cfg partlog.ProducerConfig, test func(*testing.T, *sendRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &sendRig{t: t, disk: vfs.NewMem()}
		r.Cluster = partlogtest.New(t, partlog.Options{Brokers: brokers, FS: r.disk})
		r.topic = clustertest.EnsureTopic(t, r, "t", partlog.TopicConfig{Partitions: 2, Partitioner: firstByteRouter{}})
		var err error
		r.producer, err = r.NewProducer(cfg)
		require.NoError(t, err)
		test(t, r)
	})
}

func (r *sendRig) note(value string) func(partlog.Location, error) {
	return func(at partlog.Location, err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.outcomes = append(r.outcomes, sendOutcome{value, at, err})
	}
}

func (r *sendRig) trySend(partition byte, value string, done func(partlog.Location, error)) error {
	return r.producer.Send(r.t.Context(), "t", partlog.Record{Key: []byte{partition}, Value: []byte(value)}, done)
}

func (r *sendRig) send(partition byte, values ...string) {
	r.t.Helper()
	for _, v := range values {
		require.NoError(r.t, r.trySend(partition, v, r.note(v)))
	}
}

func (r *sendRig) flush() {
	r.t.Helper()
	require.NoError(r.t, r.producer.Flush(r.t.Context()))
}

// heard takes the outcomes so far, once all is quiet.
func (r *sendRig) heard() []sendOutcome {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	outcomes := r.outcomes
	r.outcomes = nil
	return outcomes
}

func (r *sendRig) stored(partition int) []string {
	r.t.Helper()
	return clustertest.ValuesOf(r.t, clustertest.PartitionOf(r.t, r.topic, partition))
}

// requireWritten checks that the values are all of a partition, and that their dones were told so in order.
func (r *sendRig) requireWritten(partition int, values []string) {
	r.t.Helper()
	require.Equal(r.t, values, r.stored(partition))
	outcomes := r.heard()
	require.Len(r.t, outcomes, len(values))
	for i, o := range outcomes {
		require.NoError(r.t, o.err)
		require.Equal(r.t, values[i], o.value)
		require.Equal(r.t, []int64{int64(partition), int64(i)}, []int64{int64(o.at.Partition), o.at.Offset})
	}
}

// stallSyncs holds the syncs of the log files whose path contains the text.
func (r *sendRig) stallSyncs(text string) (resume func()) {
	gate := make(chan struct{})
	r.disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpSync && strings.Contains(c.Path, text) && strings.HasSuffix(c.Path, ".log") {
			<-gate
		}
		return nil
	})
	resume = sync.OnceFunc(func() { close(gate) })
	r.t.Cleanup(resume)
	return resume
}

// pendingCall runs a call in the background, and checks that it waits.
func pendingCall(t *testing.T, call func() error) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	require.Empty(t, result, "the call did not wait")
	return result
}
