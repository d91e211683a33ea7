package kafka

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partlogtest"
)

// fail answers count requests of one kind with an error; -1 is all of them.
func fail(fake *kfake.Cluster, key kmsg.Key, with *kerr.Error, count int) *kfake.FaultHandle {
	return fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: with, Count: count})
}

// holdNext keeps one request from being served until release, which must come before the fake is closed.
func holdNext(t *testing.T, fake *kfake.Cluster, key kmsg.Key) (held <-chan bool, release func()) {
	var taken atomic.Bool
	arrived, released, resumed := make(chan bool), make(chan bool), make(chan bool)
	fake.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if !taken.Swap(true) { // while it sleeps, kfake also runs it for other connections
			close(arrived)
			fake.SleepControl(func() { <-released })
			close(resumed)
		}
		return nil, nil, false
	})
	release = sync.OnceFunc(func() {
		close(released)
		if taken.Swap(true) {
			<-resumed // woken by Close instead, it would keep a lock that kfake's loop then waits on for ever
		}
	})
	t.Cleanup(release)
	return arrived, release
}

func producing(t *testing.T, c partlog.Client, topic string, rs ...partlog.Record) *job {
	return start(t, func(ctx context.Context, _ *job) error {
		_, err := c.Produce(ctx, topic, rs...)
		return err
	})
}

func TestOptionsThatBreakAPromiseAreRefused(t *testing.T) {
	seeds := kgo.SeedBrokers(startFake(t).ListenAddrs()...)
	for says, options := range map[string][]kgo.Opt{
		"RequiredAcks":              {kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite()},
		"TransactionalID":           {kgo.TransactionalID("id")},
		"ManualFlushing":            {kgo.ManualFlushing()},
		"Always":                    {kgo.DefaultProduceTopic("t"), kgo.DefaultProduceTopicAlways()},
		"group":                     {kgo.ConsumerGroup("g")},
		"topics":                    {kgo.ConsumeTopics("t")},
		"GroupConfig":               {kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {0: kgo.NewOffset()}})},
		"Inflight":                  {kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(2)},
		"BlockRebalance":            {kgo.BlockRebalanceOnPoll()},
		"Consume commits by itself": {kgo.DisableAutoCommit()},
		"AutoCommitMarks":           {kgo.AutoCommitMarks()},
		"GreedyAutoCommit":          {kgo.GreedyAutoCommit()},
		"OnPartitionsAssigned":      {kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {})},
		"OnPartitionsRevoked":       {kgo.OnPartitionsRevoked(func(context.Context, *kgo.Client, map[string][]int32) {})},
		"batch bytes":               {kgo.ProducerBatchMaxBytes(1)},
	} {
		_, err := NewClient(append(options, seeds)...)
		require.ErrorIs(t, err, partlog.ErrInvalid, says)
		require.ErrorContains(t, err, says)
	}
}

func TestOptionsThatConsumeSetsAreOverridden(t *testing.T) {
	t.Parallel()
	k := connect(t, startFake(t).ListenAddrs(),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()),
		kgo.FetchIsolationLevel(kgo.ReadUncommitted()), kgo.AutoCommitInterval(time.Second),
		kgo.OnOffsetsFetched(func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error { return io.EOF }),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return nil, io.EOF
		}))
	topic := k.newTopic(1)
	k.transact(topic, numbered(0, 1))(kgo.TryAbort)
	produce(t, k, topic, numbered(1, 2)...)
	require.Equal(t, []string{"1"}, values(consume(t, k, groupOn(topic), nil).take(1)))
}

func TestTLSAndSASLReachEveryConnection(t *testing.T) {
	web := httptest.NewTLSServer(nil) // only for its certificate
	web.Close()
	roots := x509.NewCertPool()
	roots.AddCert(web.Certificate())
	fake := startFake(t, kfake.TLS(&tls.Config{Certificates: web.TLS.Certificates}), kfake.SeedTopics(1, "t"),
		kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "user", "secret"))
	k := connect(t, fake.ListenAddrs(), kgo.DialTLSConfig(&tls.Config{RootCAs: roots}),
		kgo.SASL(scram.Auth{User: "user", Pass: "secret"}.AsSha256Mechanism()))
	produce(t, k, "t", numbered(0, 1)...)
	local := outbox(t, "t", 1)
	produce(t, local, "t", numbered(1, 2)...)
	forwardAll(t, local.Cluster, k, "t")

	j := consume(t, k, groupOn("t"), nil)
	require.Equal(t, []string{"0", "1"}, values(j.take(2)))
	j.stop()
}

