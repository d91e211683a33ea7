package integration_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

type rig = clustertest.TopicRig

// onThreeBrokers runs a subtest on a topic that holds a and b, and that a group has read.
func onThreeBrokers(t *testing.T, name string, test func(*testing.T, *rig)) {
	t.Run(name, func(t *testing.T) {
		clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{MaxLagTime: time.Second}, func(t *testing.T, r *rig) {
			clustertest.PutEach(t, r.Partition, "a", "b")
			r.Seek("g", 1)
			r.Idle(time.Minute)
			test(t, r)
		})
	})
}

func spoil(r *rig, broker int, bad clustertest.BadDisk) (mend func()) {
	mend = clustertest.Spoil(r.Disk, clustertest.BrokerDir(broker), bad)
	r.T.Cleanup(mend)
	return mend
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func requireWhole(r *rig) {
	r.T.Helper()
	r.Idle(2 * time.Minute)
	stats := r.Stats()
	require.Equal(r.T, []int{0, 0, stats.Brokers}, []int{stats.UnderReplicated, stats.Offline, stats.RunningBrokers})
	require.Empty(r.T, clustertest.DamageIn(r.T, r.Cluster.Cluster))
}

// callsThatUseTheDisk each check their own result. The first two only read.
var callsThatUseTheDisk = []struct {
	name string
	call func(context.Context, *rig) error
}{
	{"Read", func(ctx context.Context, r *rig) error {
		values, err := clustertest.Collect(r.Partition.Read(ctx, partlog.Earliest()))
		require.True(r.T, err != nil || strings.Join(values, "") == "ab", values)
		return err
	}},
	{"Get", func(ctx context.Context, r *rig) error { _, err := r.Partition.Get(ctx, 1); return err }},
	{"AtTime", func(ctx context.Context, r *rig) error {
		_, err := clustertest.Collect(r.Partition.Read(ctx, partlog.AtTime(time.Unix(1, 0))))
		return err
	}},
	{"DeleteBefore", func(ctx context.Context, r *rig) error { return r.Partition.DeleteBefore(ctx, 1) }},
}

func TestALeaderOnABadDiskGivesWayWhicheverCallMeetsIt(t *testing.T) {
	for fault, bad := range map[string]clustertest.BadDisk{"dead": clustertest.Dead, "hung": clustertest.Hung} {
		for _, c := range callsThatUseTheDisk {
			onThreeBrokers(t, fault+"/"+c.name, func(t *testing.T, r *rig) {
				leader := r.Leader()
				mend := spoil(r, leader, bad)
				time.AfterFunc(time.Hour, mend)
				require.NoError(t, c.call(within(t, time.Minute), r))
				require.NotContains(t, clustertest.StatusOf(t, r.Partition).ISR, leader)
				require.Positive(t, r.Stats().UnderReplicated)
				mend()
				requireWhole(r)
			})
		}
	}
}

func TestABrokerReturnsWhateverBecameOfTheReplicaWhoseAppendHung(t *testing.T) {
	for name, meanwhile := range map[string]func(ctx context.Context, r *rig, hung int) error{
		"deleted": func(ctx context.Context, r *rig, _ int) error { return r.DeleteTopic(ctx, "t") },
		"moved away": func(ctx context.Context, r *rig, hung int) error {
			return r.Reassign(ctx, "t", 0, []int{(hung + 1) % 3, (hung + 2) % 3})
		},
		"left with one replica": func(ctx context.Context, r *rig, _ int) error {
			return r.AlterTopic(ctx, "t", func(c *partlog.TopicConfig) { c.Replicas, c.MinISR = 1, 1 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := partlog.Options{Brokers: 3, Replicator: &clustertest.Switchboard{}} // so closing does not wait for the fetch loop
			clustertest.WithTopicRig(t, o, partlog.TopicConfig{MaxLagTime: time.Second}, func(t *testing.T, r *rig) {
				hung := r.Leader()
				mend := spoil(r, hung, clustertest.Hung)
				clustertest.Put(t, r.Partition, "c")
				require.NoError(t, meanwhile(within(t, time.Minute), r, hung))
				r.Idle(time.Minute)
				mend()
				requireWhole(r)
				everywhere := clustertest.PartitionOf(t, clustertest.EnsureTopic(t, r, "u", partlog.TopicConfig{Replicas: 3}), 0)
				require.NoError(t, r.Reassign(within(t, time.Minute), "u", 0, []int{hung, (hung + 1) % 3}))
				require.Equal(t, hung, clustertest.StatusOf(t, everywhere).Leader)
			})
		})
	}
}

func TestCallsBesideAHungDiskHonourTheirContext(t *testing.T) {
	calls := map[string]func(context.Context, *rig) error{
		"Verify":     func(ctx context.Context, r *rig) error { _, err := r.Verify(ctx); return err },
		"Repair":     func(ctx context.Context, r *rig) error { _, err := r.Repair(ctx); return err },
		"StopBroker": func(ctx context.Context, r *rig) error { return r.StopBroker(ctx, r.Leader()) },
		"Maintain": func(ctx context.Context, r *rig) error {
			if err := r.AlterTopic(ctx, "t", func(c *partlog.TopicConfig) { c.MaxAge = time.Second }); err != nil {
				return err
			}
			return r.Maintain(ctx)
		},
		"DeleteTopic": func(ctx context.Context, r *rig) error { return r.DeleteTopic(ctx, "t") },
	}
	for _, c := range callsThatUseTheDisk {
		calls[c.name] = c.call
	}
	for name, call := range calls {
		onThreeBrokers(t, name, func(t *testing.T, r *rig) {
			time.AfterFunc(time.Hour, spoil(r, r.Leader(), clustertest.Hung))
			began := time.Now()
			require.ErrorIs(t, call(within(t, time.Second/2), r), context.DeadlineExceeded)
			r.Stats()
			require.Less(t, time.Since(began), time.Second)
		})
	}
}

func TestEverythingGoesOnWithOneBrokerOfThreeBadForGood(t *testing.T) {
	for fault, bad := range map[string]clustertest.BadDisk{
		"dead": clustertest.Dead, "read-only": clustertest.ReadOnly, "refusing writes": clustertest.Only(clustertest.Dead, vfs.OpWrite),
	} {
		for broker := range 3 { // the leader, a follower, the groups' leader and the controller
			onThreeBrokers(t, fmt.Sprint(fault, "/", broker), func(t *testing.T, r *rig) {
				clustertest.EnsureTopic(t, r, "idle", partlog.TopicConfig{Partitions: 3})
				mend, began := spoil(r, broker, bad), time.Now()
				clustertest.Put(t, r.Partition, "c")
				r.Seek("g", 3)
				require.Less(t, time.Since(began), time.Second, "nobody waits for MaxLagTime")
				r.Idle(time.Hour)
				require.Equal(t, 5, r.Stats().UnderReplicated, "the idle partitions have given way too")
				elections := r.Stats().Elections
				r.Idle(time.Hour)
				require.Equal(t, elections, r.Stats().Elections)

				lone := clustertest.EnsureTopic(t, r, "lone", partlog.TopicConfig{Partitions: 3, Replicas: 1})
				for n := range 3 {
					clustertest.Put(t, clustertest.PartitionOf(t, lone, n), "x")
				}
				clustertest.Put(t, clustertest.EnsureTopic(t, r, "new", partlog.TopicConfig{}), "x")
				require.NoError(t, r.Backup(t.Context(), "/backup"))
				require.NoError(t, r.BalanceLeaders(t.Context()))
				require.NoError(t, r.DeleteTopic(t.Context(), "idle"))
				_ = r.Close() // it may report the disk
				r.Use(partlogtest.New(t, r.Options))
				clustertest.Put(t, r.Partition, "d")
				mend()
				requireWhole(r)
				r.RequireEverywhere("0:=a", "1:=b", "2:=c", "3:=d")
			})
		}
	}
}

func TestALeaderThatCannotReadForItsFollowersDropsNone(t *testing.T) {
	for fault, bad := range map[string]clustertest.BadDisk{"dead": clustertest.Dead, "hung": clustertest.Hung} {
		onThreeBrokers(t, fault, func(t *testing.T, r *rig) {
			leader := r.Leader()
			spoil(r, leader, clustertest.Only(bad, vfs.OpRead))
			_, err := r.Partition.Produce(within(t, 3*time.Second), clustertest.WithValues("c")...)
			require.NoError(t, err)
			isr := clustertest.StatusOf(t, r.Partition).ISR
			require.Len(t, isr, 2)
			require.NotContains(t, isr, leader)
			require.Equal(t, []string{"a", "b", "c"}, clustertest.ValuesOf(t, r.Partition))
		})
	}
}

func TestVerifyReportsABadDiskAndGoesOn(t *testing.T) {
	for fault, bad := range map[string]clustertest.BadDisk{"dead": clustertest.Dead, "hung": clustertest.Hung} {
		onThreeBrokers(t, fault, func(t *testing.T, r *rig) {
			clustertest.Put(t, clustertest.EnsureTopic(t, r, "z", partlog.TopicConfig{}), "value")
			require.NoError(t, r.StopBroker(t.Context(), 2))
			clustertest.FlipIn(t, r.Disk, clustertest.ReplicaDir(2, "z-0"), "value")
			time.AfterFunc(time.Hour, spoil(r, 0, bad))
			damage, err := r.Verify(within(t, time.Minute))
			require.NoError(t, err)
			var found []string
			for _, d := range damage {
				found = append(found, fmt.Sprint(d.Topic, " on ", d.Broker))
			}
			require.Subset(t, found, []string{"t on 0", "z on 0", "z on 2"})
			require.NotContains(t, found, "t on 1")
		})
	}
}

func TestALoneReplicaIsOfflineWhileItsDiskIsBadAndThenResumes(t *testing.T) {
	for fault, bad := range map[string]clustertest.BadDisk{"dead": clustertest.Dead, "read-only": clustertest.ReadOnly} {
		t.Run(fault, func(t *testing.T) {
			clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *rig) {
				clustertest.Put(t, r.Partition, "a")
				mend := clustertest.Spoil(r.Disk, clustertest.MemDir, bad)
				_, err := r.Partition.Produce(t.Context(), clustertest.WithValues("b")...)
				require.Error(t, err)
				r.Idle(time.Hour)
				require.Equal(t, 1, r.Stats().Offline)
				if fault == "read-only" {
					require.Equal(t, []string{"a"}, clustertest.ValuesOf(t, r.Partition))
				}
				mend()
				requireWhole(r)
				clustertest.Put(t, r.Partition, "c")
				require.Equal(t, []string{"a", "c"}, clustertest.ValuesOf(t, r.Partition))
			})
		})
	}
}

