package kafkaserver_test

import (
	"bytes"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/kafkaserver"
	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
	"github.com/partlog/partlog/partlogtest"
)

// set returns the settings that are not left to their defaults.
func (r *rig) set(topic string) map[string]string {
	set := map[string]string{}
	for _, s := range wire.Do[*kmsg.DescribeConfigsResponse](r.Client, wire.Describe(topic)).Resources[0].Configs {
		if s.Source == kmsg.ConfigSourceDynamicTopicConfig {
			set[s.Name] = *s.Value
		}
	}
	return set
}

func TestTopicsAreCreatedByUseOnlyWhenAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		r.refuses(kerr.UnknownTopicOrPartition, wire.Metadata("u", true))
		r = rigOn(t, r.cluster, kafkaserver.Config{AutoCreate: &partlog.TopicConfig{Partitions: 3}})
		r.refuses(kerr.UnknownTopicOrPartition, wire.Metadata("u", false))
		r.refuses(kerr.UnknownTopicOrPartition, wire.Produce("u", 0, batch("a")))
		r.refuses(kerr.InvalidTopicException, wire.Metadata("../u", true))
		r.ok(wire.Metadata("u", true), wire.Produce("u", 2, batch("a")))
		require.Equal(t, []string{"t", "u"}, r.cluster.Topics())
	})
}

func TestTopicsAreAdministered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		replicated, dry := wire.CreateTopic("u", 1), wire.CreateTopic("u", 1)
		replicated.Topics[0].ReplicationFactor, dry.ValidateOnly = 2, true
		r.refuses(kerr.InvalidReplicationFactor, replicated)
		r.refuses(kerr.TopicAlreadyExists, wire.CreateTopic("t", 1))
		r.refuses(kerr.InvalidTopicException, wire.CreateTopic("T", 1))
		r.refuses(kerr.InvalidPartitions, wire.CreateTopic("u", 0))
		for _, bad := range []string{"nonsense=1", "retention.ms=soon", "retention.ms=", "cleanup.policy=shred", "min.insync.replicas=2"} {
			r.refuses(kerr.InvalidConfig, wire.CreateTopic("u", 1, bad))
			r.refuses(kerr.InvalidConfig, wire.Alter("t", bad))
		}
		r.ok(dry)
		require.Equal(t, []string{"t"}, r.cluster.Topics())
		r.ok(wire.CreateTopic("u", 2), wire.Grow("u", 3), wire.Produce("u", 2, batch("a")), wire.DeleteTopic("t"))
		r.refuses(kerr.InvalidPartitions, wire.Grow("u", 3))
		r.refuses(kerr.OffsetOutOfRange, wire.DeleteRecords("u", 2, 2))
		require.Equal(t, []string{"u"}, r.cluster.Topics())
	})
}

func TestSettingsMapOntoTopicConfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 3, partlog.TopicConfig{})
		r.ok(wire.CreateTopic("u", 1, "retention.ms=60000", "retention.bytes=5000000", "delete.retention.ms=1000", "segment.bytes=2000000",
			"min.insync.replicas=3", "max.message.bytes=5000", "compression.type=zstd", "flush.ms=250", "cleanup.policy=compact,delete"))
		want := r.config("t")
		want.MaxAge, want.MaxBytes, want.TombstoneAge, want.SegmentBytes, want.MinISR = time.Minute, 5_000_000, time.Second, 2_000_000, 3
		want.MaxBatchBytes, want.Compression, want.Sync, want.Compact = 5000, partlog.Zstd, partlog.SyncEvery(250*time.Millisecond), true
		require.Equal(t, want, r.config("u"))

		r.ok(wire.Alter("u", "cleanup.policy=compact"))
		suspended := want
		suspended.MaxAge, suspended.MaxBytes = partlog.Forever, 0
		require.Equal(t, suspended, r.config("u"))
		r.refuses(kerr.PolicyViolation, wire.DeleteRecords("u", 0, 0))
		r = r.powerCut()
		require.Equal(t, "60000", r.set("u")["retention.ms"])
		r.ok(wire.Alter("u", "cleanup.policy=delete,compact"))
		require.Equal(t, want, r.config("u"))

		require.NoError(t, r.cluster.AlterTopic(t.Context(), "u", func(c *partlog.TopicConfig) { c.MaxAge, c.Compact = time.Hour, false }))
		require.Equal(t, "3600000", r.set("u")["retention.ms"])
		require.NotContains(t, r.set("u"), "cleanup.policy")
		r.ok(&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "u"}}})
		require.Equal(t, r.config("t"), r.config("u"))
	})
}

func TestOtherSettingsAreLeftOrOnlyStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged bytes.Buffer
		c := partlogtest.New(t, partlog.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{UntilConsumedBy: []string{"g"}, Sync: partlog.SyncNever(), MaxLagRecords: 5})
		r := rigOn(t, c, kafkaserver.Config{})
		want := r.config("t")
		r.ok(wire.Alter("t", "preallocate=true"), &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "segment.ms", Value: new("5")}}},
		}})
		require.Equal(t, want, r.config("t"))
		require.Contains(t, logged.String(), `do nothing" topic=t settings=[segment.ms]`)
		require.NoError(t, c.AlterTopic(t.Context(), "t", func(c *partlog.TopicConfig) { c.Sync = partlog.SyncAlways() }))
		r = r.powerCut()
		require.Equal(t, map[string]string{"segment.ms": "5"}, r.set("t"))
		shown := wire.Do[*kmsg.DescribeConfigsResponse](r.Client, wire.Describe("t", "segment.ms")).Resources[0].Configs
		require.Contains(t, *shown[0].Documentation, "does nothing")
	})
}

func TestABackupKeepsTheSettingsThatClientsGave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, dir := newRig(t, 1, partlog.TopicConfig{}), t.TempDir()
		r.ok(wire.Alter("t", "segment.ms=5", "message.timestamp.after.max.ms=1000"))
		require.NoError(t, r.cluster.Backup(t.Context(), dir))
		pipes, _ := serve(t, clustertest.OpenDir(t, dir, partlog.Options{}), kafkaserver.Config{})
		restored := &rig{Client: pipes.Dial(t)}
		require.Equal(t, map[string]string{"segment.ms": "5", "message.timestamp.after.max.ms": "1000"}, restored.set("t"))
	})
}