func TestTheSizeLimitIsExact(t *testing.T) {
	k := connect(t, startFake(t).ListenAddrs(), kgo.ProducerBatchMaxBytes(1000))
	topic, written := k.newTopic(1), 0
	for size := 900; size < 960; size++ {
		_, err := k.Produce(t.Context(), topic, partlog.Record{Value: make([]byte, size)}, partlog.Record{})
		if err == nil {
			written += 2
		} else {
			require.ErrorIs(t, err, partlog.ErrTooLarge)
		}
	}
	require.Greater(t, written, 40)
	require.Len(t, k.served(topic), written, "a refused call writes nothing")
}

func TestALostAcknowledgementWritesOnce(t *testing.T) {
	fake := startFake(t)
	k := connect(t, fake.ListenAddrs())
	topic := k.newTopic(1)
	lost := fail(fake, kmsg.Produce, kerr.RequestTimedOut, 2)
	produce(t, k, topic, numbered(0, 10)...)
	require.EqualValues(t, 2, lost.Hits())
	require.Equal(t, values(numbered(0, 10)), values(k.served(topic)))
}

func TestARefusalAfterALostAcknowledgementIsAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	for _, refusal := range []*kerr.Error{kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.UnknownTopicOrPartition} {
		fake := startFake(t)
		k := connect(t, fake.ListenAddrs())
		topic := k.newTopic(1)
		fail(fake, kmsg.Produce, kerr.RequestTimedOut, 1)
		fail(fake, kmsg.Produce, refusal, -1)
		_, err := k.Produce(patient(t), topic, numbered(0, 1)...)
		require.ErrorIs(t, err, refusal)
		require.Len(t, k.served(topic), 1)
		require.ErrorIs(t, err, partlog.ErrUnknownOutcome)

		_, err = k.Produce(patient(t), "missing", numbered(0, 1)...)
		require.ErrorIs(t, err, partlog.ErrNotFound)
		require.NotErrorIs(t, err, partlog.ErrUnknownOutcome, "it was never sent")
	}
}

func TestOldRecordsDoNotTimeOut(t *testing.T) {
	t.Parallel()
	k := connect(t, startFake(t).ListenAddrs(), kgo.RecordDeliveryTimeout(time.Minute))
	topic := k.newTopic(1)
	produce(t, k, topic, numbered(0, 1)...)
	local := outbox(t, topic, 1)
	produce(t, local, topic, numbered(1, 2)...)
	forwardAll(t, local.Cluster, k, topic)
	require.Equal(t, []string{"0", "1"}, values(k.served(topic)))
}

func TestAnEndedContextIsAnUnknownOutcomeOnlyForWhatWasSent(t *testing.T) {
	fake := startFake(t)
	k := connect(t, fake.ListenAddrs(), kgo.MaxBufferedBytes(1))
	topic := k.newTopic(1)
	refusing := fail(fake, kmsg.Produce, kerr.NotEnoughReplicas, -1)
	mine := numbered(0, 1)
	sent := producing(t, k.Client, topic, mine...)
	require.NoError(t, refusing.Wait(patient(t), 1))

	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond) // the buffer is full, and stays so
	defer cancel()
	_, err := k.Produce(brief, topic, numbered(1, 2)...)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
	sent.cancel()
	require.ErrorIs(t, sent.wait(), context.Canceled)
	require.ErrorIs(t, sent.err, partlog.ErrUnknownOutcome)

	clear(mine[0].Value)
	refusing.Remove()
	produce(t, k, topic, numbered(2, 3)...)
	require.Equal(t, []string{"0", "2"}, values(k.served(topic)))
}

func TestCloseLeavesRecordsOnTheirWayUnknown(t *testing.T) {
	fake := startFake(t)
	k := connect(t, fake.ListenAddrs())
	topic := k.newTopic(1)
	held, _ := holdNext(t, fake, kmsg.Produce)
	j := producing(t, k.Client, topic, partlog.Record{})
	receive(t, held)
	require.NoError(t, k.Close())
	require.ErrorIs(t, j.wait(), partlog.ErrClosed)
	require.ErrorIs(t, j.err, partlog.ErrUnknownOutcome)
}

func TestNobodyFailsForAnothersRecord(t *testing.T) {
	fake := startFake(t)
	queued := make(queueHook, 8) // each record may be sent twice
	k := connect(t, fake.ListenAddrs(), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.WithHooks(queued))
	topic := k.create("small", 1, "max.message.bytes", "2000")
	held, release := holdNext(t, fake, kmsg.Produce)
	guilty := producing(t, k.Client, topic, partlog.Record{Value: make([]byte, 3000)})
	receive(t, held)
	innocent := producing(t, k.Client, topic, numbered(0, 3)...)
	for range 4 {
		receive(t, queued)
	}
	release()

	require.ErrorIs(t, guilty.wait(), partlog.ErrTooLarge)
	require.NotErrorIs(t, guilty.err, partlog.ErrUnknownOutcome)
	require.NoError(t, innocent.wait())
	require.Equal(t, values(numbered(0, 3)), values(k.served(topic)))
}

