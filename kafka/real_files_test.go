//go:build realkafka

package kafka

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

// history is batches whose keys repeat, with tombstones, times out of order, and values that do not compress away.
func history(batches int) (all [][]partlog.Record) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range batches {
		rs := numbered(10*i, 10*i+10)
		for n := range rs {
			r := &rs[n]
			r.Key = fmt.Append(nil, "key", random.IntN(3*batches))
			r.Time = r.Time.Add(time.Duration(random.IntN(60_000)) * time.Millisecond)
			for range 8 {
				r.Value = fmt.Appendf(r.Value, "-%x", random.Uint64())
			}
			if random.IntN(10) == 0 {
				r.Value = nil
			}
		}
		all = append(all, rs)
	}
	return all
}

// dump has Kafka decode segments and check their indexes, and returns how many records it found.
func dump(t *testing.T, folders []string, compacted bool) int {
	var files []string
	for _, folder := range folders {
		for _, ending := range []string{"*.log", "*.index", "*.timeindex"} {
			files = append(files, glob(t, folder, ending)...)
		}
	}
	out, diagnostics := runJava(t, dumpLogSegments, "--deep-iteration", "--files", strings.Join(files, ","))
	require.Equal(t, len(files), strings.Count(out, "Dumping "))
	require.Contains(t, out, "isvalid: true")
	require.Regexp(t, `(?m)^offset: \d+ position: \d+`, out)
	require.Regexp(t, `(?m)^timestamp: \d+ offset: \d+`, out)
	require.NotRegexp(t, `isvalid: false|invalid bytes|Found \d+ invalid`, out)
	// It reports faults without failing. It also takes the first offset of any later segment, even one of Kafka's
	// own, for a gap after -1.
	beforeGap := "-1"
	if compacted {
		beforeGap = `-?\d+`
	}
	harmless := regexp.MustCompile(`(?m)^(Non-consecutive offsets in .*|  ` + beforeGap + ` is followed by \d+)\n`)
	require.Empty(t, harmless.ReplaceAllString(diagnostics, ""))
	return strings.Count(out, "\n| offset: ")
}

const dumpLogSegments = "org.apache.kafka.tools.DumpLogSegments"

func TestRealDumpLogSegmentsFindsOurFilesValid(t *testing.T) {
	dir := t.TempDir()
	open := func() *partlog.Cluster {
		c, err := partlog.Open(dir, partlog.Options{})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, c.Close()) })
		return c
	}
	check := func(c *partlog.Cluster, compacted bool) (records int) {
		exports := t.TempDir()
		for _, name := range c.Topics() {
			records += len(stored(t, c, name))
			e := exporter{fs: vfs.OS(), dir: filepath.Join(exports, name), segmentBytes: 32 << 10}
			require.NoError(t, e.export(t.Context(), (*hidden.Of(c)).Topics()[name]))
		}
		require.NoError(t, c.Close())
		require.Equal(t, 2*records, dump(t, slices.Concat(glob(t, dir, "broker-0", "*-0"), glob(t, exports, "*", "*")), compacted))
		return records
	}

	c := open()
	for _, codec := range codecs {
		ensure(t, c, codec.String(), partlog.TopicConfig{Compression: codec, SegmentBytes: 32 << 10, Sync: partlog.SyncNever()})
		for _, rs := range history(100) {
			produce(t, c, codec.String(), rs...)
		}
	}
	require.Equal(t, 5000, check(c, false))

	c = open()
	for _, name := range c.Topics() {
		require.NoError(t, c.AlterTopic(t.Context(), name, func(c *partlog.TopicConfig) { c.Compact = true }))
	}
	require.NoError(t, c.Maintain(t.Context()))
	require.Less(t, check(c, true), 1500)
}

