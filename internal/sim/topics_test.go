package sim

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/partlog/partlog"
)

// ensureTopics finishes any deletion that was asked for, and then opens or creates each topic that the clients lack.
func (w *world) ensureTopics() {
	for i, t := range w.topics {
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		w.tolerate("ensure "+t.name, w.ensureTopic(ctx, i))
		cancel()
	}
}

func (w *world) ensureTopic(ctx context.Context, i int) error {
	t, l := w.topics[i], w.life
	if t.doomed {
		err := l.DeleteTopic(ctx, t.name)
		if w.notef("DeleteTopic %s: %v", t.name, err); err != nil && !errors.Is(err, partlog.ErrNotFound) {
			return err
		}
		w.locked(func() { w.topics[i] = w.newTopic(t.name, w.plan.topics[i]) })
		t = w.topics[i]
	}
	if l.handles[t] != nil {
		return nil
	}
	handle, err := l.Topic(t.name)
	w.Lock()
	used := len(t.sent) > 0
	w.Unlock()
	if used && err != nil {
		w.failf("topic %s has vanished: %v", t.name, err)
	} else if !used {
		cfg := w.plan.topics[i]
		if err == nil { // it may have been altered since
			cfg = partlog.TopicConfig{}
		}
		handle, err = l.EnsureTopic(ctx, t.name, cfg)
		w.notef("EnsureTopic %s: %v", t.name, err)
	}
	if err == nil {
		w.locked(func() { l.handles[t] = handle })
		d := w.dice.fork()
		l.actors.Go(func() { w.tail(l, t, handle, d) })
	}
	return err
}

// A target is a partition of a topic that clients may use.
type target struct {
	*ledger
	handle    *partlog.Topic
	partition *partlog.Partition
}

func (w *world) targets(l *life) (all []target) {
	w.Lock()
	defer w.Unlock()
	for _, t := range w.topics {
		for n, handle := 0, l.handles[t]; handle != nil && !t.doomed && n < handle.Partitions(); n++ {
			if p, err := handle.Partition(n); err == nil {
				all = append(all, target{t.ledger(n), handle, p})
			}
		}
	}
	return all
}

// onTarget makes a fault of something that is done to one partition or its topic.
func onTarget(name string, f func(*world, dice, target)) fault {
	return fault{name, func(w *world, d dice) {
		if all := w.targets(w.life); len(all) > 0 {
			f(w, d, pick(d, all...))
		}
	}}
}

var reassign = onTarget("reassignment", func(w *world, d dice, to target) {
	brokers := d.Perm(w.brokers)[:w.planned(to).Replicas]
	w.fired("reassignment", "%s to %v", to, brokers)
	w.move(to, brokers, d.between(time.Millisecond, time.Second))
})

func (w *world) planned(to target) partlog.TopicConfig {
	return w.plan.topics[slices.Index(w.topics, to.topic)]
}

// move starts a reassignment, which goes on in the background if it takes longer than wait.
func (w *world) move(to target, brokers []int, wait time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	w.locked(func() { to.fewestReplicas = min(to.fewestReplicas, len(brokers)) })
	err := w.life.Reassign(ctx, to.name, to.number, brokers)
	w.notef("Reassign %s to %v: %v", to, brokers, err)
	w.tolerate("Reassign", unlessBelowMinISR(err, len(brokers), to.mostMinISR))
}

// unlessBelowMinISR excuses the refusal of a change that may have left a partition with fewer replicas than MinISR.
func unlessBelowMinISR(err error, replicas, minISR int) error {
	if replicas < minISR && errors.Is(err, partlog.ErrInvalid) && strings.Contains(err.Error(), "MinISR") {
		return nil
	}
	return err
}