func TestAWrongPasswordEndsEveryCall(t *testing.T) {
	fake := startFake(t, kfake.SeedTopics(1, "t"), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "user", "secret"))
	k := connect(t, fake.ListenAddrs(), kgo.SASL(scram.Auth{User: "user", Pass: "wrong"}.AsSha256Mechanism()))
	// Kafka answers so, where kfake would just hang up.
	fake.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		reply := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		reply.ErrorCode = kerr.SaslAuthenticationFailed.Code
		return reply, nil, true
	})
	require.ErrorIs(t, producing(t, k.Client, "t", partlog.Record{}).wait(), kerr.SaslAuthenticationFailed)
	require.ErrorIs(t, consume(t, k, groupOn("t"), nil).wait(), kerr.SaslAuthenticationFailed)
	require.ErrorIs(t, forwarding(t, outbox(t, "t", 1).Cluster, k, ForwardConfig{Topics: []string{"t"}}).wait(), kerr.SaslAuthenticationFailed)
}

func TestProduceAndConsumeWaitForABrokerThatIsDown(t *testing.T) {
	t.Parallel()
	port := kfake.Ports(lastingPort(t))
	fake := startFake(t, port)
	failures := make(dialHook)
	k := connect(t, fake.ListenAddrs(), kgo.WithHooks(failures))
	fake.Close()
	producer, consumer, impatient := producing(t, k.Client, "t", numbered(0, 1)...), consume(t, k, groupOn("t"), nil), consume(t, k, groupOn("t"), nil)
	for range 30 {
		receive(t, failures)
	}
	impatient.stop()
	unsent := producing(t, k.Client, "t", numbered(1, 2)...)
	unsent.cancel()
	require.ErrorIs(t, unsent.wait(), context.Canceled)
	require.NotErrorIs(t, unsent.err, partlog.ErrUnknownOutcome)

	startFake(t, port, kfake.SeedTopics(1, "t"))
	require.NoError(t, producer.wait())
	require.Equal(t, []string{"0"}, values(consumer.take(1)))
	consumer.stop()
}

// A proxy does that while the broker behind it is down, and franz-go takes it for a mistake in the TLS settings.
func TestProduceAndConsumeWaitForALeaderThatHangsUpAtOnce(t *testing.T) {
	t.Parallel()
	fake := startFake(t, kfake.NumBrokers(2), kfake.SeedTopics(1, "t"))
	g, addresses := groupOn("t"), fake.ListenAddrs()
	leader := 1 - fake.CoordinatorFor(g.Name)
	require.NoError(t, fake.MoveTopicPartition("t", 0, leader))
	healthy := connect(t, addresses)
	produce(t, healthy, "t", numbered(0, 1)...)
	consumer := consume(t, healthy, g, nil)
	consumer.take(1)
	consumer.stop()

	var up atomic.Bool
	dialer := kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == addresses[leader] && !up.Load() {
			return nil, io.EOF
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	})
	failures := make(dialHook)
	k := connect(t, addresses[1-leader:2-leader], dialer, kgo.WithHooks(failures))
	producer, consumer := producing(t, k.Client, "t", numbered(1, 2)...), consume(t, k, g, nil)
	for range 40 {
		receive(t, failures)
	}
	up.Store(true)
	require.Equal(t, []string{"1"}, values(consumer.take(1)))
	require.NoError(t, producer.wait())
	consumer.stop()
}

func TestAFirstContactThatFailsIsLoggedAtOnce(t *testing.T) {
	t.Parallel()
	warnings := newLogText()
	k := connect(t, startFake(t).ListenAddrs(), kgo.WithLogger(kgo.BasicLogger(warnings, kgo.LogLevelWarn, nil)),
		kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, io.EOF }),
		kgo.RetryBackoffFn(func(int) time.Duration { return time.Hour }), kgo.RetryTimeout(2*time.Hour))
	local := partlogtest.New(t, partlog.Options{Logger: slog.New(slog.NewTextHandler(warnings, nil))}).Cluster
	ensure(t, local, "t", partlog.TopicConfig{})
	producing(t, k.Client, "t", partlog.Record{})
	consumer, forwarder := consume(t, k, groupOn("t"), nil), forwarding(t, local, k, ForwardConfig{Topics: []string{"t"}})
	for _, says := range []string{"Kafka cannot be reached", "] Kafka failed", "forwarding to Kafka failed"} {
		warnings.await(t, "the log has "+says, func() bool { return strings.Contains(warnings.String(), says) })
	}
	consumer.stop()
	forwarder.stop()
}