func TestRealBrokerServesAnExport(t *testing.T) {
	b := realKafka(t)
	k, local := b.connect(t), partlogtest.New(t, partlog.Options{})
	topics := map[string]partlog.TopicConfig{"plain": {Partitions: 1}, "compacted": {Partitions: 2, Compact: true}, "emptied": {Partitions: 1}}
	for _, codec := range codecs {
		topics[codec.String()] = partlog.TopicConfig{Partitions: 2, Compression: codec}
	}
	topics["transacted"], topics["transacted-compacted"] = partlog.TopicConfig{Partitions: 2}, partlog.TopicConfig{Partitions: 2, Compact: true}
	for name, cfg := range topics {
		ensure(t, local.Cluster, name, cfg)
		k.create(name, cfg.Partitions)
	}
	for _, batches := range slices.Collect(slices.Chunk(history(60), 20)) {
		local = local.PowerCut() // so that our epochs pass the broker's
		for _, rs := range batches {
			for name := range topics {
				if !strings.HasPrefix(name, "transacted") {
					produce(t, local, name, rs...)
				}
			}
			_, err := local.Transact(t.Context(), partlog.Tx{Then: []partlog.Write{{Topic: "transacted", Records: rs}, {Topic: "transacted-compacted", Records: rs}}})
			require.NoError(t, err)
		}
		abortOne(t, local.Cluster, "transacted", "transacted-compacted") // so the logs also end with markers
	}
	require.Len(t, stored(t, local.Cluster, "transacted"), 600)
	require.NoError(t, local.Maintain(t.Context()))
	require.Less(t, len(stored(t, local.Cluster, "compacted")), 200)
	embedded{local.Cluster, t}.deleteBefore("plain", 13)
	embedded{local.Cluster, t}.deleteBefore("emptied", 600)

	b.Stop(syscall.SIGTERM)
	for name := range topics {
		dir := t.TempDir()
		require.NoError(t, Export(t.Context(), ensure(t, local.Cluster, name, partlog.TopicConfig{}), dir))
		said, err := adopt(t, dir, b.LogDir)
		require.NoError(t, err, said)
		require.Empty(t, said)
	}
	require.NoError(t, b.Start())

	for name, cfg := range topics {
		k.awaitServed(name, cfg.Partitions)
		for n := range cfg.Partitions {
			first, end, err := k.bounds(patient(t), keyOf(name, int32(n)))
			require.NoError(t, err)
			require.Equal(t, bounds(t, local.Cluster, name, n), [2]int64{first, end}, name)
		}
		if !strings.HasPrefix(name, "transacted") { // served needs a record at the end
			require.Equal(t, stored(t, local.Cluster, name), k.served(name), name)
		}
		// New records follow on, in the partitions and at the offsets that they would have had here.
		produce(t, local, name, numbered(0, 7)...)
		produce(t, k, name, numbered(0, 7)...)
		require.Equal(t, stored(t, local.Cluster, name), k.served(name), name)
	}

	want := stored(t, local.Cluster, "plain")
	when := want[300].Time
	found, err := listed(k.admin.ListOffsetsAfterMilli(patient(t), when.UnixMilli(), "plain"))
	require.NoError(t, err)
	require.Equal(t, want[slices.IndexFunc(want, func(r partlog.Record) bool { return !r.Time.Before(when) })].Offset, found[keyOf("plain", 0)])

	for _, part := range [][]partlog.Record{want[:250], want[250:]} {
		var lines strings.Builder
		for _, r := range part {
			fmt.Fprintf(&lines, "CreateTime:%d\tOffset:%d\t%s\n", r.Time.UnixMilli(), r.Offset, r.Key)
		}
		out, _ := runJava(t, "org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", b.Address,
			"--topic", "plain", "--group", "console", "--from-beginning", "--max-messages", fmt.Sprint(len(part)),
			"--formatter-property", "print.timestamp=true", "--formatter-property", "print.offset=true",
			"--formatter-property", "print.key=true", "--formatter-property", "print.value=false")
		require.Equal(t, lines.String(), out[max(strings.Index(out, "CreateTime:"), 0):])
		require.Equal(t, part[len(part)-1].Offset+1, k.committed("console", "plain"))
	}
}

