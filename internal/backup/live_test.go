package backup_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

// A liveBackup is a backup beside a service that does something in the middle of it.
type liveBackup struct {
	readOnly bool
	brokers  int
	prepare  func(t *testing.T, service *partlog.Cluster)
	change   func(t *testing.T, service *partlog.Cluster)
	check    func(t *testing.T, restored *partlog.Cluster)
}

// atEachStep makes the change at each of the backup's steps in turn, and then at all of them. The steps are the files
// and folders that it makes, and a read-only cluster's listings of the service's.
func (b liveBackup) atEachStep(t *testing.T, alsoAtAll bool) {
	synctest.Test(t, func(t *testing.T) {
		n := 1
		for b.run(t, func(step int) bool { return step == n }) >= n {
			n++
		}
		if alsoAtAll {
			b.run(t, func(int) bool { return true })
		}
	})
}

func (b liveBackup) run(t *testing.T, changeAt func(step int) bool) (steps int) {
	disk := vfs.NewMem()
	service := clustertest.OpenOn(t, disk, partlog.Options{Brokers: b.brokers})
	b.prepare(t, service)
	synctest.Wait()
	source := service
	if b.readOnly {
		source = clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true})
	}
	var changing atomic.Bool
	disk.Intercept(func(call vfs.Call) error {
		makes := clustertest.Under(call.Path, "/backup") && (call.Op == vfs.OpMkdir || call.Op == vfs.OpWrite && strings.HasSuffix(call.Path, ".log"))
		if (makes || b.readOnly && call.Op == vfs.OpList) && !changing.Swap(true) {
			if steps++; changeAt(steps) {
				b.change(t, service)
				synctest.Wait()
			}
			changing.Store(false)
		}
		return nil
	})
	require.NoError(t, source.Backup(t.Context(), "/backup"))
	changing.Store(true)
	restored := clustertest.OpenDir(t, "/backup", partlog.Options{FS: disk})
	b.check(t, restored)
	require.Empty(t, clustertest.DamageIn(t, restored))
	for _, c := range []*partlog.Cluster{restored, source, service} {
		require.NoError(t, c.Close())
	}
	return steps
}

func topicOf(c *partlog.Cluster, name string) *partlog.Topic { return clustertest.Must(c.Topic(name)) }

func valuesIn(t *testing.T, c *partlog.Cluster, name string) []string {
	topic, err := c.Topic(name)
	if err != nil {
		require.ErrorIs(t, err, partlog.ErrNotFound)
		return nil
	}
	return clustertest.ValuesOf(t, topic)
}

func TestReadOnlyBackupBesideCompactionHasEveryKey(t *testing.T) {
	rewrite := func(t *testing.T, c *partlog.Cluster) {
		clustertest.RewriteKeys(t, c, clustertest.EnsureTopic(t, c, "t", clustertest.Table))
	}
	liveBackup{readOnly: true, prepare: rewrite, change: rewrite, check: func(t *testing.T, c *partlog.Cluster) {
		require.Len(t, clustertest.KeysIn(t, topicOf(c, "t").Read(t.Context(), partlog.Earliest())), clustertest.TableKeys)
	}}.atEachStep(t, false)
}

func TestReadOnlyBackupBringsNoDeletedKeyBack(t *testing.T) {
	var deleted bool
	liveBackup{
		readOnly: true,
		prepare: func(t *testing.T, c *partlog.Cluster) {
			cfg := clustertest.Table
			cfg.TombstoneAge, deleted = time.Minute, false
			clustertest.RewriteKeys(t, c, clustertest.EnsureTopic(t, c, "t", cfg))
		},
		change: func(t *testing.T, c *partlog.Cluster) {
			_, err := topicOf(c, "t").Produce(t.Context(), clustertest.Change("0"), clustertest.Change("15=after"))
			require.NoError(t, err)
			time.Sleep(time.Hour)
			deleted = true
		},
		check: func(t *testing.T, c *partlog.Cluster) {
			last := clustertest.Must(topicOf(c, "t").Lookup(t.Context(), []byte("15")))
			_, err := topicOf(c, "t").Lookup(t.Context(), []byte("0"))
			require.Equal(t, deleted && string(last.Value) == "after", err != nil, "%v", err)
		},
	}.atEachStep(t, false)
}

