package clustertest

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/vfs"
)

var EightValues = strings.Fields("value-0 value-1 value-2 value-3 value-4 value-5 value-6 value-7")

// EightBatches leaves a closed cluster whose topic "t" has two batches a segment on each broker, and a group at 5.
func EightBatches(t *testing.T, brokers int) *vfs.Mem {
	disk := vfs.NewMem()
	c := OpenOn(t, disk, partlog.Options{Brokers: brokers})
	PutEach(t, EnsureTopic(t, c, "t", partlog.TopicConfig{SegmentBytes: 200}), EightValues...)
	require.NoError(t, c.SeekGroup(t.Context(), "billing", "t", partlog.AtOffset(5)))
	synctest.Wait()
	require.NoError(t, c.Close())
	return disk
}

// DamageIn lists what Verify finds, as "file offset n".
func DamageIn(t *testing.T, c *partlog.Cluster) (found []string) {
	t.Helper()
	damage, err := c.Verify(t.Context())
	require.NoError(t, err)
	for _, d := range damage {
		require.ErrorIs(t, d.Err, partlog.ErrCorrupt)
		found = append(found, fmt.Sprint(strings.TrimPrefix(filepath.ToSlash(d.File), MemDir+"/"), " offset ", d.Offset))
	}
	return found
}

// TwoShrinkableReplicas has the topic of EightBatches, which may be moved to one broker.
func TwoShrinkableReplicas(t *testing.T) (*vfs.Mem, *partlog.Cluster) {
	disk := EightBatches(t, 2)
	c := OpenOn(t, disk, partlog.Options{})
	require.NoError(t, c.AlterTopic(t.Context(), "t", func(cfg *partlog.TopicConfig) { cfg.MinISR = 1 }))
	return disk, c
}

// MoveAtEachCall runs check on a read-only cluster once for each disk call that it makes to broker from's replica of "t-0".
// At that call the writer moves the partition to broker to. It starts on replicas, or on both brokers if that is nil.
func MoveAtEachCall(t *testing.T, replicas []int, from, to int, check func(t *testing.T, readOnly *partlog.Cluster, call int64)) {
	synctest.Test(t, func(t *testing.T) {
		for n, reached := int64(1), true; reached; n++ {
			disk, c := TwoShrinkableReplicas(t)
			if replicas != nil {
				require.NoError(t, c.Reassign(t.Context(), "t", 0, replicas))
			}
			readOnly := OpenOn(t, disk, partlog.Options{ReadOnly: true})
			var calls atomic.Int64
			disk.Intercept(func(call vfs.Call) error {
				if strings.HasPrefix(filepath.ToSlash(call.Path), ReplicaDir(from, "t-0")) && calls.Add(1) == n {
					reached = true
					return c.Reassign(t.Context(), "t", 0, []int{to})
				}
				return nil
			})
			reached = false
			check(t, readOnly, n)
			disk.Intercept(nil)
			require.NoError(t, errors.Join(readOnly.Close(), c.Close()))
		}
	})
}
