package kafka

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

func TestImportShowsWhatAReadCommittedConsumerSees(t *testing.T) {
	plain := func(at int) []byte { return batchAt(t, int64(at), numbered(at, at+1)...) }
	by := func(producer uint64, at int) []byte { return inTransaction(producer, plain(at)) }
	commit := func(producer uint64, at int64) []byte { return marker(t, producer, at, 0, 0, 0, markerCommit) }
	abort := func(producer uint64, at int64) []byte { return marker(t, producer, at, 0, 0, 0, markerAbort) }
	emptied := inTransaction(1, without(t, plain(0), 0))
	for name, test := range map[string]struct {
		log  [][]byte
		want string
		end  int64
	}{
		"interleaved":           {[][]byte{by(1, 0), by(2, 1), plain(2), by(1, 3), by(2, 4), abort(1, 5), commit(2, 6)}, "1 2 4", 7},
		"a commit after aborts": {[][]byte{by(1, 0), abort(1, 1), abort(1, 2), by(1, 3), commit(1, 4), by(1, 5), abort(1, 6)}, "3", 7},
		"all aborted":           {[][]byte{by(1, 0), abort(1, 1)}, "", 2},
		"still open":            {[][]byte{plain(0), by(1, 1), plain(2), by(2, 3), commit(2, 4)}, "0", 1},
		"emptied by compaction": {[][]byte{emptied, plain(5)}, "5", 6},
		"another kind of mark":  {[][]byte{by(1, 0), marker(t, 1, 1, 0, 0, 0, 9), abort(1, 2), plain(3)}, "3", 4},
		"preallocated":          {[][]byte{plain(0), make([]byte, 5000)}, "0", 1},
		"empty":                 {nil, "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			c := partlogtest.New(t, partlog.Options{Brokers: 3})
			dir := writeFolder(t, "t-39", test.log...)
			before := tree(t, filepath.Dir(dir))
			require.NoError(t, Import(t.Context(), c.Cluster, "t", dir))
			require.Equal(t, before, tree(t, filepath.Dir(dir)))

			c = c.PowerCut()
			require.Equal(t, test.want, strings.Join(values(stored(t, c.Cluster, "t")), " "))
			require.Equal(t, test.end, produce(t, c, "t", numbered(0, 1)...)[0].Offset)
		})
	}
}

func TestImportKeepsTheLogsStart(t *testing.T) {
	for _, start := range []int64{100, 103, 105, 110, 200} {
		c := partlogtest.New(t, partlog.Options{Brokers: 3}).Cluster
		dir := filepath.Join(t.TempDir(), "my-topic-3")
		writeSegment(t, dir, 100, batchAt(t, 100, numbered(100, 105)...), batchAt(t, 105, numbered(105, 110)...))
		checkpoint := fmt.Sprintf("0\n3\nmy-topic 30 107\nmy-topic 3 %d\nother 3 108\n", start)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "..", startCheckpoint), []byte(checkpoint), 0o600))

		require.NoError(t, Import(t.Context(), c, "t", dir+string(filepath.Separator)))
		require.Equal(t, [2]int64{start, max(start, 110)}, bounds(t, c, "t", 0))
		require.Equal(t, values(numbered(int(start), 110)), values(stored(t, c, "t")))
	}
}

func TestAnImportedTopicHasTheDefaultSettingsWhateverItsBatches(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{}).Cluster
	dir := writeFolder(t, "t-0", batchAt(t, 0, partlog.Record{Value: make([]byte, 17<<20)}))
	require.NoError(t, Import(t.Context(), c, "imported", dir))
	require.Len(t, stored(t, c, "imported")[0].Value, 17<<20)
	fresh := (*hidden.Of(ensure(t, c, "fresh", partlog.TopicConfig{}))).State()
	imported := (*hidden.Of(c)).Topics()["imported"].State()
	require.Equal(t, fresh.Settings, imported.Settings)
	require.False(t, imported.EverLazy)
}

func requireNoTrace(t *testing.T, c *partlog.Cluster, disk *vfs.Mem) {
	t.Helper()
	require.Nil(t, (*hidden.Of(c)).Topics()["t"])
	entries, _ := disk.List("/partlog/broker-0") // it may never have been made
	require.NotContains(t, entries, vfs.Entry{Name: "t-0", Dir: true})
}

