package integration_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/vfs"
)

// journaledRounds writes to each partition in turn, so that the brokers' journals take the writes.
type journaledRounds struct {
	*rig
	partitions, written int
}

func withJournals(t *testing.T, o partlog.Options, partitions int, test func(*testing.T, *journaledRounds)) {
	cfg := partlog.TopicConfig{Partitions: partitions, Partitioner: partition.RoundRobin(), MaxLagTime: time.Second}
	clustertest.WithTopicRig(t, o, cfg, func(t *testing.T, r *rig) {
		rounds := &journaledRounds{rig: r, partitions: partitions}
		for range 3 {
			rounds.write()
		}
		require.True(t, clustertest.Must(journal.Exists(r.Disk, clustertest.BrokerDir(0))))
		test(t, rounds)
	})
}

func (r *journaledRounds) write() {
	r.T.Helper()
	values := clustertest.Numbered(r.written, r.written+r.partitions)
	_, err := r.Topic.Produce(within(r.T, 5*time.Second), clustertest.WithValues(values...)...)
	require.NoError(r.T, err)
	r.written += r.partitions
	synctest.Wait()
}

func (r *journaledRounds) requireAllIn(c *partlog.Cluster) {
	r.T.Helper()
	require.ElementsMatch(r.T, clustertest.Numbered(0, r.written), clustertest.ValuesOf(r.T, clustertest.Must(c.Topic("t"))))
}

// inJournal limits a fault to the journal's files, and counts the calls that meet it.
func inJournal(bad clustertest.BadDisk, met *atomic.Int64) clustertest.BadDisk {
	return func(call vfs.Call, over <-chan struct{}) error {
		if !slices.Contains(journal.Files[:], filepath.Base(call.Path)) {
			return nil
		}
		met.Add(1)
		return bad(call, over)
	}
}

func noDescriptor(call vfs.Call, _ <-chan struct{}) error {
	if call.Op == vfs.OpOpen {
		return syscall.EMFILE
	}
	return nil
}

func TestWritesRideThroughOneBrokersBadJournal(t *testing.T) {
	for name, bad := range map[string]clustertest.BadDisk{
		"dead": clustertest.Dead, "read-only": clustertest.ReadOnly, "hung": clustertest.Hung, "failing syncs": clustertest.Only(clustertest.Dead, vfs.OpSync),
	} {
		t.Run(name, func(t *testing.T) {
			withJournals(t, clustertest.ThreeBrokers, 6, func(t *testing.T, r *journaledRounds) {
				var met atomic.Int64
				mend := spoil(r.rig, 0, inJournal(bad, &met))
				for range 3 {
					r.write()
					r.Idle(time.Minute)
				}
				require.Positive(t, met.Load())
				require.NoError(t, r.Backup(within(t, time.Minute), "/backup"))
				r.requireAllIn(clustertest.OpenDir(t, "/backup", partlog.Options{FS: r.Disk}))
				mend()
				requireWhole(r.rig)
				r.write()
				r.requireAllIn(r.Cluster.Cluster)
			})
		})
	}
}

func TestAJournalThatGetsNoDescriptorStopsNoLog(t *testing.T) {
	withJournals(t, partlog.Options{MaxOpenFiles: 8}, 20, func(t *testing.T, r *journaledRounds) {
		r.requireAllIn(r.Cluster.Cluster) // the segments take the journal's descriptors
		var met atomic.Int64
		spoil(r.rig, 0, inJournal(noDescriptor, &met))
		r.write()
		require.Positive(t, met.Load())
		require.Zero(t, r.Stats().Offline)
		r.Disk.Intercept(nil)
		disk := r.Disk.Clone()
		disk.PowerCut("/", nil)
		disk.Revive("/")
		r.requireAllIn(clustertest.OpenOn(t, disk, partlog.Options{}))
	})
}

func TestJournaledLogsThatGetNoDescriptorForTheirSyncGoOn(t *testing.T) {
	withJournals(t, partlog.Options{MaxOpenFiles: 8}, 20, func(t *testing.T, r *journaledRounds) {
		busy := []*partlog.Partition{r.Partition, clustertest.PartitionOf(t, r.Topic, 1)}
		fill := func(times int) {
			for n := range times {
				_, err := busy[n%2].Produce(within(t, time.Minute), clustertest.WithValues(strings.Repeat("v", 4<<10))...)
				require.NotErrorIs(t, err, partlog.ErrUnknownOutcome, n)
				require.Zero(t, r.Stats().Offline, n)
				r.Idle(time.Second)
			}
		}
		fill(4)
		mend := spoil(r.rig, 0, noDescriptor)
		fill(60) // the journal goes on in its other file, and wants the idle segments synced
		mend()
		r.write()
	})
}

func TestJournaledWritesEndOnceDescriptorsAreBack(t *testing.T) {
	withJournals(t, partlog.Options{MaxOpenFiles: 8}, 20, func(t *testing.T, r *journaledRounds) {
		r.requireAllIn(r.Cluster.Cluster)
		var short atomic.Bool // from the journal's try on, so that segments that were written and put aside get none either
		mend := spoil(r.rig, 0, func(call vfs.Call, over <-chan struct{}) error {
			if strings.Contains(call.Path, "journal") && call.Op == vfs.OpOpen && !short.Load() {
				time.Sleep(time.Millisecond)
				short.Store(true)
			}
			if short.Load() {
				return noDescriptor(call, over)
			}
			return nil
		})
		began := time.Now()
		time.AfterFunc(2500*time.Millisecond, mend)
		r.write()
		require.Greater(t, time.Since(began), 2*time.Second)
		r.requireAllIn(r.Cluster.Cluster)
	})
}

func TestAReadOnlyBackupAfterAPowerCutHasWhatOnlyTheJournalHeld(t *testing.T) {
	for _, brokers := range []int{1, 3} {
		t.Run(fmt.Sprint(brokers), func(t *testing.T) {
			withJournals(t, partlog.Options{Brokers: brokers}, 4, func(t *testing.T, r *journaledRounds) {
				require.NoError(t, r.SeekGroup(t.Context(), "g", "t", partlog.Latest()))
				r.write()
				disk := r.Disk.Clone()
				disk.PowerCut("/", nil)
				disk.Revive("/")
				reader := clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true})
				require.NoError(t, reader.Backup(t.Context(), "/backup"))
				restored := clustertest.OpenDir(t, "/backup", partlog.Options{FS: disk})
				r.requireAllIn(restored)
				require.EqualValues(t, 3, clustertest.Must(restored.GroupOffsets(t.Context(), "g"))[0].Committed)

				// The same reader follows the writer that replays the journal, and then begins another.
				writer := clustertest.OpenOn(t, disk, partlog.Options{})
				r.Topic = clustertest.Must(writer.Topic("t"))
				for range 3 {
					r.write()
					r.requireAllIn(reader)
				}
				require.Empty(t, clustertest.DamageIn(t, reader))
				require.NoError(t, writer.Close())
				r.requireAllIn(reader)
			})
		})
	}
}
