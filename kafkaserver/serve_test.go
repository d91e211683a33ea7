package kafkaserver_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/kafkaserver"
	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

func login(user, password string) bool { return user == "ann" && password == "secret" }

func TestServeEndsWithItsContextOrItsCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		pipes, stop := serve(t, r.cluster.Cluster, kafkaserver.Config{})
		waiting, req := pipes.Dial(t), wire.Fetch("t", 0, 0)
		req.MaxWaitMillis = 20_000
		clustertest.Must(waiting.Write(wire.Frame(req)))
		began := time.Now()
		require.NoError(t, stop())
		require.Zero(t, time.Since(began))
		_, err := waiting.ReadFrame()
		require.Error(t, err)
		_, err = pipes.Accept()
		require.ErrorIs(t, err, net.ErrClosed)
		r.ok(wire.Metadata("t", false)) // the other listener goes on

		_, stop = serve(t, r.cluster.Cluster, kafkaserver.Config{})
		synctest.Wait()
		require.NoError(t, r.cluster.Close())
		_, err = r.ReadFrame()
		require.Error(t, err)
		require.ErrorIs(t, stop(), partlog.ErrClosed)
		require.ErrorIs(t, kafkaserver.Serve(t.Context(), r.cluster.Cluster, wire.NewPipes(), kafkaserver.Config{}), partlog.ErrClosed)
	})
}

func TestServeChecksItsConfig(t *testing.T) {
	c, secured := partlogtest.New(t, partlog.Options{}), &tls.Config{Certificates: make([]tls.Certificate, 1)}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, test := range []struct {
		ip    string
		cfg   kafkaserver.Config
		words string
	}{
		{"::1", kafkaserver.Config{}, ""},
		{"0.0.0.0", kafkaserver.Config{}, "beyond loopback"},
		{"::", kafkaserver.Config{TLS: secured}, "beyond loopback"},
		{"192.0.2.1", kafkaserver.Config{Login: login}, "beyond loopback"},
		{"192.0.2.1", kafkaserver.Config{Login: login, TLS: secured}, ""},
		{"192.0.2.1", kafkaserver.Config{Insecure: true}, ""},
		{"::1", kafkaserver.Config{TLS: new(tls.Config)}, "no certificate"},
		{"::1", kafkaserver.Config{Advertise: "0.0.0.0:9092"}, "wildcard"},
		{"::1", kafkaserver.Config{Advertise: "host"}, "missing port"},
		{"::1", kafkaserver.Config{AutoCreate: &partlog.TopicConfig{Replicas: 2}}, "AutoCreate"},
	} {
		pipes := wire.NewPipes() // in memory, whatever address it claims
		pipes.At = &net.TCPAddr{IP: net.ParseIP(test.ip), Port: 1234}
		if err := kafkaserver.Serve(ended, c.Cluster, pipes, test.cfg); test.words == "" {
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, partlog.ErrInvalid)
			require.ErrorContains(t, err, test.words)
		}
	}
}

func TestClientsSeeOneNodeAndThirtyCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 3, partlog.TopicConfig{Partitions: 3})
		resp := wire.Do[*kmsg.MetadataResponse](r.Client, &kmsg.MetadataRequest{Version: 12})
		require.Equal(t, []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "127.0.0.1", Port: 1234}}, resp.Brokers)
		require.Len(t, resp.Topics[0].Partitions, 3)
		for _, p := range resp.Topics[0].Partitions {
			require.Equal(t, [][]int32{{1}, {1}, {1}}, [][]int32{{p.Leader}, p.Replicas, p.ISR})
		}
		require.Len(t, wire.Do[*kmsg.ApiVersionsResponse](r.Client, &kmsg.ApiVersionsRequest{Version: 4}).ApiKeys, 30)
		clustertest.Must(r.Write(wire.Frame(&kmsg.ApiVersionsRequest{Version: 5})))
		tooNew := clustertest.Must(wire.Parse(new(kmsg.ApiVersionsRequest), clustertest.Must(r.ReadFrame()))).(*kmsg.ApiVersionsResponse)
		require.Equal(t, kerr.UnsupportedVersion.Code, tooNew.ErrorCode)
		require.EqualValues(t, 4, tooNew.ApiKeys[0].MaxVersion)

		r = rigOn(t, r.cluster.PowerCut(), kafkaserver.Config{Advertise: "log.example:99"})
		again := wire.Do[*kmsg.MetadataResponse](r.Client, &kmsg.MetadataRequest{Version: 12})
		require.Equal(t, []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "log.example", Port: 99}}, again.Brokers)
		require.Equal(t, resp.ClusterID, again.ClusterID)
		require.Equal(t, resp.Topics[0].TopicID, again.Topics[0].TopicID)
	})
}

func TestABadRequestEndsOnlyItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		framed := func(b []byte) []byte { return kbin.AppendBytes(nil, b) }
		old, crowded := wire.Produce("t", 0, batch("a")), wire.Produce("t", 0, nil)
		old.Version, crowded.Topics[0].Partitions = 2, make([]kmsg.ProduceRequestTopicPartition, 60_000)
		whole := wire.Frame(wire.Produce("t", 0, batch("a")))
		for _, bad := range [][]byte{
			[]byte("GET / HTTP/1.1\r\n"), {0xff, 0xff, 0xff, 0xff}, framed(nil), framed(whole[4 : len(whole)-9]), wire.Frame(old), wire.Frame(crowded),
			wire.Frame(new(kmsg.DescribeACLsRequest)), wire.Frame(&kmsg.FetchRequest{Version: 13}), {0, 0x20, 0, 0, 0, 3},
		} {
			c, began := r.pipes.Dial(t), time.Now()
			_, _ = c.Write(bad) // it may be cut off
			_, err := c.ReadFrame()
			require.Error(t, err)
			require.Zero(t, time.Since(began))
			r.ok(wire.Metadata("t", false))
		}
		require.Empty(t, r.values())
	})
}

func TestNothingButTheHandshakeWorksBeforeALogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rigOn(t, newRig(t, 1, partlog.TopicConfig{}).cluster, kafkaserver.Config{Login: login, AutoCreate: new(partlog.TopicConfig)})
		handshake := &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}
		token := func(s string) kmsg.Request {
			return &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(s)}
		}
		all := wire.OneOfEach("t", "g")
		require.Len(t, all, 29)
		for _, req := range all {
			for _, before := range [][]kmsg.Request{
				{new(kmsg.ApiVersionsRequest)}, {handshake}, {token("\x00ann\x00secret")}, {&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"}},
				{handshake, token("\x00ann\x00wrong")}, {handshake, token("bob\x00ann\x00secret")}, {handshake, token("secret")},
			} {
				c := r.pipes.Dial(t)
				for _, step := range before {
					wire.Do[kmsg.Response](c, step)
				}
				_, err := c.Try(req)
				require.Error(t, err, "%T", req)
			}
		}
		require.Equal(t, []string{"t"}, r.cluster.Topics())
		require.Empty(t, r.values())

		wrong := r.pipes.Dial(t)
		require.NoError(t, wrong.Err(handshake))
		require.Equal(t, kerr.SaslAuthenticationFailed, wrong.Err(token("\x00ann\x00wrong")))
		r.ok(handshake, token("ann\x00ann\x00secret"), wire.Produce("t", 0, batch("a")))

		bare := r.pipes.Dial(t)
		require.NoError(t, bare.Err(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}))
		clustertest.Must(bare.Write(kbin.AppendBytes(nil, []byte("\x00ann\x00secret"))))
		require.Empty(t, clustertest.Must(bare.ReadFrame()))
		require.NoError(t, bare.Err(wire.Metadata("t", false)))
	})
}

