package kafkaserver_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/kafkaserver"
	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/record"
)

// A rig is a cluster with topic "t", and a client of its listener. It works in a synctest bubble.
type rig struct {
	*wire.Client
	t       *testing.T
	cluster *partlogtest.Cluster
	topic   *partlog.Topic
	pipes   *wire.Pipes
}

func newRig(t *testing.T, brokers int, cfg partlog.TopicConfig) *rig {
	c := partlogtest.New(t, partlog.Options{Brokers: brokers})
	clustertest.EnsureTopic(t, c, "t", cfg)
	return rigOn(t, c, kafkaserver.Config{})
}

func rigOn(t *testing.T, c *partlogtest.Cluster, cfg kafkaserver.Config) *rig {
	pipes, _ := serve(t, c.Cluster, cfg)
	return &rig{pipes.Dial(t), t, c, clustertest.Must(c.Topic("t")), pipes}
}

// serve's stop returns Serve's result.
func serve(t *testing.T, c *partlog.Cluster, cfg kafkaserver.Config) (pipes *wire.Pipes, stop func() error) {
	pipes = wire.NewPipes()
	ctx, cancel := context.WithCancel(context.Background())
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = kafkaserver.Serve(ctx, c, pipes, cfg)
	}()
	stop = func() error {
		cancel()
		<-done
		return err
	}
	t.Cleanup(func() { _ = stop() })
	return pipes, stop
}

func (r *rig) powerCut() *rig { return rigOn(r.t, r.cluster.PowerCut(), kafkaserver.Config{}) }

func (r *rig) ok(requests ...kmsg.Request) {
	r.t.Helper()
	for _, req := range requests {
		require.NoError(r.t, r.Err(req), "%T", req)
	}
}

func (r *rig) refuses(want error, req kmsg.Request) {
	r.t.Helper()
	require.Equal(r.t, want, r.Err(req), "%T", req)
}

func (r *rig) produce(req *kmsg.ProduceRequest) int64 {
	r.t.Helper()
	resp := wire.Do[*kmsg.ProduceResponse](r.Client, req)
	require.NoError(r.t, wire.ErrorOf(resp))
	return resp.Topics[0].Partitions[0].BaseOffset
}

func (r *rig) fetch(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	r.t.Helper()
	resp := wire.Do[*kmsg.FetchResponse](r.Client, req)
	require.NoError(r.t, wire.ErrorOf(resp))
	return resp.Topics[0].Partitions[0]
}

func (r *rig) committed(group string) kmsg.OffsetFetchResponseTopicPartition {
	r.t.Helper()
	resp := wire.Do[*kmsg.OffsetFetchResponse](r.Client, wire.Committed(group, "t", 0))
	require.NoError(r.t, wire.ErrorOf(resp))
	return resp.Topics[0].Partitions[0]
}

func (r *rig) producer(name string) wire.Producer {
	r.t.Helper()
	resp := wire.Do[*kmsg.InitProducerIDResponse](r.Client, wire.Init(name))
	require.NoError(r.t, wire.ErrorOf(resp))
	return wire.Producer{Name: name, ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
}

// join makes a stable group of one member.
func (r *rig) join(group string) *kmsg.JoinGroupResponse {
	r.t.Helper()
	joined := wire.Do[*kmsg.JoinGroupResponse](r.Client, wire.Join(group, ""))
	require.NoError(r.t, wire.ErrorOf(joined))
	r.ok(&kmsg.SyncGroupRequest{Group: group, Generation: joined.Generation, MemberID: joined.MemberID})
	return joined
}

func (r *rig) values() []string { return clustertest.ValuesOf(r.t, r.topic) }

func (r *rig) config(topic string) partlog.TopicConfig {
	return clustertest.Must(clustertest.Must(r.cluster.Topic(topic)).Config())
}

func batch(records ...string) []byte { return wire.Batch(records) }

func valuesIn(t *testing.T, batches []byte) (values []string) {
	for len(batches) > 0 {
		b, rest, err := record.Cut(batches)
		require.NoError(t, err)
		require.NoError(t, b.Check())
		var d record.Decoder
		require.NoError(t, d.Reset(b, nil))
		for r := new(record.Record); d.Next(r); {
			values = append(values, string(r.Value))
		}
		batches = rest
	}
	return values
}
