package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/partlog/partlog"
)

var errHandler = errors.New("the handler fails once")

// A consumption is one call of Consume. The model's lock guards it.
type consumption struct {
	*world
	config partlog.GroupConfig
	turns  map[<-chan struct{}]*turn
}

// A turn is one member's time with one partition. Its handlers' contexts end together, which tells it from the next.
type turn struct {
	durable bool
	atStop  bool // it lasted until Consume was asked to stop
	stored  bool // and Consume then returned nil
}

// A result is a handler's word that a record is finished, or is to come again.
type result struct {
	*turn
	due time.Time // zero: finished
}

func (w *world) consume(l *life, topics []string, d dice) error {
	c := &consumption{world: w, turns: map[<-chan struct{}]*turn{}, config: partlog.GroupConfig{
		Name: handling.String(), Topics: topics, OnGap: w.onGap(handling), Workers: pick(d, 1, 4), Drain: 5 * time.Second,
		DurableRetries: w.seed%3 > 0,
	}}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stopper := time.AfterFunc(d.between(time.Second, pick(d, 20*time.Second, 5*time.Minute)), func() {
		w.Lock()
		defer w.Unlock()
		for ended, t := range c.turns {
			select {
			case <-ended:
			default:
				t.atStop = true
			}
		}
		cancel()
	})
	defer stopper.Stop()
	err := l.Consume(ctx, c.config, func(ctx context.Context, r partlog.Record) error { return c.handle(ctx, l, r) })
	w.locked(func() {
		for _, t := range c.turns {
			t.stored = t.atStop && err == nil
		}
	})
	return err
}

// handle fails some records once, and puts others off until a while after they were sent.
func (c *consumption) handle(ctx context.Context, l *life, r partlog.Record) error {
	p, t := c.begin(ctx, r)
	if p == nil {
		return errHandler
	}
	if p.id%7 == 0 && !nap(l.over, time.Millisecond) {
		return errHandler
	}
	c.Lock()
	defer c.Unlock()
	due := p.sentAt.Add(time.Duration(p.id%60) * time.Second)
	switch {
	case p.id%13 == 0 && time.Now().Before(due):
		c.count("records put off", 1)
		p.told = &result{t, due}
		p.leaveTurn()
		return partlog.Later(due)
	case p.id%41 == 0 && partlog.Attempt(ctx) == 1:
		if c.config.Workers > 1 {
			p.leaveTurn()
		}
		return errHandler
	}
	p.handled[handling], p.told = true, &result{turn: t}
	return nil
}

// begin checks that a record may be handled now.
func (c *consumption) begin(ctx context.Context, r partlog.Record) (*place, *turn) {
	c.Lock()
	defer c.Unlock()
	p := c.seen(r)
	if p == nil {
		return nil, nil
	}
	if c.turns[ctx.Done()] == nil {
		c.turns[ctx.Done()] = &turn{durable: c.config.DurableRetries}
	}
	t, outOfTurn := c.turns[ctx.Done()], p.ledger.progress[handling].outOfTurn
	p.checkTurn(handling, func(before *place) bool { return slices.Equal(before.record.Key, r.Key) })
	if c.config.Workers == 1 && !outOfTurn[string(r.Key)] {
		p.checkTurn(handling, func(before *place) bool { return !outOfTurn[string(before.record.Key)] })
	}
	if last := p.told; last != nil {
		kept := last.stored && !p.ledger.everLossy()
		if last.due.IsZero() && (last.turn == t || kept) {
			c.failf("the group has finished %s, and gets it again", p)
		} else if time.Now().Before(last.due) && (last.turn == t || kept && last.durable) {
			c.failf("the group gets %s %v early", p, time.Until(last.due))
		} else if kept && last.durable {
			c.count("waits that outlived their member", 1)
		}
	}
	return p, t
}

func (p *place) leaveTurn() {
	at := &p.ledger.progress[handling]
	if at.outOfTurn == nil {
		at.outOfTurn = map[string]bool{}
	}
	at.outOfTurn[string(p.record.Key)] = true
}
