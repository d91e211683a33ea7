package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/replica"
)

// patience is how long, in virtual time, a call may take once the faults that block it have ended.
const patience = 5 * time.Minute

// A world is one run. Its own goroutine hands out the work and makes the faults, one after another.
type world struct {
	*model
	plan
	t          *testing.T
	dice       dice
	disk       *disk
	goroutines int // before the cluster was opened

	generations []int64 // of each broker's journal, when last looked at

	topics  []*topic // the model's lock guards this
	life    *life
	closing atomic.Bool  // from Close until the next Open
	down    []bool       // by broker
	guests  atomic.Int64 // backups and read-only clusters, whose files are open too
	menders []func()     // each ends a fault early
}

// A life is the cluster from one Open to its end, with its clients.
type life struct {
	*partlogtest.Cluster
	wire    *wire
	over    context.Context // ends the clients' pauses; Close alone must end their calls
	end     context.CancelFunc
	actors  sync.WaitGroup
	queues  []chan func()
	pending atomic.Int64              // operations
	handles map[*topic]*partlog.Topic // the model's lock guards this
}

func newWorld(t *testing.T, p plan, h *history) *world {
	w := &world{model: &model{history: h, cuts: make([]tick, p.brokers)}, plan: p, t: t, dice: newDice(p.seed, 1)}
	w.disk, w.goroutines = newDisk(w.model, w.dice.fork(), p.slowCalls), runtime.NumGoroutine()
	w.down, w.generations = make([]bool, p.brokers), make([]int64, p.brokers)
	h.notef("%d brokers, %d clients, MaxOpenFiles %d, MaxDiskBytes %d, unreliable wire %t",
		p.brokers, p.clients, p.maxOpenFiles, p.maxDiskBytes, p.unreliableWire)
	for i, c := range p.topics {
		w.topics = append(w.topics, w.newTopic(topicName(i), c))
		h.notef("t%d: %+v", i, c)
	}
	return w
}

func (w *world) run() {
	w.mustOpen()
	for !w.failed() && (w.sum("operation: ") < w.operations || w.sum("fault: ") < w.faults) {
		w.step()
	}
	if !w.failed() {
		w.finish()
	}
	w.mend()
	if w.life != nil {
		_ = w.close() // the run has failed already
	}
}

func (w *world) step() {
	d := w.dice.fork()
	if wire := w.life.wire; wire != nil {
		wire.mend(false)
	}
	w.dispatch(d, w.burst)
	w.inspect(d, 10*time.Millisecond)
	time.Sleep(d.between(10*time.Microsecond, 10*time.Millisecond))
	w.countWraps()
	pick(d, w.faultMix...).make(w, d)
	if w.failed() {
		return
	}
	w.dispatch(d, w.burst/3)
	time.Sleep(d.between(time.Millisecond, 30*time.Second))
	w.ensureTopics()
	w.checkLimits()
	if d.oneIn(max(w.faults/4, 8)) {
		w.audit()
	}
}

// refusal is what partlogtest would have failed the test for.
type refusal struct{ error }

// lenient lets partlogtest's calls fail, as they will on a failing disk.
type lenient struct{ testing.TB }

func (lenient) Cleanup(func()) {}

func (lenient) Fatalf(format string, args ...any) { panic(refusal{fmt.Errorf(format, args...)}) }

// call fails the run if f panics or hangs. It returns what partlogtest would have failed the test for, if anything.
func (w *world) call(what string, f func()) error {
	done := make(chan error, 1)
	go func() {
		defer func() {
			thrown := recover()
			refused, ok := thrown.(refusal)
			if thrown != nil && !ok {
				w.failf("%s panics: %v\n%s", what, thrown, stacks())
			}
			done <- refused.error
		}()
		f()
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		w.failf("%s does not end\n%s", what, stacks())
		return errors.New("stuck")
	}
}

// eventually polls until amiss describes no problem, and fails the run if that takes too long.
func (w *world) eventually(amiss func() string) bool {
	for pause, began := time.Millisecond, time.Now(); !w.failed(); pause = min(2*pause, 5*time.Second) {
		what := amiss()
		if what == "" {
			return true
		}
		if time.Since(began) > patience {
			w.failf("long after the faults, %s\n%s", what, stacks())
		}
		time.Sleep(pause)
	}
	return false
}

