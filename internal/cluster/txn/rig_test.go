package txn_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
)

// A rig is a cluster with the topics "t" and "u", which have the same settings.
type rig struct{ *clustertest.TopicRig }

var (
	one   = partlog.Options{}
	three = clustertest.ThreeBrokers
	plain = partlog.TopicConfig{}
	lazy  = partlog.TopicConfig{Sync: partlog.SyncNever()}
)

func withRig(t *testing.T, o partlog.Options, cfg partlog.TopicConfig, test func(*testing.T, rig)) {
	clustertest.WithTopicRig(t, o, cfg, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.EnsureTopic(t, r, "u", cfg)
		test(t, rig{r})
	})
}

// to makes a Write of changes such as "key=value".
func to(topic string, changes ...string) partlog.Write {
	w := partlog.Write{Topic: topic}
	for _, text := range changes {
		w.Records = append(w.Records, clustertest.Change(text))
	}
	return w
}

func writing(writes ...partlog.Write) partlog.Tx { return partlog.Tx{Then: writes} }

// both writes the same changes to "t" and "u".
func both(changes ...string) partlog.Tx { return writing(to("t", changes...), to("u", changes...)) }

func expecting(tx partlog.Tx, expects ...partlog.Expect) partlog.Tx {
	tx.If = expects
	return tx
}

func (r rig) topic(name string) *partlog.Topic { return clustertest.Must(r.Cluster.Topic(name)) }

// current expects a key as it is now.
func (r rig) current(topic, key string) partlog.Expect {
	r.T.Helper()
	found, err := r.topic(topic).Lookup(r.T.Context(), []byte(key))
	if err != nil {
		require.ErrorIs(r.T, err, partlog.ErrNotFound)
	}
	return partlog.Expect{Topic: topic, Key: []byte(key), Last: found.Location}
}

func (r rig) commit(tx partlog.Tx) []partlog.Location {
	r.T.Helper()
	at, err := r.Transact(r.T.Context(), tx)
	require.NoError(r.T, err)
	return at
}

// refuse checks that a transaction fails with nothing written, and returns the error's text.
func (r rig) refuse(tx partlog.Tx, want error) string {
	r.T.Helper()
	at, err := r.Transact(r.T.Context(), tx)
	require.ErrorIs(r.T, err, want)
	require.NotErrorIs(r.T, err, partlog.ErrUnknownOutcome)
	records := 0
	for _, w := range tx.Then {
		records += len(w.Records)
	}
	require.Len(r.T, at, records)
	for _, l := range at {
		require.EqualValues(r.T, -1, l.Offset)
	}
	return err.Error()
}

// read gives a topic's records as "offset:key=value offset:key=value".
func read(t *testing.T, c *partlog.Cluster, topic string) string {
	t.Helper()
	var all []string
	for r, err := range clustertest.Must(c.Topic(topic)).Read(t.Context(), partlog.Earliest()) {
		require.NoError(t, err)
		all = append(all, clustertest.ChangeText(r))
	}
	return strings.Join(all, " ")
}

func (r rig) read(topic string) string {
	r.T.Helper()
	return read(r.T, r.Cluster.Cluster, topic)
}

func (r rig) engine() *engine.Engine        { return *hidden.Of(r.Cluster.Cluster) }
func (r rig) coordinator() *txn.Coordinator { return txn.Of(r.engine()) }

func (r rig) partition(topic string) *engine.Partition {
	return r.engine().Topics()[topic].State().Partitions[0]
}

func (r rig) readOnly() *partlog.Cluster {
	return clustertest.OpenOn(r.T, r.Disk, partlog.Options{ReadOnly: true})
}

// inBackground starts a call, and lets it get as far as it can. The result's length says whether it has returned.
func inBackground[T any](call func() T) chan T {
	result := make(chan T, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func (r rig) transact(ctx context.Context, tx partlog.Tx) error {
	_, err := r.Transact(ctx, tx)
	return err
}

func (r rig) start(tx partlog.Tx) chan error {
	return inBackground(func() error { return r.transact(r.T.Context(), tx) })
}

// A client is a Kafka producer, which can leave a transaction open.
type client struct {
	rig
	name      string
	producer  producers.Producer
	sequences map[string]int32
}

const clientTimeout = 5 * time.Minute

func (r rig) client(name string) *client {
	r.T.Helper()
	p, err := r.coordinator().InitProducer(r.T.Context(), name, clientTimeout, producers.None)
	require.NoError(r.T, err)
	return &client{r, name, p, map[string]int32{}}
}

func (c *client) send(topic string, sequence int32, changes ...string) (int64, error) {
	var builder record.Builder
	for _, r := range to(topic, changes...).Records {
		require.NoError(c.T, builder.Add(&r, time.Now(), record.MaxBatchBytes))
	}
	b := clustertest.Must(builder.Finish(record.None, nil))
	producers.Sign(b, c.producer, sequence, c.name != "")
	var a txn.Append
	a.Start(c.T.Context(), c.coordinator(), c.partition(topic), b)
	at, err := a.Await(c.T.Context())
	return at.Offset, err
}

func (c *client) write(topic string, changes ...string) *client {
	c.T.Helper()
	if c.name != "" {
		require.NoError(c.T, c.coordinator().AddPartitions(c.T.Context(), c.name, c.producer, c.partition(topic)))
	}
	_, err := c.send(topic, c.sequences[topic], changes...)
	require.NoError(c.T, err)
	c.sequences[topic] += int32(len(changes))
	return c
}

func (c *client) tryEnd(commit bool) error {
	return c.coordinator().End(c.T.Context(), c.name, c.producer, commit)
}

const (
	commit = true
	abort  = false
)

func (c *client) end(commit bool) {
	c.T.Helper()
	require.NoError(c.T, c.tryEnd(commit))
}

func joined(changes []string) string { return strings.Join(changes, " ") }

func readOf(t *testing.T, c *partlog.Cluster) string {
	t.Helper()
	return read(t, c, "t")
}