func TestWithTheMetadataOnTheBadDiskTooWritesFailAndReadsGoOn(t *testing.T) {
	onThreeBrokers(t, "read-only", func(t *testing.T, r *rig) {
		mend := clustertest.Spoil(r.Disk, clustertest.MemDir, clustertest.ReadOnly)
		ctx := within(t, time.Minute)
		_, err := r.Partition.Produce(ctx, clustertest.WithValues("c")...)
		require.ErrorIs(t, err, syscall.EROFS)
		require.NoError(t, callsThatUseTheDisk[0].call(ctx, r))
		require.Positive(t, r.Stats().Offline)
		mend()
		requireWhole(r)
		clustertest.Put(t, r.Partition, "d")
	})
}

func TestABrokerThatHangsAtOpenHoldsUpNoOther(t *testing.T) {
	for name, bad := range map[string]clustertest.BadDisk{"at once": clustertest.Hung, "in a replica": clustertest.Only(clustertest.Hung, vfs.OpRead)} {
		onThreeBrokers(t, name, func(t *testing.T, r *rig) {
			require.NoError(t, r.Close())
			mend, began := spoil(r, 0, bad), time.Now()
			time.AfterFunc(time.Hour, mend)
			r.Use(partlogtest.New(t, r.Options))
			clustertest.Put(t, r.Partition, "c")
			require.Less(t, time.Since(began), time.Minute)
			mend()
			requireWhole(r)
		})
	}
}