func (w *world) open() error {
	w.closing.Store(false)
	l := &life{handles: map[*topic]*partlog.Topic{}}
	l.over, l.end = context.WithCancel(context.Background())
	o := partlog.Options{
		Brokers: w.brokers, MaxOpenFiles: w.maxOpenFiles, MaxDiskBytes: w.maxDiskBytes,
		FS: w.disk.Mem, Logger: slog.New(slog.NewTextHandler(replayCounter{w.history}, &terse)),
	}
	if w.unreliableWire {
		l.wire = &wire{history: w.history, life: l.over, dice: w.dice.fork(), replies: map[route]replica.FetchReply{}}
		o.Replicator = l.wire
	}
	err := w.call("Open", func() { l.Cluster = partlogtest.New(lenient{w.t}, o) })
	w.notef("Open: %v", err)
	if err != nil || w.failed() {
		l.end()
		w.checkNothingRemains(l)
		return err
	}
	w.life = l
	limitJournals(l.Cluster.Cluster, w.journalBytes())
	for b := range w.brokers {
		w.down[b] = false
	}
	return nil
}

var terse = slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return a
}}

func (w *world) mustOpen() {
	if err := w.open(); err != nil {
		w.failf("a sound disk does not open: %v", err)
	}
	if !w.failed() {
		w.ensureTopics()
		w.startClients()
	}
}

func (w *world) close() (err error) {
	l := w.life
	w.life = nil
	w.closing.Store(true)
	closed := make(chan error, 1)
	if w.call("Close", func() { closed <- l.Close() }) == nil && !w.failed() {
		err = <-closed
	}
	w.notef("Close: %v", err)
	l.end()
	_ = w.call("a call on a closed cluster", l.actors.Wait) // it has failed the run
	w.mend()
	w.checkNothingRemains(l)
	return err
}

func (w *world) checkNothingRemains(l *life) {
	synctest.Wait()
	w.eventually(func() string {
		if l.wire != nil && l.wire.calls.Load() > 0 {
			return "a fetch goes on after Close"
		}
		return ""
	})
	synctest.Wait()
	if files, mappings := w.disk.Handles(); files+mappings > 0 {
		w.failf("%d files and %d mappings remain", files, mappings)
	}
	// The count includes goroutines outside the bubble. The bubble has three: its root, its test and this one's caller.
	if runtime.NumGoroutine() > w.goroutines {
		all := stacks()
		header, _, _ := strings.Cut(all, "\n")
		_, bubble, _ := strings.Cut(header, "synctest bubble ")
		bubble = bubble[:strings.IndexAny(bubble, " ,]")+1]
		if strings.Count(all, "synctest bubble "+bubble) > 3 {
			w.failf("goroutines remain\n%s", all)
		}
	}
}

// tolerate is tolerateSince for the world's own goroutine, whose calls never overlap the end of an excuse.
func (w *world) tolerate(what string, err error, others ...error) {
	w.tolerateSince(w.begin(), what, err, others...)
}

// tolerateSince fails the run unless err is nil, one of the others, or explained by a fault that was not over at asked.
func (w *world) tolerateSince(asked tick, what string, err error, others ...error) {
	if err == nil {
		return
	}
	if errors.Is(err, partlog.ErrCorrupt) || strings.Contains(err.Error(), partlog.ErrCorrupt.Error()) {
		w.failf("%s: no harm excuses %v", what, err)
	}
	if w.closing.Load() {
		others = append(others, partlog.ErrClosed, context.Canceled)
	}
	w.locked(func() {
		if w.maxDiskBytes > 0 || w.diskFull > asked {
			others = append(others, partlog.ErrDiskFull)
		}
	})
	// Some errors keep only the text of their cause, and so does partlogtest.
	for _, known := range append(others, errInjected, errKilled, context.DeadlineExceeded, partlog.ErrNotEnoughReplicas) {
		if errors.Is(err, known) || strings.Contains(err.Error(), known.Error()) {
			return
		}
	}
	w.failf("%s: no fault explains %v", what, err)
}

var errKilled = errors.New("the process was killed")