func TestTLS(t *testing.T) {
	source := httptest.NewUnstartedServer(nil) // for its certificate
	source.StartTLS()
	defer source.Close()
	roots := x509.NewCertPool()
	roots.AddCert(source.Certificate())
	pipes, _ := serve(t, partlogtest.New(t, partlog.Options{}).Cluster, kafkaserver.Config{TLS: &tls.Config{Certificates: source.TLS.Certificates}})
	secured := &wire.Client{T: t, Conn: tls.Client(pipes.Dial(t), &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"})}
	require.NoError(t, secured.Err(wire.CreateTopic("t", 1)))
	_, err := pipes.Dial(t).Try(wire.Metadata("t", false))
	require.Error(t, err)
}

func TestReadOnlyChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := partlogtest.New(t, partlog.Options{FS: disk})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		beside := partlogtest.New(t, partlog.Options{FS: disk, ReadOnly: true})
		clustertest.Put(t, topic, "a", "b")
		require.NoError(t, c.SeekGroup(t.Context(), "g", "t", partlog.Latest()))
		reads := []kmsg.Key{
			kmsg.Metadata, kmsg.DescribeCluster, kmsg.FindCoordinator, kmsg.Fetch, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch,
			kmsg.OffsetFetch, kmsg.ListGroups, kmsg.DescribeGroups, kmsg.DescribeConfigs,
		}
		byUse := new(partlog.TopicConfig)
		for _, r := range []*rig{rigOn(t, c, kafkaserver.Config{ReadOnly: true, AutoCreate: byUse}), rigOn(t, beside, kafkaserver.Config{AutoCreate: byUse})} {
			synctest.Wait()
			before := clustertest.Snapshot(t, disk, clustertest.MemDir)
			for _, req := range append(wire.OneOfEach("t", "g"), wire.Init("")) {
				if slices.Contains(reads, kmsg.Key(req.Key())) {
					r.ok(req)
				} else {
					require.ErrorContains(t, r.Err(req), "AUTHORIZATION_FAILED", "%T", req)
				}
			}
			r.refuses(kerr.UnknownTopicOrPartition, wire.Metadata("new", true))
			require.Equal(t, []string{"t"}, c.Topics())
			require.Equal(t, before, clustertest.Snapshot(t, disk, clustertest.MemDir))
			require.EqualValues(t, 2, r.committed("g").Offset)
			require.Equal(t, []string{"a", "b"}, valuesIn(t, r.fetch(wire.Fetch("t", 0, 0)).RecordBatches)[:2])

			written := clustertest.Put(t, topic, "c", "d")[1].Offset
			require.Equal(t, []string{"c", "d"}, valuesIn(t, r.fetch(wire.Fetch("t", 0, written)).RecordBatches))
			next := wire.Fetch("t", 0, written+1)
			next.MaxWaitMillis = 10_000
			time.AfterFunc(time.Second, func() { clustertest.Put(t, topic, "live") })
			require.Equal(t, []string{"live"}, valuesIn(t, r.fetch(next).RecordBatches))
			synctest.Wait() // a reader may see the record before its writer has returned
		}
	})
}

func TestNothingReachesTheInternalTopics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rigOn(t, newRig(t, 1, partlog.TopicConfig{}).cluster, kafkaserver.Config{AutoCreate: new(partlog.TopicConfig)})
		r.ok(wire.Commit("g", "t", 0, 5, ""))
		p := r.producer("txn")
		for _, name := range registry.InternalTopics {
			for _, req := range []kmsg.Request{
				wire.Metadata(name, true), wire.Produce(name, 0, batch("k=v")), wire.Fetch(name, 0, 0), wire.ListOffsets(name, 0, -1), p.Add(name, 0),
				wire.Commit("g", name, 0, 1, ""), wire.Grow(name, 2), wire.DeleteRecords(name, 0, -1), wire.Describe(name), wire.Alter(name, "retention.ms=1"), wire.DeleteTopic(name),
			} {
				r.refuses(kerr.UnknownTopicOrPartition, req)
			}
			r.refuses(kerr.InvalidTopicException, wire.CreateTopic(name, 1))
		}
		listed := wire.Do[*kmsg.MetadataResponse](r.Client, &kmsg.MetadataRequest{Version: 12}).Topics
		require.Len(t, listed, 1)
		next := listed[0].TopicID
		next[15]++ // ids count up
		r.refuses(kerr.UnknownTopicID, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: next}}})
		require.EqualValues(t, 5, r.powerCut().committed("g").Offset)
	})
}
