package integration_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

var writeFormat2 = flag.String("write-format2", "", "write a sample cluster, after a power cut, to this new folder")

// The sample is written and opened in bubbles, whose clocks all start at the same time.
const (
	sampleLater   = 24 * time.Hour
	sampleBackoff = time.Hour
)

var sampleGroup = partlog.GroupConfig{
	Name: "workers", Topics: []string{"jobs"}, Workers: 2, DurableRetries: true, MaxAttempts: 5,
	Backoff: func(int, error) time.Duration { return sampleBackoff },
}

// TestFormat2Opens holds the promise that released data opens, whole, in every later release.
func TestFormat2Opens(t *testing.T) {
	if *writeFormat2 != "" {
		synctest.Test(t, func(t *testing.T) { saveFolder(t, crashedSample(t), *writeFormat2) })
	}
	open := func(t *testing.T, o partlog.Options) *partlog.Cluster {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("../../testdata/format2")))
		segment, err := os.ReadFile(filepath.Join(dir, "broker-0/events-0/00000000000000000000.log"))
		require.NoError(t, err)
		require.NotContains(t, string(segment), "journaled", "only the journal has this record")
		c := clustertest.OpenDir(t, dir, o)
		require.Empty(t, clustertest.DamageIn(t, c))
		require.Equal(t, []string{"accounts", "audit", "events", "jobs"}, c.Topics())
		require.Equal(t, "0:a=first 1:b=journaled", changesIn(t, c, "events"))
		require.Equal(t, "0:alice=1 1:bob=1 2:alice=2 6:bob=committed 8:alice=decided 10:carol=last", changesIn(t, c, "accounts"))
		return c
	}

	clustertest.Bubble(t, "read-only", func(t *testing.T) { open(t, partlog.Options{ReadOnly: true}) })

	clustertest.Bubble(t, "transactions", func(t *testing.T) {
		c := open(t, partlog.Options{})
		require.Equal(t, "0:alice=2 2:alice=decided", changesIn(t, c, "audit"))
		bob, err := clustertest.Must(c.Topic("accounts")).Lookup(t.Context(), []byte("bob"))
		require.NoError(t, err)
		require.Equal(t, "6:bob=committed", clustertest.ChangeText(bob))
		next, err := txn.Of(*hidden.Of(c)).InitProducer(t.Context(), "client", time.Minute, producers.None)
		require.NoError(t, err)
		require.Positive(t, next.Epoch, "the transactional id is known")
	})

	clustertest.Bubble(t, "waiting records", func(t *testing.T) {
		c, start := open(t, partlog.Options{}), time.Now()
		var mu sync.Mutex
		var handled []string
		ctx, cancel := context.WithTimeout(t.Context(), 2*sampleLater)
		defer cancel()
		require.NoError(t, c.Consume(ctx, sampleGroup, func(ctx context.Context, r partlog.Record) error {
			mu.Lock()
			defer mu.Unlock()
			handled = append(handled, fmt.Sprint(clustertest.ChangeText(r), " attempt ", partlog.Attempt(ctx), " after ", time.Since(start).Round(time.Minute)))
			return nil
		}))
		require.Equal(t, []string{"2:c=fails attempt 2 after 1h0m0s", "1:b=later attempt 1 after 24h0m0s", "4:b=behind attempt 1 after 24h0m0s"}, handled)
	})
}

func changesIn(t *testing.T, c *partlog.Cluster, topic string) string {
	var changes []string
	for r, err := range clustertest.Must(c.Topic(topic)).Read(t.Context(), partlog.Earliest()) {
		require.NoError(t, err)
		changes = append(changes, clustertest.ChangeText(r))
	}
	return strings.Join(changes, " ")
}

// crashedSample loses power between a transaction's two markers.
func crashedSample(t *testing.T) *vfs.Mem {
	ctx, disk := t.Context(), vfs.NewMem()
	c := clustertest.OpenOn(t, disk, partlog.Options{MaxDiskBytes: 8 << 20}) // the budget keeps the files small
	put := func(topic string, changes ...string) {
		for _, change := range changes {
			clustertest.Must(clustertest.Must(c.Topic(topic)).Produce(ctx, clustertest.Change(change)))
		}
	}
	transact := func(change string) error {
		rs := []partlog.Record{clustertest.Change(change)}
		_, err := c.Transact(ctx, partlog.Tx{Then: []partlog.Write{{Topic: "accounts", Records: rs}, {Topic: "audit", Records: rs}}})
		return err
	}
	accounts := clustertest.EnsureTopic(t, c, "accounts", partlog.TopicConfig{SegmentBytes: 400})
	for _, name := range []string{"audit", "events", "jobs"} {
		clustertest.EnsureTopic(t, c, name, partlog.TopicConfig{})
	}
	put("events", "a=first")
	put("jobs", "a=done", "b=later", "c=fails", "d=done", "b=behind")
	leaveJobsWaiting(t, c)
	put("accounts", "alice=1", "bob=1")
	require.NoError(t, transact("alice=2"))
	writeAsClient(t, c, "bob=aborted", false)
	writeAsClient(t, c, "bob=committed", true)
	clustertest.Must(accounts.Lookup(ctx, []byte("bob"))) // for the key index
	put("events", "b=journaled")

	var crashed *vfs.Mem
	writes := 0
	disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpWrite && strings.HasSuffix(filepath.ToSlash(call.Path), "audit-0/00000000000000000000.log") {
			if writes++; writes == 2 {
				clustertest.Must(accounts.Produce(ctx, clustertest.Change("carol=last"))) // syncs the other marker
				crashed = disk.Clone()
			}
		}
		return nil
	})
	require.NoError(t, transact("alice=decided"))
	disk.Intercept(nil)
	crashed.PowerCut(clustertest.MemDir, nil)
	crashed.Revive(clustertest.MemDir)
	return crashed
}

func leaveJobsWaiting(t *testing.T, c *partlog.Cluster) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	require.NoError(t, c.Consume(ctx, sampleGroup, func(_ context.Context, r partlog.Record) error {
		switch string(r.Value) {
		case "later":
			return partlog.Later(time.Now().Add(sampleLater))
		case "fails":
			return errors.New("not yet")
		}
		return nil
	}))
}

// writeAsClient makes a transaction in accounts, as a Kafka producer does.
func writeAsClient(t *testing.T, c *partlog.Cluster, change string, commit bool) {
	ctx, engine := t.Context(), *hidden.Of(c)
	coordinator, accounts := txn.Of(engine), engine.Topics()["accounts"].State().Partitions[0]
	producer := clustertest.Must(coordinator.InitProducer(ctx, "client", time.Minute, producers.None))
	require.NoError(t, coordinator.AddPartitions(ctx, "client", producer, accounts))
	var builder record.Builder
	require.NoError(t, builder.Add(new(clustertest.Change(change)), time.Now(), record.MaxBatchBytes))
	batch := clustertest.Must(builder.Finish(record.None, nil))
	producers.Sign(batch, producer, 0, true)
	var write txn.Append
	write.Start(ctx, coordinator, accounts, batch)
	clustertest.Must(write.Await(ctx))
	require.NoError(t, coordinator.End(ctx, "client", producer, commit))
}

func saveFolder(t *testing.T, disk vfs.FS, dir string) {
	require.NoDirExists(t, dir)
	for path, data := range clustertest.Snapshot(t, disk, clustertest.MemDir) {
		if !strings.HasSuffix(path, "/") {
			path = filepath.Join(dir, strings.TrimPrefix(path, clustertest.MemDir))
			require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
			require.NoError(t, os.WriteFile(path, []byte(data), 0o644))
		}
	}
}
