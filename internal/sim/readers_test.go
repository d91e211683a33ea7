package sim

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/partlog/partlog"
)

// tail follows a topic through every life, as a consumer that keeps its own positions does.
func (w *world) tail(l *life, t *topic, handle *partlog.Topic, d dice) {
	for l.over.Err() == nil {
		var from []partlog.Position
		w.Lock()
		asked, doomed := w.now(), t.doomed
		for _, ledger := range t.ledgers {
			if ledger.tail.started {
				from = append(from, ledger.tail.position)
			}
		}
		w.Unlock()
		if doomed {
			return
		}
		err := w.follow(l, t, tailOf(handle, partlog.From(from...), d), asked, d)
		if gap, ok := errors.AsType[*partlog.GapError](err); ok {
			w.notef("the tail of %s: %v", t.name, err)
			w.count("gaps reported to a tail", 1)
			w.locked(func() {
				ledger := t.ledger(gap.Partition)
				ledger.checkGap(gap, asked)
				ledger.tail = cursor{started: true, next: gap.To, position: partlog.Position{Partition: gap.Partition, Offset: gap.To}}
			})
		} else if err != nil {
			t.tolerate(w, asked, "Tail", err)
			nap(l.over, time.Second)
		}
	}
}

func tailOf(handle *partlog.Topic, from partlog.Start, d dice) iter.Seq2[[]partlog.Record, error] {
	if d.oneIn(2) {
		return handle.TailBatches(context.Background(), from, 1+d.IntN(20))
	}
	records := handle.Tail(context.Background(), from)
	return func(yield func([]partlog.Record, error) bool) {
		records(func(r partlog.Record, err error) bool { return yield([]partlog.Record{r}, err) })
	}
}

// follow checks each record. It now and then returns nil, so that the caller resumes from its positions.
func (w *world) follow(l *life, t *topic, batches iter.Seq2[[]partlog.Record, error], asked tick, d dice) error {
	for records, err := range batches {
		if err != nil {
			return err
		}
		w.locked(func() {
			for _, r := range records {
				ledger := t.ledger(r.Partition)
				ledger.advance(&ledger.tail, r, asked)
			}
		})
		if d.oneIn(50) && (!nap(l.over, d.between(time.Millisecond, 10*time.Second)) || d.oneIn(2)) {
			break
		}
	}
	return nil
}