func TestCloseSyncsTheOtherBrokersWhileItWaitsForAHungOne(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{Sync: partlog.SyncNever()}, func(t *testing.T, r *rig) {
		r.Set("k=v")
		spoil(r, 0, clustertest.Hung)
		go r.Close()
		r.Idle(time.Minute)
		r.Disk = r.Disk.Clone()
		r.Disk.PowerCut("/", nil)
		r.Disk.Revive("/")
		require.Equal(t, []string{"0:k=v"}, r.Held(2, "t-0"))
	})
}

func TestCompactionGoesOnWhileAnotherBrokersCleanerHangs(t *testing.T) {
	cfg := partlog.TopicConfig{Compact: true, Partitions: 2, Replicas: 1}
	clustertest.WithTopicRig(t, partlog.Options{Brokers: 2}, cfg, func(t *testing.T, r *rig) {
		other := clustertest.PartitionOf(t, r.Topic, 1)
		overwrite := func(p *partlog.Partition) {
			for _, change := range []string{"k=1", "k=2"} {
				clustertest.Must(p.Produce(t.Context(), clustertest.Change(change)))
			}
		}
		overwrite(r.Partition)
		spoil(r, r.Leader(), clustertest.Hung)
		require.Error(t, r.Maintain(within(t, time.Second)))
		overwrite(other)
		require.NoError(t, r.Maintain(within(t, time.Minute)))
		require.Equal(t, []string{"2"}, clustertest.ValuesOf(t, other))
	})
}

