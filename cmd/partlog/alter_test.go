package main

import (
	"context"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partition"
)

func configIn(t *testing.T, dir string) partlog.TopicConfig {
	t.Helper()
	topic, done := lookAt(t, dir)
	defer done()
	config, err := topic.Config()
	require.NoError(t, err)
	return config
}

func TestAlterSetsEachFieldAndLeavesTheOthers(t *testing.T) {
	require.Equal(t, reflect.TypeFor[partlog.TopicConfig]().NumField()-1, reflect.TypeFor[settingFlags]().NumField(), "all but the partitioner")
	dir, c, _ := application(t, 2, partlog.TopicConfig{Replicas: 1, Partitioner: partition.RoundRobin()})
	require.NoError(t, c.Close())
	alter := func(flags string) string {
		o := feed(t, "", append([]string{"alter", dir, "t", "--yes"}, strings.Fields(flags)...)...)
		require.Zero(t, o.exit, o.err)
		return o.out
	}
	alter(`--max-age 7d --max-bytes 2GiB --until-consumed-by a,b --compact --tombstone-age forever --partitions 02 --replicas 2 --min-isr 1
		--max-lag-time 1m --max-lag-records 010 --sync 1s --compression zstd --max-batch-bytes 1MB --segment-bytes 0100000`)
	want := partlog.TopicConfig{
		MaxAge: 168 * time.Hour, MaxBytes: 2 << 30, UntilConsumedBy: []string{"a", "b"}, Compact: true, TombstoneAge: partlog.Forever,
		Partitions: 2, Replicas: 2, MinISR: 1, MaxLagTime: time.Minute, MaxLagRecords: 10, Partitioner: partition.RoundRobin(),
		Sync: partlog.SyncEvery(time.Second), Compression: partlog.Zstd, MaxBatchBytes: 1e6, SegmentBytes: 100_000,
	}
	require.Equal(t, want, configIn(t, dir))

	require.Equal(t, "altered topic t: MaxAge from 168h0m0s to forever, UntilConsumedBy from [a b] to [], Compact from true to false\n",
		alter("--max-age forever --until-consumed-by= --no-compact"))
	require.JSONEq(t, `{"topic":"t","changes":[{"setting":"MaxBytes","from":"2147483648","to":"0"}]}`, alter("--max-bytes 0 --json"))
	require.Contains(t, alter("--partitions 2"), "already")
	feed(t, "", "alter", dir, "t", "--partitions=1").fails(t, "cannot fall")
	feed(t, "", "alter", dir, "u", "--compact").fails(t, "not found")
	for _, bad := range []string{
		"--yes", "--max-age=7", "--max-age=0", "--max-bytes=1G", "--max-bytes=1.5GB", "--max-bytes=-1", "--max-bytes=9999999TiB", "--max-batch-bytes=4GiB",
		"--partitions=0", "--replicas=0", "--min-isr=0", "--sync=often", "--compression=zip",
	} {
		require.Equal(t, exitUsage, feed(t, "", "alter", dir, "t", bad).exit, bad)
	}
	want.MaxAge, want.MaxBytes, want.UntilConsumedBy, want.Compact = partlog.Forever, 0, nil, false
	require.Equal(t, want, configIn(t, dir))
}

func TestAlterAsksOnlyBeforeWhatCannotBeUndone(t *testing.T) {
	dir, c, _ := application(t, 2, partlog.TopicConfig{MaxAge: time.Hour, UntilConsumedBy: []string{"a", "b"}, MinISR: 1})
	require.NoError(t, c.Close())
	before := configIn(t, dir)
	for _, flag := range []string{"--max-age=1m", "--max-bytes=1TB", "--compact", "--until-consumed-by=a", "--partitions=2", "--replicas=1"} {
		feed(t, "", "alter", dir, "t", flag).fails(t, "Go on? [y/N]")
	}
	require.Equal(t, before, configIn(t, dir))
	for _, flag := range []string{"--max-age=2h", "--max-age=forever", "--until-consumed-by=a,b,c", "--until-consumed-by=", "--compression=lz4"} {
		o := feed(t, "", "alter", dir, "t", flag)
		require.Zero(t, o.exit, o.err)
		require.Contains(t, o.err, "EnsureTopic")
	}
}

func TestAnEmergencyAlterFreesTheSpaceAndTheNextStartSaysHowToGoOn(t *testing.T) {
	programs := partlog.TopicConfig{MaxBytes: 1 << 30, SegmentBytes: 100}
	dir, c, topic := application(t, 1, programs)
	put(t, topic, 0, "a", "b", "c")
	require.NoError(t, c.Close())
	require.Zero(t, feed(t, "y\n", "alter", dir, "t", "--max-bytes=100").exit)
	require.Equal(t, "c\n", output(t, "read", dir, "t"))

	start := func() error {
		c, err := partlog.Open(dir, partlog.Options{})
		require.NoError(t, err)
		defer c.Close()
		_, err = c.EnsureTopic(t.Context(), "t", programs)
		return err
	}
	require.ErrorContains(t, start(), "leave those fields zero; to change it, use AlterTopic or partlog alter")
	require.Zero(t, feed(t, "", "alter", dir, "t", "--max-bytes=1GiB").exit)
	require.NoError(t, start())
}

func TestDeleteAsksFirst(t *testing.T) {
	dir, c, topic := application(t, 1, partlog.TopicConfig{UntilConsumedBy: []string{"g"}})
	put(t, topic, 0, "a")
	for _, group := range []string{"g", "other"} {
		require.NoError(t, c.SeekGroup(t.Context(), group, "t", partlog.Earliest()))
	}
	require.NoError(t, c.Close())
	for _, answer := range []string{"", "\n", "\ny\n", "n\n", "yes please\n"} {
		feed(t, answer, "delete", dir, "t").fails(t, "--yes")
		feed(t, answer, "delete", dir, "--group", "g").fails(t, "--yes")
	}
	feed(t, "y", "delete", dir, "u").fails(t, "not found")
	feed(t, "y", "delete", dir, "--group", "t").fails(t, "not found")
	require.Equal(t, exitUsage, feed(t, "y", "delete", dir).exit)
	require.Equal(t, exitUsage, feed(t, "y", "delete", dir, "t", "--group", "g").exit)
	require.Equal(t, []string{"g t 0 0 0 1 1"}, unaligned(output(t, "groups", dir, "g"))[1:])

	o := feed(t, "Yes\r\n", "delete", dir, "--group", "g")
	require.Equal(t, "deleted group g\n", o.out)
	require.Contains(t, o.err, `still keeps its records for group "g"`)
	feed(t, "", "groups", dir, "g").fails(t, "not found")
	require.Equal(t, []string{"other t 0 0 0 1 1"}, unaligned(output(t, "groups", dir))[1:])
	require.JSONEq(t, `{"topic":"t"}`, output(t, "delete", dir, "t", "--yes", "--json"))
	feed(t, "x", "produce", dir, "u").ok(t)
	require.Equal(t, "deleted topic u\n", output(t, "delete", dir, "u", "-y"))
	require.Empty(t, output(t, "topics", dir, "--json"))
}

func TestAnInterruptAnswersNo(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	in, keyboard := io.Pipe()
	defer keyboard.Close()
	require.Error(t, consent{}.confirm(ctx, &console{streams: streams{in: in, err: io.Discard}}, "Sure?"))
}