func TestEveryGroupResumesInABackupOfABusyQueue(t *testing.T) {
	work := func(t *testing.T, c *partlog.Cluster) {
		at := clustertest.Put(t, topicOf(c, "queue"), "job", "job", "job")[1]
		for offset := len(valuesIn(t, c, "done")); offset < int(at.Offset); offset++ {
			clustertest.Put(t, topicOf(c, "done"), "result")
		}
		require.NoError(t, c.SeekGroup(t.Context(), "g", "queue", partlog.AtOffset(at.Offset)))
		time.Sleep(time.Minute)
	}
	for _, readOnly := range []bool{false, true} {
		liveBackup{
			readOnly: readOnly, change: work,
			prepare: func(t *testing.T, c *partlog.Cluster) {
				clustertest.EnsureTopic(t, c, "queue", partlog.TopicConfig{UntilConsumedBy: []string{"g"}})
				clustertest.EnsureTopic(t, c, "done", partlog.TopicConfig{})
				work(t, c)
			},
			check: func(t *testing.T, c *partlog.Cluster) {
				at := clustertest.Must(c.GroupOffsets(t.Context(), "g"))[0].Committed
				require.GreaterOrEqual(t, len(valuesIn(t, c, "done")), int(at), "the group has passed jobs whose results are missing")
				clustertest.Put(t, topicOf(c, "queue"), "next")
				consumer := clustertest.Must(c.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: "g", Topics: []string{"queue"}}))
				defer consumer.Close()
				records, err := consumer.Poll(t.Context(), 1)
				require.NoError(t, err)
				require.Equal(t, at, records[0].Offset)
			},
		}.atEachStep(t, true)
	}
}

func TestBackupKeepsTheGapOfAGroupThatRetentionHadOvertaken(t *testing.T) {
	liveBackup{
		readOnly: true,
		prepare: func(t *testing.T, c *partlog.Cluster) {
			clustertest.PutEach(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "a", "b", "c")
			require.NoError(t, c.SeekGroup(t.Context(), "g", "t", partlog.AtOffset(1)))
		},
		change: func(t *testing.T, c *partlog.Cluster) {
			require.NoError(t, clustertest.PartitionOf(t, topicOf(c, "t"), 0).DeleteBefore(t.Context(), 2))
		},
		check: func(t *testing.T, c *partlog.Cluster) {
			require.EqualValues(t, 1, clustertest.Must(c.GroupOffsets(t.Context(), "g"))[0].Committed)
		},
	}.atEachStep(t, false)
}

func TestBackupIsOneInstant(t *testing.T) {
	names := []string{"a", "b", "c"}
	create := func(t *testing.T, c *partlog.Cluster) {
		for _, name := range names {
			clustertest.Put(t, clustertest.EnsureTopic(t, c, name, partlog.TopicConfig{}), "0")
		}
	}
	t.Run("causes and effects", func(t *testing.T) {
		liveBackup{
			prepare: create,
			change: func(t *testing.T, c *partlog.Cluster) {
				for _, name := range names {
					clustertest.Put(t, topicOf(c, name), "more")
				}
			},
			check: func(t *testing.T, c *partlog.Cluster) { require.Equal(t, valuesIn(t, c, "a"), valuesIn(t, c, "c")) },
		}.atEachStep(t, true)
	})
	for name, drop := range map[string]func(*testing.T, *partlog.Cluster){
		"records that are archived and deleted": func(t *testing.T, c *partlog.Cluster) {
			require.NoError(t, clustertest.PartitionOf(t, topicOf(c, "c"), 0).DeleteBefore(t.Context(), 1))
		},
		"a topic that is archived and deleted": func(t *testing.T, c *partlog.Cluster) { require.NoError(t, c.DeleteTopic(t.Context(), "c")) },
		"a topic that is archived and made anew": func(t *testing.T, c *partlog.Cluster) {
			require.NoError(t, c.DeleteTopic(t.Context(), "c"))
			clustertest.EnsureTopic(t, c, "c", partlog.TopicConfig{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			liveBackup{
				prepare: create,
				change: func(t *testing.T, c *partlog.Cluster) {
					clustertest.Put(t, topicOf(c, "a"), "archived")
					drop(t, c)
				},
				check: func(t *testing.T, c *partlog.Cluster) {
					require.Len(t, append(valuesIn(t, c, "a"), valuesIn(t, c, "c")...), 2)
				},
			}.atEachStep(t, false)
		})
	}
}

// Real goroutines are what can write while the ends are being noted.
func TestBackupHasNoEffectWithoutItsCause(t *testing.T) {
	disk := vfs.NewMem()
	c := clustertest.OpenOn(t, disk, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 40})
	cause, effect := clustertest.PartitionOf(t, topic, 0), clustertest.PartitionOf(t, topic, 39)
	var stop atomic.Bool
	stopped := make(chan error)
	go func() {
		var err error
		for n := 0; !stop.Load() && err == nil; n++ {
			_, err = []*partlog.Partition{cause, effect}[n%2].Produce(t.Context(), partlog.Record{})
		}
		stopped <- err
	}()
	const backups = 5
	for n := range backups {
		require.NoError(t, c.Backup(t.Context(), fmt.Sprint("/backup", n)))
	}
	stop.Store(true)
	require.NoError(t, <-stopped)
	for n := range backups {
		restored := topicOf(clustertest.OpenDir(t, fmt.Sprint("/backup", n), partlog.Options{FS: disk, ReadOnly: true}), "t")
		end := func(n int) int64 {
			return clustertest.StatusOf(t, clustertest.PartitionOf(t, restored, n)).HighWatermark
		}
		require.Contains(t, []int64{0, 1}, end(0)-end(39))
	}
}

