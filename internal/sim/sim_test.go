package sim

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	firstSeed = flag.Uint64("sim.first", 1, "the first seed; 0 picks one at random")
	seedCount = flag.Int("sim.seeds", 15, "how many seeds to run")
	duration  = flag.Duration("sim.for", 0, "run seeds for this long, however many that is")
)

const (
	mostFailures = 5
	// spinLimit is in seconds of real time. Virtual time stands still while a goroutine spins or waits for a mutex.
	spinLimit = 120
)

func TestSimulationKeepsEveryPromise(t *testing.T) {
	t.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1")
	first, began := startingSeed(), time.Now()
	total, seeds, failures := tally{}, 0, 0
	for ; failures < mostFailures && (seeds < *seedCount && *duration == 0 || time.Since(began) < *duration); seeds++ {
		if seed := first + uint64(seeds); !simulate(t, randomPlan(seed), total) || !simulateOutbox(t, seed, total) {
			failures++
		}
	}
	t.Logf("%d seeds from %d in %v\n%s", seeds, first, time.Since(began).Round(time.Millisecond), total)
	if seeds >= 100 && !t.Failed() {
		for _, name := range []string{restoredAndRunOn, groupsResumed, keysChecked, journalWraps, journalReplays, outboxFilled, outboxLetter, noticesResumed} {
			require.Positive(t, total[name], name)
		}
		for _, f := range everyFault {
			require.Positive(t, total["fault: "+f.name], f.name)
		}
		require.True(t, seeds < 400 || total[replyAcrossTopics] > 0, replyAcrossTopics)
	}
}

func TestAThousandFailoversLoseAndRepeatNothing(t *testing.T) {
	for _, name := range []string{"direct", "unreliable JSON replicator"} {
		t.Run(name, func(t *testing.T) {
			p, total := failoverPlan(startingSeed()), tally{}
			p.unreliableWire = name != "direct"
			if simulate(t, p, total) {
				t.Logf("\n%s", total)
				require.Positive(t, total["aimed at the controller"])
				require.Greater(t, total["records acknowledged"], 10*p.faults)
			}
		})
	}
}

func startingSeed() uint64 {
	if *firstSeed == 0 {
		return rand.Uint64N(1 << 40)
	}
	return *firstSeed
}

// simulate runs one plan in a bubble of its own, and adds its counts to total.
func simulate(t *testing.T, p plan, total tally) bool {
	h := &history{counts: tally{}}
	report := func() string {
		return fmt.Sprintf("%s\nseed %d (-sim.first %[2]d -sim.seeds 1): %s", h, p.seed, h.failure())
	}
	ended := make(chan struct{})
	defer close(ended)
	go func() { // a slow run is not a stuck one as long as its history grows, and a suspended process misses its seconds
		for still, before := 0, 0; still < spinLimit; still++ {
			select {
			case <-ended:
				return
			case <-time.After(time.Second):
			}
			if now := h.length(); now != before {
				still, before = 0, now
			}
		}
		h.failf("virtual time stands still\n%s", stacks())
		fmt.Fprintln(os.Stderr, report())
		panic("the simulation is stuck")
	}()
	func() {
		defer func() {
			if stuck := recover(); stuck != nil { // synctest's, for goroutines that outlive the bubble
				h.failf("%v\n%s", stuck, stacks())
			}
		}()
		// The label puts the seed in the traceback of a panic.
		pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(p.seed)), func(context.Context) {
			synctest.Test(t, func(t *testing.T) { newWorld(t, p, h).run() })
		})
	}()
	if h.failed() {
		t.Error(report())
		return false
	}
	for name, n := range h.counts {
		total[name] += n
	}
	return true
}

func stacks() string {
	text := make([]byte, 4<<20)
	return string(text[:runtime.Stack(text, true)])
}

// A tally says how often each thing happened.
type tally map[string]int

func (t tally) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(t)) {
		fmt.Fprintf(&text, "%10d  %s\n", t[name], name)
	}
	return text.String()
}
