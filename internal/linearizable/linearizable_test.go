package linearizable

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

const keys, clients, callsEach = 4, 5, 30

// values has each key's value. 0 is none, and no other is written twice.
type values [keys]int

// A call expects some values, and then writes others. A Lookup only expects, and a Produce only writes.
type call struct {
	expects map[int]int
	writes  map[int]int
}

type outcome int

const (
	done outcome = iota
	conflict
	unknown
)

func step(state values, c call, result outcome) []values {
	holds := true
	for key, value := range c.expects {
		holds = holds && state[key] == value
	}
	next := state
	for key, value := range c.writes {
		next[key] = value
	}
	switch {
	case result == unknown && holds:
		return []values{state, next}
	case result == done && holds:
		return []values{next}
	case result != done && !holds:
		return []values{state}
	}
	return nil
}

func linearizable(history []porcupine.Operation) bool {
	model := porcupine.NondeterministicModel{
		Init: func() []any { return []any{values{}} },
		Step: func(state, input, output any) (next []any) {
			for _, v := range step(state.(values), input.(call), output.(outcome)) {
				next = append(next, v)
			}
			return next
		},
	}
	return porcupine.CheckOperations(model.ToModel(), history)
}

// A run is clients that call a cluster whose brokers fail.
type run struct {
	*partlogtest.Cluster
	topic        *partlog.Topic
	clock, value atomic.Int64

	mu      sync.Mutex
	history []porcupine.Operation
	counts  map[outcome]int
}

func (r *run) note(began int64, c call, err error) {
	op := porcupine.Operation{Input: c, Output: done, Call: began, Return: r.clock.Add(1)}
	switch {
	case errors.Is(err, partlog.ErrUnknownOutcome):
		op.Output, op.Return = unknown, math.MaxInt64
	case errors.Is(err, partlog.ErrConflict):
		op.Output = conflict
	case err != nil: // it has had no effect, or a later Lookup finds a value that nobody wrote
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history = append(r.history, op)
	r.counts[op.Output.(outcome)]++
}

func keyOf(n int) []byte { return fmt.Append(nil, "key ", n) }

func (r *run) lookUp(ctx context.Context, key int) (int, partlog.Expect, error) {
	began := r.clock.Add(1)
	found, err := r.topic.Lookup(ctx, keyOf(key))
	if errors.Is(err, partlog.ErrNotFound) {
		err = nil
	}
	value, _ := strconv.Atoi(string(found.Value)) // 0 after a miss
	r.note(began, call{expects: map[int]int{key: value}}, err)
	return value, partlog.Expect{Topic: "t", Key: keyOf(key), Last: found.Location}, err
}

func (r *run) call(ctx context.Context, dice *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, []time.Duration{time.Minute, time.Minute, time.Minute, 5 * time.Millisecond}[dice.IntN(4)])
	defer cancel()
	c, tx := call{map[int]int{}, map[int]int{}}, partlog.Tx{Then: []partlog.Write{{Topic: "t"}}}
	for _, key := range dice.Perm(keys)[:dice.IntN(3)] {
		value, expect, err := r.lookUp(ctx, key)
		if err != nil {
			return
		}
		c.expects[key], tx.If = value, append(tx.If, expect)
	}
	records := &tx.Then[0].Records
	for _, key := range dice.Perm(keys)[:dice.IntN(3)] {
		c.writes[key] = int(r.value.Add(1))
		*records = append(*records, partlog.Record{Key: keyOf(key), Value: fmt.Append(nil, c.writes[key])})
	}
	var err error
	began := r.clock.Add(1)
	if len(c.expects) == 0 && len(c.writes) == 1 {
		_, err = r.topic.Produce(ctx, *records...)
	} else {
		_, err = r.Transact(ctx, tx)
	}
	r.note(began, c, err)
}

func (r *run) failOver(dice *rand.Rand, over *atomic.Bool) (failovers int) {
	for ; !over.Load(); failovers++ {
		broker := dice.IntN(3)
		time.Sleep(time.Duration(dice.IntN(30_000)) * time.Microsecond)
		if dice.IntN(3) == 0 {
			resume := r.Stall(broker)
			time.Sleep(time.Duration(dice.IntN(300)) * time.Millisecond)
			resume()
		} else {
			r.Crash(broker)
			r.Restart(broker)
		}
	}
	return failovers
}

func TestHistoriesThroughFailoversAreLinearizable(t *testing.T) {
	counts, failovers := map[outcome]int{}, 0
	for seed := range uint64(30) {
		r := &run{counts: counts}
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			r.Cluster = partlogtest.New(t, partlog.Options{Brokers: 3, FS: disk})
			var err error
			r.topic, err = r.EnsureTopic(t.Context(), "t", partlog.TopicConfig{Partitions: 3, MaxLagTime: 100 * time.Millisecond})
			require.NoError(t, err)
			disk.Intercept(func(call vfs.Call) error { // so that calls overlap
				if call.Op == vfs.OpSync || call.Op == vfs.OpWrite {
					time.Sleep(time.Duration(rand.IntN(300)) * time.Microsecond)
				}
				return nil
			})
			var calling sync.WaitGroup
			var over atomic.Bool
			for client := range uint64(clients) {
				calling.Go(func() {
					dice := rand.New(rand.NewPCG(seed, client))
					for range callsEach {
						r.call(t.Context(), dice)
					}
				})
			}
			go func() {
				calling.Wait()
				over.Store(true)
			}()
			failovers += r.failOver(rand.New(rand.NewPCG(seed, clients)), &over)
		})
		require.True(t, linearizable(r.history), "seed %d: %+v", seed, r.history)
	}
	t.Logf("outcomes %v, %d failovers", counts, failovers)
	require.Greater(t, counts[conflict], 100)
	require.Greater(t, failovers, 60)
}

func TestTheModelRefusesALostUpdate(t *testing.T) {
	first := func(value int) porcupine.Operation {
		return porcupine.Operation{Input: call{map[int]int{0: 0}, map[int]int{0: value}}, Output: done, Call: 1, Return: 2}
	}
	require.True(t, linearizable([]porcupine.Operation{first(1)}))
	require.False(t, linearizable([]porcupine.Operation{first(1), first(2)}))
}
