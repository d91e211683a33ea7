package sim

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/partlog/partlog"
)

type group int

const (
	polling  group = iota // its members poll and commit
	handling              // its members call Consume
	groups
)

func (g group) String() string { return [groups]string{"polling", "handling"}[g] }

const maxPollTime = 20 * time.Second

// progress is how far a group has come in one partition.
type progress struct {
	committed int64 // by a commit that succeeded
	holder    *hold
	outOfTurn map[string]bool // keys that even one worker need not keep in order with the others
}

// A hold lasts from a poll to the member's next, and keeps the polled partitions from other members.
type hold struct {
	since    time.Time
	released bool
}

// member joins its group again and again until the life is over.
func (w *world) member(l *life, g group, d dice) {
	var topics []string
	for i := range w.plan.topics {
		topics = append(topics, topicName(i))
	}
	for l.over.Err() == nil {
		asked, missing := w.begin(), w.mayBeMissing(l)
		var err error
		if g == polling {
			err = w.poll(l, topics, d)
		} else {
			err = w.consume(l, topics, d)
		}
		w.notef("a %s member leaves: %v", g, err)
		names := func(topic string) bool { return strings.Contains(err.Error(), topic) }
		if !errors.Is(err, partlog.ErrNotFound) || !slices.ContainsFunc(missing, names) {
			w.tolerateSince(asked, g.String(), err, partlog.ErrUnknownOutcome)
		}
		if err != nil {
			nap(l.over, d.between(100*time.Millisecond, 5*time.Second))
		}
	}
}

// mayBeMissing gives the topics that have yet to be created, or that may be deleted at any moment.
func (w *world) mayBeMissing(l *life) (names []string) {
	w.Lock()
	defer w.Unlock()
	for _, t := range w.topics {
		if l.handles[t] == nil || w.recreates(t.name) {
			names = append(names, t.name)
		}
	}
	return names
}

func (w *world) onGap(g group) func(partlog.Gap) error {
	return func(gap partlog.Gap) error {
		w.notef("the %s group has a gap: %+v", g, gap)
		w.count("gaps reported to a group", 1)
		w.Lock()
		defer w.Unlock()
		t := w.topics[slices.IndexFunc(w.topics, func(t *topic) bool { return t.name == gap.Topic })]
		if l := t.ledger(gap.Partition); w.recreates(t.name) {
			return nil // a gap does not say in which of the name's topics it is
		} else if gap.To > gap.From {
			l.checkStart(gap.To, 0)
		} else if !l.everLossy() {
			w.failf("nothing may be lost, yet the %s group is sent back: %+v", g, gap)
		}
		return nil
	}
}

func (w *world) poll(l *life, topics []string, d dice) error {
	ctx := context.Background()
	consumer, err := l.NewConsumer(ctx, partlog.ConsumerConfig{Group: polling.String(), Topics: topics, OnGap: w.onGap(polling), MaxPollTime: maxPollTime})
	if err != nil {
		return err
	}
	defer consumer.Close()
	for {
		records, err := consumer.Poll(ctx, 1+d.IntN(40))
		if err != nil {
			return err
		}
		w.count("polls", 1)
		h := &hold{since: time.Now()}
		places := w.polled(records, h)
		if places == nil {
			return nil
		}
		if d.oneIn(100) {
			nap(l.over, d.between(time.Second, 2*maxPollTime))
		} else {
			nap(l.over, d.between(time.Millisecond, 20*time.Millisecond))
		}
		quits := d.oneIn(40)
		if !quits && d.oneIn(2) {
			err = consumer.Commit(ctx)
		} else if !quits {
			err = consumer.CommitThrough(ctx, records...)
		}
		w.locked(func() {
			h.released = true
			for _, p := range places {
				if at := &p.ledger.progress[polling]; err == nil && !quits {
					at.committed = max(at.committed, p.offset+1)
				}
			}
		})
		if quits || err != nil && !errors.Is(err, partlog.ErrFenced) {
			return err
		}
	}
}

func (w *world) polled(records []partlog.Record, h *hold) (places []*place) {
	w.Lock()
	defer w.Unlock()
	for _, r := range records {
		p := w.seen(r)
		if p == nil {
			return nil
		}
		at := &p.ledger.progress[polling]
		if other := at.holder; other != nil && other != h && !other.released && time.Since(other.since) < maxPollTime {
			w.failf("two members own the partition of %s", p)
		}
		if p.offset < at.committed && !p.ledger.everLossy() {
			w.failf("the group has committed %d, yet polls %s", at.committed, p)
		}
		p.checkTurn(polling, func(*place) bool { return true })
		at.holder, p.handled[polling] = h, true
		places = append(places, p)
	}
	return places
}

// checkTurn checks a group's order: of the earlier records that waitsFor picks, it must have finished the nearest.
func (p *place) checkTurn(g group, waitsFor func(*place) bool) {
	for offset := p.offset - 1; offset >= p.ledger.justified && !p.handled[g] && !p.mayBeLost(); offset-- {
		for before := range p.ledger.kept(offset, offset+1) {
			switch {
			case !waitsFor(before) || !before.handled[g] && before.mayBeCompacted():
			case before.handled[g] || before.mayBeDeleted():
				return
			default:
				p.topic.failf("the %s group gets %s before it has finished %s", g, p, before)
			}
		}
	}
}

// cameBackBehind reports whether the group passed the record's offset in a later epoch, which has been lost since.
// A position does not say where its epoch began, so the group is sent back only to the end of the record's epoch.
func (p *place) cameBackBehind(g group) bool {
	return slices.ContainsFunc(p.ledger.at[p.offset], func(rival *place) bool {
		return rival.epoch > p.epoch && (rival.handled[g] || rival.mayBeCompacted())
	})
}

// auditGroup checks a group's stored commits.
func (w *world) auditGroup(g group) {
	targets, before := w.targets(w.life), map[*ledger]int64{}
	w.locked(func() {
		for _, to := range targets {
			before[to.ledger] = to.progress[g].committed
		}
	})
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	stored, err := w.life.GroupOffsets(ctx, g.String())
	if err != nil {
		w.failf("GroupOffsets: %v", err)
	}
	w.Lock()
	defer w.Unlock()
	for _, to := range targets {
		var committed int64
		if i := slices.IndexFunc(stored, func(o partlog.GroupOffset) bool { return o.Topic == to.name && o.Partition == to.number }); i >= 0 {
			committed = stored[i].Committed
		}
		if to.everLossy() { // the commit may be about to go back
			continue
		}
		if committed < before[to.ledger] {
			w.failf("%s: the %s group committed %d, and is back at %d", to, g, before[to.ledger], committed)
		}
		for p := range to.kept(to.justified, committed) {
			if !p.handled[g] && !p.mayBeCompacted() && !p.mayBeDeleted() {
				w.failf("the %s group has committed %d without %s", g, committed, p)
			}
		}
	}
}