func TestBackupEndsBesideConstantDeletions(t *testing.T) {
	liveBackup{
		prepare: func(t *testing.T, c *partlog.Cluster) {
			clustertest.Put(t, clustertest.EnsureTopic(t, c, "a", partlog.TopicConfig{}), "0")
			clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "0")
		},
		change: func(t *testing.T, c *partlog.Cluster) {
			clustertest.Put(t, topicOf(c, "a"), "more")
			at := clustertest.Put(t, topicOf(c, "t"), "gone", "kept")[1]
			go func() { _ = clustertest.PartitionOf(t, topicOf(c, "t"), 0).DeleteBefore(t.Context(), at.Offset) }() // it may be held until Close
		},
		check: func(t *testing.T, c *partlog.Cluster) { require.NotEmpty(t, valuesIn(t, c, "t")) },
	}.atEachStep(t, true)
}

func TestReadOnlyBackupBesideChangesOfTheCluster(t *testing.T) {
	for name, change := range map[string]func(*testing.T, *partlog.Cluster){
		"a move": func(t *testing.T, c *partlog.Cluster) { require.NoError(t, c.Reassign(t.Context(), "t", 0, []int{1})) },
		"retention": func(t *testing.T, c *partlog.Cluster) {
			require.NoError(t, clustertest.PartitionOf(t, topicOf(c, "t"), 0).DeleteBefore(t.Context(), 3))
		},
		"a deletion": func(t *testing.T, c *partlog.Cluster) { require.NoError(t, c.DeleteTopic(t.Context(), "u")) },
		"a topic that is made anew": func(t *testing.T, c *partlog.Cluster) {
			require.NoError(t, c.DeleteTopic(t.Context(), "u"))
			clustertest.Put(t, clustertest.EnsureTopic(t, c, "u", partlog.TopicConfig{Replicas: 1}), "new")
		},
	} {
		t.Run(name, func(t *testing.T) {
			values := clustertest.Numbered(0, 6)
			liveBackup{
				readOnly: true, brokers: 2, change: change,
				prepare: func(t *testing.T, c *partlog.Cluster) {
					for _, name := range []string{"t", "u"} {
						clustertest.PutEach(t, clustertest.EnsureTopic(t, c, name, partlog.TopicConfig{Replicas: 1, SegmentBytes: 150}), values...)
					}
				},
				check: func(t *testing.T, c *partlog.Cluster) {
					require.Contains(t, [][]string{values, values[3:]}, valuesIn(t, c, "t"))
					require.Contains(t, [][]string{values, nil, {"new"}}, valuesIn(t, c, "u"))
				},
			}.atEachStep(t, false)
		})
	}
}

func TestBackupOntoAFreshVolumeLeavesWhatWasThere(t *testing.T) {
	disk := clustertest.ClosedCluster(t)
	c := clustertest.OpenOn(t, disk, partlog.Options{})
	require.NoError(t, vfs.MkdirAll(disk, "/usb/lost+found"))
	require.NoError(t, vfs.WriteFile(disk, "/usb/lost+found/#12", []byte("rescued")))
	require.NoError(t, vfs.WriteFile(disk, "/usb/.hidden", nil))
	before := clustertest.Snapshot(t, disk, "/usb")
	disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpWrite && clustertest.Under(call.Path, "/usb/metadata") {
			return vfs.ErrDiskFull
		}
		return nil
	})
	require.ErrorIs(t, c.Backup(t.Context(), "/usb"), partlog.ErrDiskFull)
	require.Equal(t, before, clustertest.Snapshot(t, disk, "/usb"))
	disk.Intercept(nil)
	require.NoError(t, c.Backup(t.Context(), "/usb"))
	require.Equal(t, []string{"a", "b"}, valuesIn(t, clustertest.OpenDir(t, "/usb", partlog.Options{FS: disk}), "t"))
}
