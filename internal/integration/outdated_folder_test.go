package integration_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/replica"
	"github.com/partlog/partlog/vfs"
)

// whileClosed edits the disk between two runs.
func whileClosed(r *rig, edit func()) {
	require.NoError(r.T, r.Close())
	edit()
	r.Use(partlogtest.New(r.T, r.Options))
	r.Idle(time.Minute)
}

func whileBroker2IsStopped(r *rig, edit func()) {
	require.NoError(r.T, r.StopBroker(r.T.Context(), 2))
	edit()
	require.NoError(r.T, r.StartBroker(r.T.Context(), 2))
	r.Idle(time.Minute)
}

func TestADeletedKeyStaysDeletedWhenAnOutdatedFolderReturns(t *testing.T) {
	for name, during := range map[string]func(*rig, func()){"across runs": whileClosed, "within a run": whileBroker2IsStopped} {
		t.Run(name, func(t *testing.T) {
			clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Compacted, func(t *testing.T, r *rig) {
				r.Set("gone=1", "kept=1")
				folder := clustertest.BrokerDir(2)
				during(r, func() { require.NoError(t, r.Disk.Rename(folder, "/unmounted")) })
				r.Set("gone", "kept=2")
				r.MustMaintain()
				r.Idle(3 * time.Hour)
				r.RequireEverywhere("3:kept=2")
				during(r, func() {
					clustertest.RemoveTree(t, r.Disk, folder)
					require.NoError(t, r.Disk.Rename("/unmounted", folder))
				})
				r.Lead(2)
				require.Equal(t, "-", r.Lookup("gone"))
				r.RequireEverywhere("3:kept=2")
			})
		})
	}
}

func TestAnOutdatedFolderIsNotTakenToBeInSync(t *testing.T) {
	wires := &clustertest.Switchboard{}
	clustertest.WithTopicRig(t, partlog.Options{Brokers: 3, Replicator: wires}, partlog.TopicConfig{}, func(t *testing.T, r *rig) {
		r.Lead(0)
		r.Set("k=1")
		folder := clustertest.BrokerDir(2)
		whileClosed(r, func() { require.NoError(t, r.Disk.Rename(folder, "/unmounted")) })
		r.Set("k=2")
		require.NoError(t, r.Close())
		clustertest.RemoveTree(t, r.Disk, folder)
		require.NoError(t, r.Disk.Rename("/unmounted", folder))
		wires.Set(2, true)
		r.Use(partlogtest.New(t, r.Options))
		require.Equal(t, []int{0, 1}, clustertest.StatusOf(t, r.Partition).ISR)
	})
}

func TestVerifyNoticesAKeyThatOnlyOneReplicaHas(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Compacted, func(t *testing.T, r *rig) {
		r.Alter(func(c *partlog.TopicConfig) { c.SegmentBytes = 1 })
		r.Set("gone=1", "kept=1")
		dir := clustertest.ReplicaDir(2, "t-0")
		r.MustMaintain()
		require.NoError(t, r.Close())
		before := clustertest.Snapshot(t, r.Disk, dir)
		r.Use(partlogtest.New(t, r.Options))
		r.Set("gone", "other=1")
		r.MustMaintain()
		r.Idle(3 * time.Hour)
		require.Empty(t, clustertest.DamageIn(t, r.Cluster.Cluster))
		whileClosed(r, func() { // as an earlier release left an outdated replica that it let catch up
			for path, data := range before {
				if filepath.Base(path)[:10] == "0000000000" && filepath.Base(path)[19] == '0' {
					require.NoError(t, vfs.WriteFile(r.Disk, path, []byte(data)))
				}
			}
		})
		require.Contains(t, r.Held(2, "t-0"), "0:gone=1")
		require.Equal(t, []string{"broker-2/t-0/00000000000000000000.log offset 0"}, clustertest.DamageIn(t, r.Cluster.Cluster))
	})
}

// copyLive copies a folder as tar does, in any order, while between lets the cluster go on.
func copyLive(t *testing.T, from, to *vfs.Mem, dir string, dice *rand.Rand, between func()) {
	entries, _ := from.List(dir)
	require.NoError(t, vfs.MkdirAll(to, dir))
	dice.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
	for _, e := range entries {
		between()
		if path := filepath.Join(dir, e.Name); e.Dir {
			copyLive(t, from, to, path, dice, between)
		} else if data, err := vfs.ReadFile(from, path, 1<<30); err == nil && e.Name != "headroom" { // it may have gone meanwhile
			require.NoError(t, vfs.WriteFile(to, path, data))
		}
	}
}

