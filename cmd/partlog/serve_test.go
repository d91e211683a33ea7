package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/kafkaserver"
)

// startServing returns once the command has printed its address. stop stands for a signal.
func startServing(t *testing.T, args ...string) (addr string, stop func() outcome) {
	ctx, cancel := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	ended := make(chan outcome, 1)
	go func() {
		defer out.Close()
		ended <- invoke(ctx, streams{out: out}, append([]string{"serve", "--listen=127.0.0.1:0"}, args...)...)
	}()
	stop = func() outcome {
		cancel()
		return <-ended
	}
	line, err := bufio.NewReader(printed).ReadString('\n')
	if err != nil {
		t.Fatal(stop().err)
	}
	return strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), stop
}

func kafkaClient(t *testing.T, addr string, more ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(more, kgo.SeedBrokers(addr), kgo.DefaultProduceTopic("t"), kgo.AllowAutoTopicCreation(), kgo.RequestRetries(0))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestServeCreatesAClusterAndItsTopics(t *testing.T) {
	dir, password := newPath(t), filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(password, []byte("secret\n"), 0o600))
	addr, stop := startServing(t, dir, "--partitions=3", "--user=ann", "--password-file", password)
	as := func(password string) *kgo.Client {
		return kafkaClient(t, addr, kgo.SASL(plain.Auth{User: "ann", Pass: password}.AsMechanism()))
	}
	require.ErrorIs(t, as("wrong").Ping(t.Context()), kerr.SaslAuthenticationFailed)
	require.NoError(t, as("secret").ProduceSync(t.Context(), kgo.StringRecord("a")).FirstErr())
	require.Zero(t, stop().exit)
	require.Equal(t, "a\n", output(t, "read", dir, "t"))
	require.DirExists(t, filepath.Join(dir, "broker-0", "t-2"))

	addr, stop = startServing(t, dir, "--no-auto-create", "--advertise=localhost:1")
	defer stop()
	req := kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("u")}}}
	resp, err := req.RequestWith(t.Context(), kafkaClient(t, addr).SeedBrokers()[0])
	require.NoError(t, err)
	require.Equal(t, kerr.UnknownTopicOrPartition.Code, resp.Topics[0].ErrorCode)
	require.Equal(t, "localhost", resp.Brokers[0].Host)
}

func TestServeWorksBesideTheApplicationOnlyToRead(t *testing.T) {
	dir, _, topic := application(t, 1, partlog.TopicConfig{})
	feed(t, "", "serve", dir, "--listen=127.0.0.1:0").fails(t, "--read-only")
	feed(t, "x", "produce", dir, "t").fails(t, "kcat -P -b HOST:PORT -t TOPIC -X partitioner=murmur2_random")
	feed(t, "", "seek", dir, "g", "t", "latest").fails(t, "--reset-offsets")
	addr, stop := startServing(t, dir, "--read-only")
	put(t, topic, 0, "a")
	client := kafkaClient(t, addr, kgo.ConsumeTopics("t"))
	require.Equal(t, "a", string(client.PollFetches(t.Context()).Records()[0].Value))
	_, err := kadm.NewClient(client).DeleteTopic(t.Context(), "t")
	require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
	require.Zero(t, stop().exit)
}

func TestServeRefusesAStartThatIsUnsafeOrMistaken(t *testing.T) {
	dir := newPath(t)
	refused := func(words string, args ...string) {
		require.Empty(t, feed(t, "", append([]string{"serve", dir, "--listen=127.0.0.1:0"}, args...)...).fails(t, words))
		require.NoDirExists(t, dir)
	}
	refused("needs a password", "--user=ann")
	refused("wildcard", "--advertise=0.0.0.0:9092")
	refused("--tls-cert", "--tls-cert=missing", "--tls-key=missing")
	refused("--partitions", "--partitions=0")
	t.Setenv(passwordVariable, "secret")
	refused("without --user")

	everywhere := &net.TCPAddr{IP: net.IPv4zero, Port: 9092}
	require.ErrorContains(t, checkExposure(everywhere, kafkaserver.Config{}), "--insecure")
	require.NoError(t, checkExposure(everywhere, kafkaserver.Config{Insecure: true}))
}
