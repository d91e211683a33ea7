//go:build realkafka

package conformance

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/realkafka"
	"github.com/partlog/partlog/internal/wake"
	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
)

func TestKcat(t *testing.T) {
	s := serve(t)
	kcat := func(input string, args ...string) string {
		return run(t, exec.CommandContext(patience(t), "kcat", append([]string{"-b", s.addr}, args...)...), input)
	}
	var want string
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		line := strings.Repeat(codec, 100) + "\n"
		kcat(line, "-P", "-t", "t", "-z", codec)
		require.Contains(t, run(t, exec.Command(command, "dump", "--json", filepath.Join(s.dir, "broker-0", "t-0")), ""), `"`+codec+`"`)
		want += line
	}
	kcat("idempotent\n", "-P", "-t", "t", "-X", "enable.idempotence=true")
	kcat("transactional\n", "-P", "-t", "t", "-X", "transactional.id=kcat")
	want += "idempotent\ntransactional\n"
	require.Equal(t, want, kcat("", "-C", "-t", "t", "-e"))
	require.Equal(t, want, run(t, exec.Command(command, "read", s.dir, "t"), ""))
	require.Contains(t, kcat("", "-L"), "partition 0, leader 1, replicas: 1, isrs: 1")
	require.Contains(t, kcat("", "-Q", "-t", "t:0:1"), "offset 0")
	require.Equal(t, want, kcat("", "-G", "g", "-e", "-X", "auto.offset.reset=earliest", "t"))
	kcat("more\n", "-P", "-t", "t")
	require.Equal(t, "more\n", kcat("", "-G", "g", "-e", "t"))
}

func TestJavaTools(t *testing.T) {
	t.Parallel()
	s := serve(t)
	tool := func(class, input, args string) string {
		all := append([]string{class, "--bootstrap-server", s.addr}, strings.Fields(args)...)
		return run(t, realkafka.Java(patience(t), realkafka.Frugal(), all...), input)
	}
	const (
		topics, configs    = "org.apache.kafka.tools.TopicCommand", "org.apache.kafka.tools.ConfigCommand"
		producer, consumer = "org.apache.kafka.tools.ConsoleProducer", "org.apache.kafka.tools.consumer.ConsoleConsumer"
		groups             = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	)
	require.Contains(t, tool(topics, "", "--create --topic t --config segment.ms=5000"), "Created topic t")
	require.Contains(t, tool(configs, "", "--topic t --alter --add-config retention.ms=3600000"), "Completed updating")
	require.Contains(t, tool(configs, "", "--topic t --describe"), "retention.ms=3600000")
	require.Regexp(t, `PartitionCount: 1.*segment.ms=5000.*\n.*Leader: 1`, tool(topics, "", "--describe --topic t"))
	tool(producer, "a\nb\nc\n", "--topic t")
	require.Equal(t, "a\nb\nc\n", tool(consumer, "", "--topic t --group g --from-beginning --max-messages 3"))
	require.Regexp(t, `g +t +0 +3 +3 +0`, tool(groups, "", "--describe --group g"))
	require.Regexp(t, `g +t +0 +1`, tool(groups, "", "--reset-offsets --group g --topic t --shift-by -2 --execute"))
	require.Equal(t, "b\nc\n", tool(consumer, "", "--topic t --group g --max-messages 2"))
	tool(topics, "", "--delete --topic t")
	require.NotContains(t, run(t, exec.Command(command, "topics", s.dir, "--json"), ""), `"t"`)
}

// With no cache, the word count writes every count that it reaches, so a loss or a repeat shows in a word's sequence.
func TestStreamsCountsExactlyOnceThroughAKill(t *testing.T) {
	t.Parallel()
	const input, output, lines = "lines", "counts", 3000
	s, ctx, home := serve(t, "--partitions=2"), patience(t), t.TempDir()
	client, err := kgo.NewClient(kgo.SeedBrokers(s.addr), kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic(input),
		kgo.ConsumeTopics(output), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	require.NoError(t, err)
	defer client.Close()
	sent := 0
	send := func(n int) {
		for range n {
			sent++
			client.Produce(ctx, kgo.StringRecord("to be or not to be"), nil)
		}
	}
	send(lines / 3)
	require.NoError(t, client.Flush(ctx))

	settings := filepath.Join(home, "streams.properties")
	require.NoError(t, os.WriteFile(settings, fmt.Appendf(nil, "application.id=count\nstatestore.cache.max.bytes=0\nbootstrap.servers=%s\nprocessing.guarantee=exactly_once_v2\nstate.dir=%s\n", s.addr, filepath.Join(home, "state")), 0o600))
	var said strings.Builder
	streams := realkafka.Java(ctx, append(realkafka.Frugal(), "-Djava.io.tmpdir="+home), "testdata/WordCount.java", settings)
	streams.Stdout, streams.Stderr = &said, &said
	require.NoError(t, streams.Start())
	defer func() {
		_ = streams.Process.Kill() // it may have died
		if _ = streams.Wait(); t.Failed() {
			t.Log(tail(said.String()))
		}
	}()

	counts, killed := map[string]uint64{}, false
	for total := 0; total < 6*lines; {
		fetches := client.PollFetches(ctx)
		require.NoError(t, ctx.Err(), "%v", counts)
		for r := range fetches.RecordsAll() {
			counts[string(r.Key)]++
			require.Equal(t, counts[string(r.Key)], binary.BigEndian.Uint64(r.Value), "the count of %q", r.Key)
			total++
		}
		if total > 0 && !killed {
			send(lines / 3)
			awaitOpenTransaction(t, s, output, func() { send(min(10, lines-1-sent)) })
			require.Error(t, s.stop(os.Kill))
			s.start()
			send(lines - sent)
			killed = true
		}
	}
	require.Equal(t, map[string]uint64{"to": 2 * lines, "be": 2 * lines, "or": lines, "not": lines}, counts)
}

// awaitOpenTransaction returns while a topic has records that are not yet decided.
func awaitOpenTransaction(t *testing.T, s *server, topic string, provoke func()) {
	c, ctx := wire.Dial(t, s.addr), patience(t)
	for {
		for partition := range int32(2) {
			got := wire.Do[*kmsg.FetchResponse](c, wire.Fetch(topic, partition, 0)).Topics[0].Partitions[0]
			if got.LastStableOffset < got.HighWatermark {
				return
			}
		}
		provoke()
		require.NoError(t, wake.Sleep(ctx, 20*time.Millisecond))
	}
}