// shuttle moves a replica away from a broker and back, before the broker has had its old copy removed. With the fewest
// replicas that MinISR allows, nothing else may be left of the partition then.
var shuttle = onTarget("move away and back", func(w *world, d dice, to target) {
	status, err := to.partition.Status()
	fewest := w.planned(to).MinISR
	if err != nil || status.Leader < 0 || fewest == w.brokers {
		return
	}
	brokers := d.Perm(w.brokers)
	if !d.oneIn(4) { // under the same leader, nothing fences the old copy
		brokers = slices.Insert(slices.DeleteFunc(brokers, func(b int) bool { return b == status.Leader }), 0, status.Leader)
	}
	away, broker := brokers[:fewest:fewest], brokers[fewest]
	w.fired("move away and back", "%s, broker %d", to, broker)
	w.move(to, append(away, broker), time.Second)
	time.Sleep(d.between(time.Millisecond, time.Second))
	letGo := w.hinder(d, broker)
	for range 1 + d.IntN(2) {
		w.move(to, away, d.between(time.Millisecond, 100*time.Millisecond))
		w.dispatch(d, pick(d, 0, 0, w.burst/3))
		w.move(to, slices.Concat([]int{broker}, away[pick(d, 0, 1, 1):]), d.between(time.Millisecond, 100*time.Millisecond))
	}
	w.inspect(d, 10*time.Millisecond)
	letGo()
})

var electUnclean = onTarget("unclean election", func(w *world, d dice, to target) {
	status, err := to.partition.Status()
	if err != nil {
		w.failf("Status: %v", err)
		return
	}
	broker := pick(d, status.Replicas...)
	if behind := slices.DeleteFunc(status.Replicas, func(b int) bool { return w.down[b] || slices.Contains(status.ISR, b) }); len(behind) > 0 {
		broker = pick(d, behind...)
	}
	w.Lock()
	before := to.unclean
	to.unclean = ongoing
	w.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	w.notef("ElectUnclean %s on %d", to, broker)
	err = w.life.ElectUnclean(ctx, to.name, to.number, broker)
	w.tolerate("ElectUnclean", err, partlog.ErrInvalid)
	w.Lock()
	defer w.Unlock()
	switch { // after any other error it may yet take effect
	case err == nil:
		to.unclean = w.now()
		w.fired("unclean election", "%s on %d, with ISR %v", to, broker, status.ISR)
	case errors.Is(err, partlog.ErrInvalid):
		to.unclean = before
	}
})

var alterTopic = onTarget("topic altered", func(w *world, d dice, to target) {
	c, grow := w.planned(to), d.oneIn(4)
	other := randomTopic(d, w.brokers)
	switch d.IntN(5) {
	case 0:
		c.Sync = other.Sync
	case 1:
		c.MinISR = 1 + d.IntN(c.Replicas)
	case 2:
		c.Compact, c.SegmentBytes = other.Compact, other.SegmentBytes
	case 3:
		c.MaxAge, c.MaxBytes = other.MaxAge, other.MaxBytes
	default:
		c.Replicas = c.MinISR + d.IntN(w.brokers-c.MinISR+1)
	}
	w.locked(func() { to.allow(c) })
	w.fired("topic altered", "%s: more partitions %t, %+v", to.name, grow, c)
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	err := w.life.AlterTopic(ctx, to.name, func(have *partlog.TopicConfig) {
		if c.Partitions = have.Partitions; grow && c.Partitions < 4 {
			c.Partitions++
		}
		*have = c
	})
	w.notef("AlterTopic: %v", err)
	w.tolerate("AlterTopic", unlessBelowMinISR(err, to.fewestReplicas, c.MinISR))
	w.locked(func() {
		if err == nil && !c.Sync.Lazy() && to.lazyUntil == ongoing {
			to.lazyUntil = w.now()
		}
	})
})

// Only the last topic is ever deleted, so that the others live long.
var recreateTopic = fault{"topic recreated", func(w *world, d dice) {
	defer w.hinder(d, d.IntN(w.brokers))()
	t := w.topics[len(w.topics)-1]
	w.locked(func() { t.doomed = true })
	w.fired("topic recreated", "%s", t.name)
	w.ensureTopics()
}}