func TestRealFoldersImportAsAReadCommittedConsumerSeesThem(t *testing.T) {
	b := realKafka(t)
	k := b.connect(t)
	var topics []string
	create := func(partitions int, settings ...string) string {
		topics = append(topics, k.create(newName("source"), partitions, settings...))
		return topics[len(topics)-1]
	}
	batches := history(30)
	for _, codec := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} { // the broker compresses these itself
		topic := create(2, "compression.type", codec)
		plain := b.connect(t, kgo.ProducerBatchCompression(kgo.NoCompression()))
		for _, rs := range batches {
			produce(t, plain, topic, rs...)
		}
	}
	produce(t, k, create(1, "message.timestamp.type", "LogAppendTime"), batches[0]...)
	trimmed := create(1)
	produce(t, k, trimmed, batches[0]...)
	k.deleteBefore(trimmed, 4)

	interleave := func(topic string) {
		for group := range slices.Chunk(batches, 6) {
			aborted, committed := k.transact(topic, group[0]), k.transact(topic, group[1])
			produce(t, k, topic, group[2]...)
			aborted(kgo.TryAbort)
			produce(t, k, topic, group[3]...)
			k.transact(topic, group[4])(kgo.TryCommit)
			committed(kgo.TryCommit)
			k.transact(topic, group[5])(kgo.TryAbort)
		}
	}
	open := create(1)
	interleave(open)
	produce(t, k, open, numbered(0, 1)...)
	compacted := create(1, "cleanup.policy", "compact", "segment.ms", "1", "min.cleanable.dirty.ratio", "0")
	interleave(compacted)
	// Segments roll by record time, and the markers have today's.
	for _, ahead := range []time.Duration{time.Minute, 2 * time.Minute} {
		produce(t, k, compacted, partlog.Record{Key: []byte(ahead.String()), Value: []byte{}, Time: time.Now().Add(ahead)})
	}
	poll(t, "the cleaner has finished", func(context.Context) bool {
		rs, keys := k.served(compacted), map[string]bool{}
		for _, r := range rs {
			keys[string(r.Key)] = true
		}
		return len(keys) == len(rs) && keys["2m0s"] // a marker that is late hides the end
	})
	poll(t, "the markers are written", func(context.Context) bool { return len(k.served(open)) == 201 })
	k.transact(open, batches[0])
	produce(t, k, open, batches[1]...)

	want, limits := map[string][]partlog.Record{}, map[topicpart.Key][2]int64{}
	firsts, err := listed(k.admin.ListStartOffsets(patient(t), topics...))
	require.NoError(t, err)
	ends, err := listed(k.admin.ListCommittedOffsets(patient(t), topics...))
	require.NoError(t, err)
	for p := range ends {
		want[p.Topic], limits[p] = k.served(p.Topic), [2]int64{firsts[p], ends[p]}
	}
	require.Len(t, want[open], 201)
	require.Len(t, want[trimmed], 6)
	b.Stop(syscall.SIGTERM)

	before, local := tree(t, b.LogDir), partlogtest.New(t, partlog.Options{}).Cluster
	seen := map[partlog.Codec]bool{}
	for _, topic := range topics {
		require.NoError(t, Import(t.Context(), local, topic, glob(t, b.LogDir, topic+"-*")...))
		require.NotEmpty(t, want[topic])
		require.Equal(t, want[topic], stored(t, local, topic), topic)
		seen[batchesIn(t, filepath.Join(b.LogDir, topic+"-0"))[0].Codec()] = true
	}
	require.Len(t, seen, len(codecs))
	for p, limit := range limits {
		require.Equal(t, limit, bounds(t, local, p.Topic, p.Partition), p)
	}
	require.Equal(t, before, tree(t, b.LogDir))
}
