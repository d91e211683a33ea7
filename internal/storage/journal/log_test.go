package journal_test

import (
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// openJournaled opens two logs that share a journal, as a broker does.
func openJournaled(t *testing.T, disk *vfs.Mem) (logs [2]*log.Log) {
	names := []string{"a", "b"}
	j, err := journal.Open(journal.Config{
		FS: disk, Dir: "/broker", Logger: slog.New(slog.DiscardHandler),
		MaxBytes: func() int64 { return journal.DefaultBytes },
		Admit:    func(int64) (func(), error) { return func() {}, nil },
	}, names)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, j.Close()) })
	for i, name := range names {
		c := log.Config{FS: disk}
		hidden.Of(&c).Journal = journal.Link{Reader: j.Reader, Member: j.Member(name), Owner: int64(i + 1)}
		logs[i], err = log.Open(filepath.Join("/broker", name), c)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, logs[i].Close()) })
	}
	return logs
}

func TestALogWithoutItsStateTakesFromTheJournalOnlyWhatItsSegmentAgreesWith(t *testing.T) {
	large := string(make([]byte, 100<<10)) // it goes round the journal
	for _, want := range [][]string{{"first", "second"}, {"first", large}} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			logs := openJournaled(t, disk)
			put(t, logs[0], "first")
			put(t, logs[1], "first")
			put(t, logs[0], "second")
			if want[1] == large {
				require.NoError(t, logs[0].Truncate(1))
				put(t, logs[0], large)
			}
			disk = afterPowerCut(disk)
			require.NoError(t, disk.Remove(filepath.Join("/broker/a", logdir.StateName)))
			got := valuesIn(t, openJournaled(t, disk)[0])
			require.Len(t, got, 2)
			require.True(t, got[1] == want[1], "the second record has %d bytes, not %d", len(got[1]), len(want[1]))
		})
	}
}

func TestAJournaledRecordOutlastsARewriteOfOlderSegments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		logs := openJournaled(t, disk)
		put(t, logs[0], "first")
		put(t, logs[1], "first")
		require.NoError(t, logs[0].Roll())
		put(t, logs[0], "second")
		require.NoError(t, logs[0].Rewrite(t.Context(), 0, 1, func(func(record.Batch) error) error { return nil }))
		require.Equal(t, []string{"second"}, valuesIn(t, openJournaled(t, afterPowerCut(disk))[0]))
	})
}

func put(t *testing.T, l *log.Log, value string) {
	_, err := l.Append(t.Context(), record.Record{Value: []byte(value)})
	require.NoError(t, err)
	hidden.Of(l).AwaitWrites()
	synctest.Wait()
}

func valuesIn(t *testing.T, l *log.Log) []string {
	values, err := clustertest.Collect(l.Read(t.Context(), 0))
	require.NoError(t, err)
	return values
}