func TestABrokerWhoseFolderIsUnusableIsDownAndTheOthersServe(t *testing.T) {
	for name, replace := range map[string]func(dir string) error{
		"a dangling link": func(dir string) error { return os.Symlink(dir+".missing", dir) },
		"a link loop":     func(dir string) error { return os.Symlink(dir, dir) },
		"a file":          func(dir string) error { return os.WriteFile(dir, nil, 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			if runtime.GOOS == "windows" && name != "a file" {
				t.Skip("links need a privilege on Windows, and do nothing under Wine")
			}
			dir, o := t.TempDir(), partlog.Options{Brokers: 3, MaxDiskBytes: 1 << 30}
			c := clustertest.OpenDir(t, dir, o)
			clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "a")
			require.NoError(t, c.Close())
			folder, away := filepath.Join(dir, "broker-0"), filepath.Join(t.TempDir(), "away")
			require.NoError(t, os.Rename(folder, away))
			require.NoError(t, replace(folder))

			c = clustertest.OpenDir(t, dir, o)
			topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
			clustertest.Put(t, topic, "b")
			require.Equal(t, 2, c.Stats().RunningBrokers)
			require.Error(t, c.StartBroker(t.Context(), 0))
			_, err := c.Verify(t.Context())
			require.NoError(t, err)
			require.NoError(t, c.StopBroker(t.Context(), 0))
			require.NoError(t, os.Remove(folder))
			require.NoError(t, os.Rename(away, folder))
			require.NoError(t, c.StartBroker(t.Context(), 0))
			require.Equal(t, []string{"a", "b"}, clustertest.ValuesOf(t, topic))
		})
	}
}

func TestStopBrokerEndsTheTriesToStartOne(t *testing.T) {
	onThreeBrokers(t, "dead", func(t *testing.T, r *rig) {
		require.NoError(t, r.Close())
		mend := spoil(r, 0, clustertest.Dead)
		r.Use(partlogtest.New(t, r.Options))
		require.NoError(t, r.StopBroker(t.Context(), 0))
		mend()
		r.Idle(time.Hour)
		require.Equal(t, 2, r.Stats().RunningBrokers)
	})
}

func TestAWriteThatGetsNoDescriptorIsAPlainRefusal(t *testing.T) {
	for name, policy := range map[string]partlog.SyncPolicy{"synced": partlog.SyncAlways(), "timed": partlog.SyncEvery(time.Second)} {
		t.Run(name, func(t *testing.T) {
			cfg := partlog.TopicConfig{Partitions: 20, Sync: policy}
			clustertest.WithTopicRig(t, partlog.Options{MaxOpenFiles: 8}, cfg, func(t *testing.T, r *rig) {
				for n := range 20 {
					clustertest.Put(t, clustertest.PartitionOf(t, r.Topic, n), "a")
				}
				var refusals atomic.Int64
				mend := spoil(r, 0, clustertest.Only(func(vfs.Call, <-chan struct{}) error {
					refusals.Add(1)
					return syscall.EMFILE
				}, vfs.OpOpen, vfs.OpMap, vfs.OpList, vfs.OpSyncDir))
				for n := range 20 {
					p := clustertest.PartitionOf(t, r.Topic, n)
					_, err := p.Produce(t.Context(), clustertest.WithValues("b")...)
					require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
					_ = p.DeleteBefore(t.Context(), 1) // it may be refused too
				}
				r.Idle(time.Minute)
				require.Positive(t, refusals.Load())
				require.Zero(t, r.Stats().Offline)
				mend()
				for n := range 20 {
					clustertest.Put(t, clustertest.PartitionOf(t, r.Topic, n), "c")
				}
			})
		})
	}
}

func TestCleanUpRevivesACompactedTopicThatFilledItsVolume(t *testing.T) {
	for _, how := range []string{"Maintain", "by itself", "after a reopen"} {
		t.Run(how, func(t *testing.T) {
			clustertest.WithTopicRig(t, partlog.Options{}, clustertest.Compacted, func(t *testing.T, r *rig) {
				value := strings.Repeat("v", 1000)
				for i := range 400 {
					r.Set(fmt.Sprint(i%20, "=", value))
				}
				r.FillDisk(0)
				var err error
				for i := 0; err == nil && (i < 2000 || how != "by itself"); i++ {
					_, err = r.Topic.Produce(t.Context(), clustertest.Change(fmt.Sprint(i%20, "=", value)))
					if how != "by itself" && i == 1000 {
						break
					}
				}
				switch how {
				case "Maintain":
					r.MustMaintain()
				case "after a reopen":
					r.Reopen()
					r.MustMaintain()
				}
				r.Idle(time.Second)
				r.Set("new=" + value)
				require.Equal(t, value, r.Lookup("7"))
			})
		})
	}
}
