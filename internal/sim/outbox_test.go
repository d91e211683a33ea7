package sim

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

const (
	// outboxEvery is how many seeds there are for each that also runs an outbox. It needs a cluster of its own, since the
	// world's other topics may rightly keep a budget full for good.
	outboxEvery  = 4
	outboxFilled = "outbox: the budget filled while handlers failed"
	outboxLetter = "outbox: dead letters written as a full budget drained"
)

// An outbox is a queue under a budget. Its handlers fail until the budget is full, and some records fail for good.
type outbox struct {
	*partlogtest.Cluster
	t      *testing.T
	dice   dice
	disk   *vfs.Mem
	budget int64
	online chan struct{}
	stop   func() // ends the group's Consume

	mu     sync.Mutex
	unsent map[string]bool
}

func simulateOutbox(t *testing.T, seed uint64, total tally) bool {
	return seed%outboxEvery != 0 || t.Run(fmt.Sprint("outbox of seed ", seed), func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			total[outboxLetter] += runOutbox(t, newDice(seed, 2))
			total[outboxFilled]++
		})
	})
}

func runOutbox(t *testing.T, d dice) (letters int) {
	brokers := pick(d, 1, 3)
	o := &outbox{t: t, dice: d, disk: vfs.NewMem(), budget: int64(brokers*(256+d.IntN(512))) << 10, online: make(chan struct{}), stop: func() {}, unsent: map[string]bool{}}
	o.Cluster = partlogtest.New(t, partlog.Options{Brokers: brokers, MaxDiskBytes: o.budget, FS: o.disk})
	clustertest.EnsureTopic(t, o, "outbox", partlog.TopicConfig{Partitions: 1 + d.IntN(3), UntilConsumedBy: []string{"g"}})
	if d.oneIn(2) {
		o.consume()
	}
	poison := o.fill()
	o.powerCutOrNot()
	if brokers > 1 && d.oneIn(2) {
		o.Crash(d.IntN(brokers)) // for good
	}
	close(o.online)
	time.Sleep(patience)
	o.stop()

	require.Empty(t, o.unsent, "these were neither sent nor failed")
	require.Zero(t, o.Stats().GroupLag["g"])
	for letter, err := range clustertest.Must(o.Topic("dead")).Read(t.Context(), partlog.Earliest()) {
		require.NoError(t, err)
		delete(poison, string(letter.Key))
		letters++
	}
	require.Empty(t, poison, "these have no dead letter")
	require.LessOrEqual(t, treeSize(o.disk.Clone(), clusterDir), o.budget)
	return letters
}

// fill writes until the smallest record is refused, and returns the keys of those that will fail for good.
func (o *outbox) fill() (poison map[string]bool) {
	poison = map[string]bool{}
	for n, size, failsOneIn := 0, 4<<10, pick(o.dice, 8, 30); size > 200; n++ {
		r := partlog.Record{Key: fmt.Append(nil, n), Value: make([]byte, size/2+o.dice.IntN(size))}
		if n == 0 || o.dice.oneIn(failsOneIn) {
			r.Value[0] = 1
		}
		if _, err := o.Produce(o.t.Context(), "outbox", r); err != nil {
			require.ErrorIs(o.t, err, partlog.ErrDiskFull)
			require.NotErrorIs(o.t, err, partlog.ErrTooLarge)
			size /= 2
		} else if r.Value[0] == 1 {
			poison[string(r.Key)] = true
		} else {
			o.unsent[string(r.Key)] = true
		}
	}
	return poison
}

// powerCutOrNot leaves the group running either way.
func (o *outbox) powerCutOrNot() {
	if o.stop(); o.dice.oneIn(2) {
		o.Cluster = o.PowerCut()
	}
	o.consume()
}

func (o *outbox) consume() {
	ctx, cancel := context.WithCancel(o.t.Context())
	c, ended := o.Cluster, make(chan error, 1)
	g := partlog.GroupConfig{Name: "g", Topics: []string{"outbox"}, DeadLetter: "dead", Workers: pick(o.dice, 1, 4)}
	go func() { ended <- c.Consume(ctx, g, o.handle) }()
	time.Sleep(time.Second)
	o.stop = func() {
		cancel()
		assert.NoError(o.t, <-ended)
	}
}

func (o *outbox) handle(_ context.Context, r partlog.Record) error {
	select {
	case <-o.online:
	default:
		return errors.New("the network is down")
	}
	if r.Value[0] == 1 {
		return partlog.Permanent(clustertest.ErrPoison)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.unsent, string(r.Key))
	return nil
}
