package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

const (
	churnMembers    = 50
	churnPartitions = 64
	churnPatience   = 2 * time.Second // both MaxPollTime and Drain
)

// churnLedger checks each record as a member works on it.
type churnLedger struct {
	t       *testing.T
	mu      sync.Mutex
	working map[*churnJob]struct{}
	handled map[partlog.Location]int
	before  map[partlog.Location]partlog.Location // the key's previous record
}

// churnMember polls by itself or calls Consume.
type churnMember struct {
	leave       context.CancelFunc
	hang, crash atomic.Bool // at its next record
}

// churnJob is work under way. Its member owns the partition until ctx ends, as it does after Drain.
type churnJob struct {
	ctx       context.Context
	member    *churnMember
	partition int
}

func (l *churnLedger) work(ctx context.Context, m *churnMember, r partlog.Record) {
	job := &churnJob{ctx, m, r.Partition}
	l.mu.Lock()
	for other := range l.working {
		if other.partition == r.Partition && other.ctx.Err() == nil && ctx.Err() == nil {
			assert.Same(l.t, m, other.member, "partition %d has two owners", r.Partition)
		}
	}
	l.working[job] = struct{}{}
	if previous, ok := l.before[r.Location]; ok {
		assert.Positive(l.t, l.handled[previous], "%v overtook %v", r.Location, previous)
	}
	l.mu.Unlock()
	time.Sleep(time.Duration(1+r.Offset*7%40) * time.Millisecond)
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.working, job)
	l.handled[r.Location]++
}

func (m *churnMember) poll(ctx context.Context, r *clustertest.GroupRig, l *churnLedger, faults bool) {
	c, err := r.NewConsumer(context.WithoutCancel(ctx), partlog.ConsumerConfig{Group: "g", Topics: clustertest.OnJobs.Topics, MaxPollTime: churnPatience})
	if !assert.NoError(r.T, err) {
		return
	}
	for {
		records, err := c.Poll(ctx, 8)
		if err != nil {
			assert.ErrorIs(r.T, err, context.Canceled)
			assert.NoError(r.T, c.Close())
			return
		}
		for _, job := range records {
			l.work(r.T.Context(), m, job)
		}
		if m.crash.Load() {
			return
		}
		if m.hang.Swap(false) {
			time.Sleep(3 * churnPatience)
			assert.ErrorIs(r.T, c.Commit(r.T.Context()), partlog.ErrFenced)
		} else if err := c.Commit(r.T.Context()); !faults {
			assert.NoError(r.T, err)
		}
	}
}

func (m *churnMember) consume(ctx context.Context, r *clustertest.GroupRig, l *churnLedger) {
	g := clustertest.OnJobs
	g.Workers, g.Drain = 3, churnPatience
	err := r.Consume(ctx, g, func(ctx context.Context, job partlog.Record) error {
		if m.crash.Load() {
			return partlog.Permanent(clustertest.ErrPoison)
		}
		if m.hang.Swap(false) {
			time.Sleep(3 * churnPatience)
			return errors.New("timed out")
		}
		l.work(ctx, m, job)
		return nil
	})
	if !m.crash.Load() {
		assert.NoError(r.T, err)
	}
}

// churn produces for half a minute while members come and go, and returns how often each record was handled.
func churn(t *testing.T, r *clustertest.GroupRig, seed uint64, faults bool) map[partlog.Location]int {
	rnd := rand.New(rand.NewPCG(seed, 0))
	ledger := &churnLedger{t: t, working: map[*churnJob]struct{}{}, handled: map[partlog.Location]int{}, before: map[partlog.Location]partlog.Location{}}
	var running sync.WaitGroup
	join := func() *churnMember {
		ctx, leave := context.WithCancel(t.Context())
		m := &churnMember{leave: leave}
		if rnd.IntN(2) == 0 {
			running.Go(func() { m.poll(ctx, r, ledger, faults) })
		} else {
			running.Go(func() { m.consume(ctx, r, ledger) })
		}
		return m
	}
	var members, doomed []*churnMember
	for range churnMembers {
		members = append(members, join())
	}

	newest, produced, down := map[string]partlog.Location{}, 0, -1
	for step := range 150 {
		records := make([]partlog.Record, 30)
		base := rnd.IntN(300)
		for i := range records {
			records[i].Key = fmt.Append(nil, (base+rnd.IntN(12))%300)
		}
		locations, err := r.Produce(t.Context(), "jobs", records...)
		require.NoError(t, err)
		produced += len(records)
		ledger.mu.Lock()
		for i, at := range locations {
			if previous, ok := newest[string(records[i].Key)]; ok {
				ledger.before[at] = previous
			}
			newest[string(records[i].Key)] = at
		}
		ledger.mu.Unlock()

		i := rnd.IntN(len(members))
		switch event := rnd.IntN(4); {
		case faults && event == 0:
			members[i].hang.Store(true)
		case faults && event == 1:
			members[i].crash.Store(true)
			doomed, members[i] = append(doomed, members[i]), join()
		default:
			members[i].leave()
			members[i] = join()
		}
		if faults && step%25 == 5 {
			down = rnd.IntN(3)
			r.Crash(down)
		} else if faults && step%25 == 15 {
			r.Restart(down)
		}
		time.Sleep(time.Duration(rnd.IntN(100)) * time.Millisecond)
	}

	time.Sleep(2 * time.Minute)
	offsets, err := r.GroupOffsets(t.Context(), "g")
	require.NoError(t, err)
	for _, m := range slices.Concat(members, doomed) {
		m.leave()
	}
	running.Wait()
	for _, o := range offsets {
		require.Equal(t, o.End, o.Committed, "partition %d has not settled", o.Partition)
	}
	require.Equal(t, produced, len(ledger.handled))
	return ledger.handled
}

func TestCleanJoinsAndLeavesRepeatNoRecord(t *testing.T) {
	for seed := range uint64(2) {
		clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: churnPartitions}, func(t *testing.T, r *clustertest.GroupRig) {
			for at, times := range churn(t, r, seed, false) {
				require.Equal(t, 1, times, "seed %d: %v", seed, at)
			}
		})
	}
}

func TestGroupLosesNothingWhileMembersHangAndCrashAndBrokersFail(t *testing.T) {
	for seed := range uint64(2) {
		clustertest.WithGroupRig(t, partlog.Options{Brokers: 3}, partlog.TopicConfig{Partitions: churnPartitions}, func(t *testing.T, r *clustertest.GroupRig) {
			repeated := 0
			for _, times := range churn(t, r, seed, true) {
				repeated += times - 1
			}
			require.Positive(t, repeated, "seed %d: the faults had no effect", seed)
		})
	}
}
