package kafka

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partlogtest"
)

const day = 24 * time.Hour

// setOn returns the settings that a topic has of its own, whatever the broker's defaults are.
func (r remote) setOn(topic string) map[string]string {
	described, err := r.admin.DescribeTopicConfigs(patient(r.t), topic)
	require.NoError(r.t, err)
	set := map[string]string{}
	for _, c := range described[0].Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
			set[c.Key] = c.MaybeValue()
		}
	}
	return set
}

func TestCreatedTopicsKeepWhatTheLocalOnesWould(t *testing.T) {
	t.Parallel()
	createdTopicsKeepEverything(t, connect(t, startFake(t).ListenAddrs()))
}

func createdTopicsKeepEverything(t *testing.T, k remote) {
	local := partlogtest.New(t, partlog.Options{}).Cluster
	for _, test := range []struct {
		config             partlog.TopicConfig
		policy, tombstones string
	}{
		{partlog.TopicConfig{UntilConsumedBy: []string{forwarders}}, "delete", ""},
		{partlog.TopicConfig{MaxAge: time.Hour}, "delete", ""}, // which counts from the append, so it keeps these old records
		{partlog.TopicConfig{Compact: true, TombstoneAge: 30 * day}, "compact", "2592000000"},
		{partlog.TopicConfig{Compact: true, TombstoneAge: partlog.Forever}, "compact", "3153600000000"},
	} {
		topic := ensure(t, local, newName("kept"), test.config).Name()
		produce(t, local, topic, numbered(0, 3)...)
		j := forwarding(t, local, k, ForwardConfig{Topics: []string{topic}})
		embedded{local, t}.awaitCommitted(forwarders, topic, 3)
		j.stop()
		set := k.setOn(topic)
		require.Subset(t, set, map[string]string{
			"retention.ms": "-1", "retention.bytes": "-1", "message.timestamp.type": "CreateTime", "cleanup.policy": test.policy,
		})
		require.Equal(t, test.tombstones, set["delete.retention.ms"])
	}

	g := groupOn(k.newTopic(1))
	g.DeadLetter = newName("dead")
	produce(t, k, g.Topics[0], partlog.Record{})
	j := consume(t, k, g, nil)
	j.take(1)
	j.stop()
	require.Equal(t, "-1", k.setOn(g.DeadLetter)["retention.ms"])
}

func TestACreatedTopicTakesWhatTheClientMaySend(t *testing.T) {
	t.Parallel()
	k := connect(t, startFake(t).ListenAddrs(), kgo.ProducerBatchMaxBytes(4<<20), kgo.ProducerBatchCompression(kgo.NoCompression()))
	local := outbox(t, "t", 1).Cluster
	produce(t, local, "t", partlog.Record{Value: make([]byte, 2<<20)})
	forwardAll(t, local, k, "t")
	require.Len(t, k.served("t"), 1)
}

// forwardLogged forwards two polls of records with the given age, and returns the warnings.
func forwardLogged(t *testing.T, k remote, topic string, age time.Duration) string {
	warnings := newLogText()
	logger := slog.New(slog.NewTextHandler(warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
	local := partlogtest.New(t, partlog.Options{Logger: logger}).Cluster
	ensure(t, local, topic, partlog.TopicConfig{})
	j := forwarding(t, local, k, ForwardConfig{Topics: []string{topic}})
	for round := range int64(2) {
		produce(t, local, topic, partlog.Record{Key: []byte("new")}, partlog.Record{Key: []byte("old"), Time: time.Now().Add(-age)})
		embedded{local, t}.awaitCommitted(forwarders, topic, 2*round+2)
	}
	j.stop()
	return warnings.String()
}

func TestForwardWarnsOfATopicThatDropsItsRecords(t *testing.T) {
	t.Parallel()
	forwardWarnsOfDrops(t, connect(t, startFake(t).ListenAddrs()))
}

func forwardWarnsOfDrops(t *testing.T, k remote) {
	const week = "604800000"
	for _, test := range []struct {
		age      time.Duration
		settings []string
		says     string
	}{
		{8 * day, []string{"retention.ms", week}, "retention.ms"},
		{7*day - time.Minute, []string{"retention.ms", week}, "retention.ms"},
		{time.Hour, []string{"cleanup.policy", "compact"}, "compacted"},
		{time.Hour, []string{"message.timestamp.type", "LogAppendTime"}, "LogAppendTime"},
		{day, []string{"retention.ms", week}, ""},
		{8 * day, []string{"retention.ms", "9223372036854775807"}, ""},
		{8 * day, nil, ""},
	} {
		warnings := forwardLogged(t, k, k.create(newName("existing"), 1, test.settings...), test.age)
		require.Contains(t, warnings, test.says, test)
		require.Equal(t, min(len(test.says), 1), strings.Count(warnings, "\n"), warnings)
	}
}

func TestForwardGoesOnWhereSettingsAreForbidden(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	k := connect(t, fake.ListenAddrs())
	fail(fake, kmsg.CreateTopics, kerr.PolicyViolation, 1)
	require.Contains(t, forwardLogged(t, k, "policed", 8*day), "retention.ms")

	fail(fake, kmsg.DescribeConfigs, kerr.TopicAuthorizationFailed, -1)
	require.Contains(t, forwardLogged(t, k, k.newTopic(1), 8*day), "cannot be checked")
}
