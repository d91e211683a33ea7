package journal_test

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

// A rig is one broker whose journal has just been made.
type rig struct{ *clustertest.TopicRig }

var firstFile = filepath.Join(clustertest.BrokerDir(0), journal.Files[1])

func withJournal(t *testing.T, o partlog.Options, partitions int, maxBytes int64, test func(*testing.T, rig)) {
	o.Brokers = max(1, o.Brokers)
	clustertest.WithTopicRig(t, o, partlog.TopicConfig{Partitions: partitions, Replicas: o.Brokers}, func(t *testing.T, topic *clustertest.TopicRig) {
		r := rig{topic}
		(*hidden.Of(r.Cluster.Cluster)).Brokers.JournalBytes.Store(maxBytes)
		r.putBoth("first")
		require.Positive(t, journalBytes(r.Disk))
		test(t, r)
	})
}

func withTwoLogs(t *testing.T, test func(*testing.T, rig)) {
	withJournal(t, partlog.Options{}, 2, journal.DefaultBytes, test)
}

// putBoth writes each value to two partitions in turn, so that neither is alone.
func (r rig) putBoth(values ...string) {
	for _, value := range values {
		for n := range 2 {
			clustertest.Put(r.T, clustertest.PartitionOf(r.T, r.Topic, n), value)
			synctest.Wait()
		}
	}
}

func journalBytes(disk vfs.FS) (bytes int64) {
	for _, name := range journal.Files {
		size, _ := disk.Size(filepath.Join(clustertest.BrokerDir(0), name)) // 0 if it is missing
		bytes += size
	}
	return bytes
}

func isJournal(call vfs.Call) bool { return strings.HasPrefix(filepath.Base(call.Path), "journal.") }

func afterPowerCut(disk *vfs.Mem) *vfs.Mem {
	disk = disk.Clone()
	disk.PowerCut("/", nil)
	disk.Revive("/")
	return disk
}

func openFirst(t *testing.T, disk vfs.FS) (*partlog.Cluster, *partlog.Partition) {
	c := clustertest.OpenOn(t, disk, partlog.Options{})
	return c, clustertest.PartitionOf(t, clustertest.Must(c.Topic("t")), 0)
}

func requireWhole(t *testing.T, disk vfs.FS, values ...string) {
	t.Helper()
	c, p := openFirst(t, disk)
	require.Empty(t, clustertest.DamageIn(t, c))
	require.Equal(t, values, clustertest.ValuesOf(t, p))
	require.NoError(t, c.Close())
}

func TestADamagedJournalIsToldUntilRepair(t *testing.T) {
	for name, harm := range map[string]func(*testing.T, *vfs.Mem){
		"missing": func(t *testing.T, disk *vfs.Mem) { require.NoError(t, disk.Remove(firstFile)) },
		"emptied": func(t *testing.T, disk *vfs.Mem) { require.NoError(t, vfs.WriteFile(disk, firstFile, nil)) },
		"flipped": func(t *testing.T, disk *vfs.Mem) {
			clustertest.EditFile(t, disk, firstFile, func(data []byte) []byte {
				data[bytes.Index(data, []byte("second"))] ^= 1
				return data
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withTwoLogs(t, func(t *testing.T, r rig) {
				r.putBoth("second")
				disk := afterPowerCut(r.Disk)
				harm(t, disk)
				alone, err := log.Open(clustertest.ReplicaDir(0, "t-0"), log.Config{FS: disk, ReadOnly: true})
				require.NoError(t, err)
				require.ErrorIs(t, alone.Health().Damage, partlog.ErrCorrupt)
				require.NoError(t, alone.Close())

				for range 2 { // the journal goes, and the news of the loss stays
					c, p := openFirst(t, disk)
					require.NotEmpty(t, clustertest.DamageIn(t, c))
					_, err = p.Produce(t.Context(), clustertest.WithValues("refused")...)
					require.ErrorIs(t, err, partlog.ErrCorrupt)
					require.NoError(t, c.Close())
					require.Equal(t, "2", formatOf(t, disk), "the release of format 1 would take the log for whole")
				}
				c, p := openFirst(t, disk)
				lost, err := c.Repair(t.Context())
				require.NoError(t, err)
				require.NotEmpty(t, lost)
				clustertest.Put(t, p, "third")
				require.NoError(t, c.Close())
				require.Equal(t, "1", formatOf(t, disk))
				requireWhole(t, disk, "first", "third")
			})
		})
	}
}

func TestAFailedJournalCallIsNeverSuccess(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpWrite, vfs.OpSync} {
		withTwoLogs(t, func(t *testing.T, r rig) {
			r.putBoth("second")
			broken := errors.New("input/output error")
			r.Disk.Intercept(func(call vfs.Call) error {
				if call.Op == op && isJournal(call) {
					return broken
				}
				return nil
			})
			_, err := r.Partition.Produce(t.Context(), clustertest.WithValues("doubtful")...)
			if err != nil {
				require.ErrorIs(t, err, partlog.ErrUnknownOutcome)
			} else { // the log was opened again, which syncs its segment
				requireWhole(t, afterPowerCut(r.Disk), "first", "second", "doubtful")
			}
			r.Idle(time.Minute)
			clustertest.Put(t, r.Partition, "third")
			requireWhole(t, afterPowerCut(r.Disk), "first", "second", "doubtful", "third")
		})
	}
}