func TestImportNamesWhatItCannotReadAndLeavesNoTopic(t *testing.T) {
	good := func(at int) []byte { return batchAt(t, int64(at), numbered(at, at+2)...) }
	edited := func(at int, to byte) []byte { b := good(2); b[at] = to; return b }
	for name, test := range map[string]struct {
		last []byte
		is   error
		says string
	}{
		"a flipped byte":    {edited(70, 0xff), partlog.ErrCorrupt, "checksum"},
		"a torn batch":      {good(2)[:80], partlog.ErrCorrupt, "cut short"},
		"a torn header":     {good(2)[:12], partlog.ErrCorrupt, "cut short"},
		"data after zeros":  {append(make([]byte, 100), good(2)...), partlog.ErrCorrupt, "length"},
		"an offset too low": {good(1), partlog.ErrCorrupt, "offset 1"},
		"a wild offset":     {edited(1, 1), partlog.ErrCorrupt, "claims offset"},
		"a legacy format":   {edited(16, 1), errors.ErrUnsupported, "magic 1"},
		"a bad marker":      {marker(t, 1, 2, 0), partlog.ErrCorrupt, "marker"},
		"a bad record":      {resealed(edited(61, 0x7e)), partlog.ErrCorrupt, "record"},
	} {
		t.Run(name, func(t *testing.T) {
			disk := vfs.NewMem()
			c := partlogtest.New(t, partlog.Options{FS: disk}).Cluster
			sound, damaged := writeFolder(t, "t-0", good(0)), writeFolder(t, "t-1", good(0), test.last)
			err := Import(t.Context(), c, "t", sound, damaged)
			require.ErrorIs(t, err, test.is)
			require.ErrorContains(t, err, filepath.Join(damaged, "00000000000000000000.log"))
			require.ErrorContains(t, err, test.says)
			requireNoTrace(t, c, disk)
			require.NoError(t, Import(t.Context(), c, "t", sound))
		})
	}
}

func TestImportRefusesBadArguments(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{}).Cluster
	folder := func(name string) string { return writeFolder(t, name, batchAt(t, 0, numbered(0, 1)...)) }
	swapping := folder("t-0")
	require.NoError(t, os.WriteFile(filepath.Join(swapping, "00000000000000000000.log.swap"), nil, 0o600))
	for name, dirs := range map[string][]string{
		"no folder": nil, "no name": {""}, "no segment": {t.TempDir()}, "half compacted": {swapping},
		"one left out": {folder("t-0"), folder("t-2")}, "one twice": {folder("t-0"), folder("t-0")},
		"two topics": {folder("t-0"), folder("u-1")},
	} {
		require.ErrorIs(t, Import(t.Context(), c, "t", dirs...), partlog.ErrInvalid, name)
	}
	require.ErrorIs(t, Import(t.Context(), c, "t", filepath.Join(t.TempDir(), "t-0")), partlog.ErrNotFound)
	require.ErrorIs(t, Import(t.Context(), c, "../t", folder("t-0")), partlog.ErrInvalid)
	require.ErrorIs(t, Import(t.Context(), nil, "t", folder("t-0")), partlog.ErrInvalid)
	require.Empty(t, c.Topics())

	ensure(t, c, "t", partlog.TopicConfig{})
	require.ErrorIs(t, Import(t.Context(), c, "t", folder("t-0")), partlog.ErrConflict)
	require.Empty(t, stored(t, c, "t"))
}

func TestAnInterruptedImportIsWholeOrAbsent(t *testing.T) {
	dir := writeFolder(t, "t-0", batchAt(t, 3, numbered(0, 5)...), batchAt(t, 20, numbered(5, 10)...))
	for _, how := range []string{"power cut", "cancellation"} {
		for n := int64(1); ; n++ {
			disk := vfs.NewMem()
			c := partlogtest.New(t, partlog.Options{FS: disk})
			ctx, cancel := context.WithCancel(t.Context())
			var calls atomic.Int64
			disk.Intercept(func(vfs.Call) error {
				if calls.Add(1) == n {
					if cancel(); how == "power cut" {
						disk.PowerCut("/partlog", nil)
					}
				}
				return nil
			})
			err := Import(ctx, c.Cluster, "t", dir)
			disk.Intercept(nil)
			cancel()
			if how == "power cut" {
				c = c.PowerCut()
			}
			if err == nil || len(c.Topics()) > 0 {
				require.Equal(t, values(numbered(0, 10)), values(stored(t, c.Cluster, "t")), "%s at call %d", how, n)
			} else {
				requireNoTrace(t, c.Cluster, disk)
			}
			if calls.Load() < n {
				require.NoError(t, err)
				break
			}
		}
	}
}
