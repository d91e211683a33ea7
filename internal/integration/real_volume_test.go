//go:build realvolume

package integration_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

// A volume is a folder on a small file system that .ci/volume has mounted, and that nothing else uses.
type volume string

func smallVolume(t *testing.T) volume {
	mount := os.Getenv("PARTLOG_VOLUME")
	require.NotEmpty(t, mount, "run .ci/volume")
	dir, err := os.MkdirTemp(mount, "")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.WriteFile(filepath.Join(dir, "filler"), make([]byte, 4<<20), 0o600))
	return volume(dir)
}

func (v volume) open(t *testing.T) *partlog.Cluster {
	return clustertest.OpenDir(t, filepath.Join(string(v), "data"), partlog.Options{})
}

// fill takes every block that is left, as another program might.
func (v volume) fill(t *testing.T) {
	f, err := os.OpenFile(filepath.Join(string(v), "filler"), os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	for block := make([]byte, 1<<10); err == nil; {
		_, err = f.Write(block)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.NoError(t, f.Close())
}

func (v volume) free(t *testing.T) {
	require.NoError(t, os.Truncate(filepath.Join(string(v), "filler"), 0))
}

// produceUntilFull returns the acknowledged values, after those that were there.
func produceUntilFull(t *testing.T, p *partlog.Partition, acked []string) []string {
	for {
		value := fmt.Sprintf("%03000d", len(acked))
		if _, err := p.Produce(t.Context(), clustertest.WithValues(value)...); err != nil {
			require.ErrorIs(t, err, partlog.ErrDiskFull)
			require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
			return acked
		}
		acked = append(acked, value)
	}
}

func TestRealVolumeThatIsFullOpensReadsCommitsDeletesAndResumes(t *testing.T) {
	for name, cfg := range map[string]partlog.TopicConfig{
		"synced":         {SegmentBytes: 1 << 20},
		"lazy":           {SegmentBytes: 1 << 20, Sync: partlog.SyncNever()},
		"small segments": {SegmentBytes: 64 << 10, Sync: partlog.SyncNever()},
		"one segment":    {Sync: partlog.SyncNever()},
	} {
		t.Run(name, func(t *testing.T) {
			v, ctx := smallVolume(t), t.Context()
			c := v.open(t)
			p := clustertest.PartitionOf(t, clustertest.EnsureTopic(t, c, "t", cfg), 0)
			acked := produceUntilFull(t, p, nil)
			require.Greater(t, len(acked), 1000)
			v.fill(t)
			require.NoError(t, c.SeekGroup(ctx, "g", "t", partlog.AtOffset(10)))
			reopen := func() {
				require.NoError(t, c.Close())
				c = v.open(t)
				p = clustertest.PartitionOf(t, clustertest.EnsureTopic(t, c, "t", cfg), 0)
				require.Equal(t, acked, clustertest.ValuesOf(t, p))
				require.Equal(t, acked, clustertest.ValuesFrom(t, p, partlog.AtTime(time.Unix(1, 0))))
				require.Equal(t, acked[500:], clustertest.ValuesFrom(t, p, partlog.AtOffset(500)))
			}
			reopen()
			require.NoError(t, c.SeekGroup(ctx, "g", "t", partlog.AtOffset(20)))
			v.fill(t) // this takes the headroom too
			reopen()
			offsets, err := c.GroupOffsets(ctx, "g")
			require.NoError(t, err)
			require.EqualValues(t, 20, offsets[0].Committed)

			acked = produceUntilFull(t, p, acked)
			v.free(t)
			before := len(acked)
			acked = produceUntilFull(t, p, acked)
			require.Greater(t, len(acked), before+1000, "writes resume once there is room")
			require.Equal(t, acked, clustertest.ValuesOf(t, p))

			v.fill(t)
			require.NoError(t, p.DeleteBefore(ctx, int64(len(acked))))
			require.NoError(t, c.Maintain(ctx))
			require.EqualValues(t, len(acked), clustertest.Put(t, p, "last")[0].Offset)
			damage, err := c.Verify(ctx)
			require.NoError(t, err)
			require.Empty(t, damage)
		})
	}
}