func TestNothingIsAcknowledgedBeforeTheJournalsSync(t *testing.T) {
	withTwoLogs(t, func(t *testing.T, r rig) {
		r.putBoth("second")
		mend := clustertest.Spoil(r.Disk, firstFile, clustertest.Only(clustertest.Hung, vfs.OpSync))
		defer mend()
		var acknowledged atomic.Bool
		go func() {
			_, err := r.Partition.Produce(t.Context(), clustertest.WithValues("third")...)
			acknowledged.Store(err == nil)
		}()
		synctest.Wait()
		require.False(t, acknowledged.Load())
		mend()
		synctest.Wait()
		require.True(t, acknowledged.Load())
	})
}

func TestManyPartitionsShareASync(t *testing.T) {
	const partitions = 32
	withJournal(t, partlog.Options{}, partitions, journal.DefaultBytes, func(t *testing.T, r rig) {
		putAll := func() {
			var writers sync.WaitGroup
			for n := range partitions {
				p := clustertest.PartitionOf(t, r.Topic, n)
				writers.Go(func() {
					_, err := p.Produce(t.Context(), clustertest.WithValues("v")...)
					assert.NoError(t, err)
				})
			}
			writers.Wait()
		}
		putAll() // each log notes that it has joined
		var syncs atomic.Int64
		r.Disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpSync {
				syncs.Add(1)
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		putAll()
		require.Contains(t, []int64{1, 2}, syncs.Load())
	})
}

func TestTheJournalStartsSmallAndStaysBounded(t *testing.T) {
	const bound = 512 << 10
	withJournal(t, partlog.Options{}, 2, bound, func(t *testing.T, r rig) {
		require.EqualValues(t, 128<<10, journalBytes(r.Disk))
		values := []string{"first"}
		for n := range 100 {
			values = append(values, fmt.Sprint(n, strings.Repeat(clustertest.Kibibyte, 8)))
			r.putBoth(values[n+1])
			require.LessOrEqual(t, journalBytes(r.Disk), int64(bound))
		}
		require.EqualValues(t, bound, journalBytes(r.Disk))
		requireWhole(t, afterPowerCut(r.Disk), values...)
	})
}

func TestABudgetHoldsAsMuchWithAJournal(t *testing.T) {
	o := partlog.Options{MaxDiskBytes: 3 << 20}
	var with, without int64
	withJournal(t, o, 2, journal.DefaultBytes, func(_ *testing.T, r rig) { with = r.Fill() })
	clustertest.WithTopicRig(t, o, partlog.TopicConfig{Partitions: 2}, func(_ *testing.T, r *clustertest.TopicRig) {
		(*hidden.Of(r.Cluster.Cluster)).Brokers.JournalBytes.Store(0)
		rig{r}.putBoth("first")
		without = r.Fill()
	})
	require.Equal(t, without, with)
}

func TestAnIdleJournalDoesNothing(t *testing.T) {
	withJournal(t, partlog.Options{}, 2, journal.LeastBytes, func(t *testing.T, r rig) {
		r.putBoth(clustertest.Numbered(0, 20)...)
		r.Idle(time.Minute)
		calls := r.CountCalls()
		r.Idle(24 * time.Hour)
		require.Zero(t, calls.Load())
	})
}

func formatOf(t *testing.T, disk vfs.FS) string {
	text, err := vfs.ReadFile(disk, filepath.Join(clustertest.MemDir, "format"), 1<<10)
	require.NoError(t, err)
	return strings.TrimFunc(string(text), func(r rune) bool { return r < '0' || r > '9' })
}

func TestOnlyAFolderWithAJournalIsInFormat2(t *testing.T) {
	withTwoLogs(t, func(t *testing.T, r rig) {
		r.putBoth("second")
		killed, cut := r.Disk.Clone(), afterPowerCut(r.Disk)
		require.NoError(t, r.Close())
		for _, disk := range []*vfs.Mem{killed, cut} {
			require.Equal(t, "2", formatOf(t, disk))
			requireWhole(t, disk, "first", "second")
		}
		for _, disk := range []*vfs.Mem{killed, cut, r.Disk} {
			disk = afterPowerCut(disk)
			require.Equal(t, "1", formatOf(t, disk))
			require.Zero(t, journalBytes(disk))
			requireWhole(t, disk, "first", "second")
		}
	})
}

// A state file that says it needs no journal may say so only in the cache.
func TestAKillDuringCloseAndThenAPowerCutReportNoDamage(t *testing.T) {
	withTwoLogs(t, func(t *testing.T, r rig) {
		r.putBoth("second")
		var killed atomic.Pointer[vfs.Mem]
		r.Disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpSync && filepath.ToSlash(call.Path) == clustertest.ReplicaDir(0, "t-0")+"/"+logdir.StateName {
				killed.Store(r.Disk.Clone())
			}
			return nil
		})
		require.NoError(t, r.Close())
		c, _ := openFirst(t, killed.Load())
		synctest.Wait()
		require.Zero(t, journalBytes(killed.Load()))
		requireWhole(t, afterPowerCut(killed.Load()), "first", "second")
		require.NoError(t, c.Close())
	})
}
