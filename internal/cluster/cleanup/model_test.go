package cleanup_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

const modelMaxAge = 20 * time.Hour

// A cleanupModel is a map from each key to its last change, which holds until the start passes it.
type cleanupModel struct {
	*clustertest.TopicRig
	random  *rand.Rand
	last    map[string]partlog.Record
	written []time.Time // by offset
	deleted int64       // the greatest DeleteBefore
	down    int         // -1: none
}

func TestReplayEqualsAMapThroughCleanUpAndFaults(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			o := partlog.Options{Brokers: 3, MaxDiskBytes: int64(seed%2) << 22}
			cfg := partlog.TopicConfig{Compact: true, TombstoneAge: time.Hour, MaxAge: modelMaxAge, SegmentBytes: 100 << random.IntN(5)}
			clustertest.WithTopicRig(t, o, cfg, func(t *testing.T, r *clustertest.TopicRig) {
				m := &cleanupModel{TopicRig: r, random: random, last: map[string]partlog.Record{}, down: -1}
				for range 150 {
					m.step()
					m.check()
				}
				m.revive()
				for broker := range 3 {
					m.Lead(broker)
					m.check()
				}
				m.Idle(2 * modelMaxAge)
				m.RequireEverywhere()
			})
		})
	}
}

func (m *cleanupModel) step() {
	switch roll := m.random.IntN(100); {
	case roll < 55:
		m.produce()
	case roll < 62:
		m.MustMaintain()
	case roll < 76:
		time.Sleep(time.Duration(m.random.Int64N(int64(4 * time.Hour))))
	case roll < 78:
		m.deleted = max(m.deleted, m.random.Int64N(int64(len(m.written))+1))
		require.NoError(m.T, m.Partition.DeleteBefore(m.T.Context(), m.deleted))
	case roll < 88 && m.down < 0:
		m.down = m.random.IntN(3)
		m.Crash(m.down)
	case roll < 88:
		m.revive()
	case roll < 91:
		m.Reopen()
		m.down = -1
	case roll < 94:
		m.Use(m.PowerCut())
		m.down = -1
	default:
		m.cutPowerWhileCleaning()
	}
}

func (m *cleanupModel) revive() {
	if m.down >= 0 {
		m.Restart(m.down)
	}
	m.down = -1
}

// cutPowerWhileCleaning loses any part of what was not synced, at any disk call.
func (m *cleanupModel) cutPowerWhileCleaning() {
	m.Idle(0)
	calls, losses := make(chan struct{}, m.random.IntN(80)), rand.New(rand.NewPCG(m.random.Uint64(), 0))
	cut := make(chan struct{}, 1)
	m.Disk.Intercept(func(vfs.Call) error {
		select {
		case calls <- struct{}{}:
		default:
			select {
			case cut <- struct{}{}:
				m.Disk.PowerCut(clustertest.MemDir, losses)
			default:
			}
		}
		return nil
	})
	_ = m.Maintain(m.T.Context()) // its disk may be gone
	_ = m.Close()
	m.Disk.Intercept(nil)
	m.Disk.Revive(clustertest.MemDir)
	m.Reopen()
	m.down = -1
}

func (m *cleanupModel) produce() {
	records := make([]partlog.Record, 1+m.random.IntN(4))
	for i := range records {
		records[i].Key = fmt.Append(nil, m.random.IntN(12))
		if m.random.IntN(4) > 0 {
			records[i].Value = fmt.Append(nil, m.random.Uint32())
		}
	}
	locations, err := m.Partition.Produce(m.T.Context(), records...)
	require.NoError(m.T, err)
	for i, r := range records {
		require.EqualValues(m.T, len(m.written), locations[i].Offset)
		r.Location = locations[i]
		m.last[string(r.Key)], m.written = r, append(m.written, time.Now())
	}
}

func (m *cleanupModel) check() {
	m.Idle(0)
	first, next, err := m.Partition.Offsets(m.T.Context())
	require.NoError(m.T, err)
	require.EqualValues(m.T, len(m.written), next)
	require.GreaterOrEqual(m.T, first, m.deleted)
	if first > m.deleted {
		require.GreaterOrEqual(m.T, time.Since(m.written[first-1]), modelMaxAge, "offset %d went early", first-1)
	}

	want, got := map[string]string{}, map[string]string{}
	for key, r := range m.last {
		if r.Offset >= first && r.Value != nil {
			want[key] = clustertest.ChangeText(r)
		}
	}
	for r, err := range m.Partition.Read(m.T.Context(), partlog.Earliest()) {
		require.NoError(m.T, err)
		require.LessOrEqual(m.T, time.Since(m.written[r.Offset]), 2*modelMaxAge, "offset %d stays late", r.Offset)
		if got[string(r.Key)] = clustertest.ChangeText(r); r.Value == nil {
			delete(got, string(r.Key))
		}
	}
	require.Equal(m.T, want, got)
	for _, key := range slices.Sorted(maps.Keys(m.last)) {
		value := "-"
		if want[key] != "" {
			value = string(m.last[key].Value)
		}
		require.Equal(m.T, value, m.Lookup(key), "key %s", key)
	}
}