func TestRepairLeavesEveryPartitionOfALiveCopyWritable(t *testing.T) {
	for seed := range uint64(40) {
		dice := rand.New(rand.NewPCG(seed, 0))
		cfg := partlog.TopicConfig{SegmentBytes: []int64{300, 2000, 0}[seed%3], MinISR: 1 + dice.IntN(3)}
		if seed%4 == 3 {
			cfg.SegmentBytes, cfg.MaxBytes = 1000, 4000
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			clustertest.WithTopicRig(t, clustertest.ThreeBrokers, cfg, func(t *testing.T, r *rig) {
				written, copied := 0, vfs.NewMem()
				write := func() {
					for range dice.IntN(3) {
						clustertest.Put(t, r.Partition, strconv.Itoa(written))
						written++
					}
				}
				for written < 10 {
					write()
				}
				r.Seek("g", 1)
				before := written
				copyLive(t, r.Disk, copied, clustertest.MemDir, dice, func() {
					if written < 150 {
						write()
					}
					if seed%2 == 1 && dice.IntN(20) == 0 {
						r.Lead(dice.IntN(3))
					}
				})

				c, began := clustertest.OpenOn(t, copied, partlog.Options{}), time.Now()
				lost, err := c.Repair(t.Context())
				require.NoError(t, err)
				require.Less(t, time.Since(began), 30*time.Second)
				p := clustertest.PartitionOf(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), 0)
				values := clustertest.ValuesOf(t, p)
				first, end, err := p.Offsets(t.Context())
				require.NoError(t, err)
				for offset := first; offset < max(end, int64(before)); offset++ {
					named := slices.ContainsFunc(lost, func(g partlog.Gap) bool { return g.Topic == "t" && g.From <= offset && offset < g.To })
					require.NotEqual(t, named, slices.Contains(values, fmt.Sprint(offset)), "offset %d; lost %v", offset, lost)
				}
				clustertest.Put(t, p, "more")
				require.NoError(t, c.SeekGroup(t.Context(), "g", "t", partlog.Latest()))
				time.Sleep(time.Minute)
				require.Zero(t, c.Stats().UnderReplicated)
				require.Empty(t, clustertest.DamageIn(t, c))
			})
		})
	}
}

func TestRepairOfALiveCopyWithJournalsNamesEachPartitionThatLostRecords(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			withJournals(t, partlog.Options{Brokers: 1 + 2*int(seed%2)}, 3, func(t *testing.T, r *journaledRounds) {
				dice, copied, before := rand.New(rand.NewPCG(seed, 0)), vfs.NewMem(), r.written
				copyLive(t, r.Disk, copied, clustertest.MemDir, dice, func() {
					if dice.IntN(3) == 0 {
						r.write()
					}
				})
				c := clustertest.OpenOn(t, copied, partlog.Options{})
				lost, err := c.Repair(within(t, 30*time.Second))
				require.NoError(t, err)
				topic := clustertest.Must(c.Topic("t"))
				values := clustertest.ValuesOf(t, topic)
				require.Subset(t, values, clustertest.Numbered(0, before))
				for n := range r.partitions {
					p := clustertest.PartitionOf(t, topic, n)
					for offset := range clustertest.Put(t, p, "more")[0].Offset {
						named := slices.ContainsFunc(lost, func(g partlog.Gap) bool { return g.Partition == n && g.From <= offset && offset < g.To })
						require.NotEqual(t, named, slices.Contains(values, fmt.Sprint(int(offset)*r.partitions+n)), "%d at %d; lost %v", n, offset, lost)
					}
				}
				time.Sleep(time.Minute)
				require.Empty(t, clustertest.DamageIn(t, c))
			})
		})
	}
}

// A parrot keeps the first reply with batches, and once armed gives it in place of the next such reply.
type parrot struct {
	kept  atomic.Pointer[replica.FetchReply]
	armed atomic.Bool
}

func (p *parrot) Fetch(ctx context.Context, leader replica.Source, request replica.FetchRequest) (replica.FetchReply, error) {
	reply, err := leader.Fetch(ctx, request)
	if len(reply.Chunk.Batches) > 0 && !p.kept.CompareAndSwap(nil, &reply) && p.armed.Swap(false) {
		return *p.kept.Load(), nil
	}
	return reply, err
}

func TestAReplyToAnotherFetchIsIgnored(t *testing.T) {
	for name, other := range map[string]func(*rig) *partlog.Partition{
		"a deleted topic's": func(r *rig) *partlog.Partition {
			require.NoError(r.T, r.DeleteTopic(r.T.Context(), "t"))
			r.Use(r.Cluster)
			return r.Partition
		},
		"another partition's": func(r *rig) *partlog.Partition { return clustertest.PartitionOf(r.T, r.Topic, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			wire := &parrot{}
			clustertest.WithTopicRig(t, partlog.Options{Brokers: 2, Replicator: wire}, partlog.TopicConfig{Partitions: 2, Replicas: 2}, func(t *testing.T, r *rig) {
				clustertest.Put(t, r.Partition, "old")
				p := other(r)
				wire.armed.Store(true)
				at := clustertest.Put(t, p, "new")[0]
				require.False(t, wire.armed.Load())
				for broker := range 2 {
					require.Equal(t, []string{"0:=new"}, r.Held(broker, fmt.Sprint("t-", at.Partition)))
				}
			})
		})
	}
}
