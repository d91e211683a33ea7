package txn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/keylock"
	"github.com/partlog/partlog/internal/cluster/lookup"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// errOvertaken means that nothing is written, and that the transaction starts again: a topic or a leader has changed.
var errOvertaken = errors.New("the cluster changed under the transaction")

// An expectation is an Expect in a plan.
type expectation struct {
	Expect
	home *engine.Partition
}

// A guard is a partition that keeps other writers from the locked keys, for as long as a leader epoch lasts.
type guard struct {
	partition *engine.Partition
	epoch     int32
}

// An undecided error means that another transaction has written an expected key, and is still open.
type undecided struct{ expectation }

func (undecided) Error() string { return lookup.ErrUndecided.Error() }

func (p *plan) expect(t *engine.Topic, x Expect) error {
	if x.Key == nil {
		return fmt.Errorf("topic %q: %w: an Expect needs a key", x.Topic, record.ErrInvalid)
	}
	homes, err := t.State().HomesOf(x.Key)
	if err != nil {
		return err
	}
	p.expects = append(p.expects, expectation{x, homes[0]})
	p.keys.Add(t.ID, x.Key)
	for _, in := range homes {
		p.guard(in)
	}
	return nil
}

func (p *plan) guard(in *engine.Partition) {
	if p.guardIndex[in] || slices.ContainsFunc(p.guards[:min(len(p.guards), fewParts)], func(g guard) bool { return g.partition == in }) {
		return
	}
	if p.guards = append(p.guards, guard{partition: in}); len(p.guards) > fewParts {
		if p.guardIndex == nil {
			p.guardIndex = map[*engine.Partition]bool{}
		}
		p.guardIndex[in] = true
	}
}

// check needs the plan's keys locked. It gives nil if every Expect holds, and what each one found is durable.
func (p *plan) check(ctx context.Context) (err error) {
	for i := range p.guards {
		g := &p.guards[i]
		if g.epoch, err = g.partition.Guard(ctx, &keylock.Guard{Table: p.keys.Table, TopicID: g.partition.Key.TopicID}); err != nil {
			return err
		}
	}
	var lazy syncs
	for _, x := range p.expects {
		t := x.home.Topic
		r, found, err := t.Newest(ctx, x.Key, lookup.ToCheck)
		if errors.Is(err, lookup.ErrUndecided) {
			return undecided{x}
		} else if err != nil {
			return err
		}
		if err := x.judge(r, found); err != nil {
			return err
		}
		if found { // a tombstone too: without it the old value would be back
			lazy.add(t.State().Partitions[r.Partition], r.Next())
		}
	}
	if err := lazy.run(ctx); !errors.Is(err, partition.ErrDiverged) {
		return err
	}
	return errOvertaken
}

func (x Expect) judge(newest record.Record, found bool) error {
	last := x.Last
	switch exists := found && newest.Value != nil; {
	case !exists && !x.wantsRecord():
		return nil
	case !exists:
		return x.conflict("it has no value")
	case x.wantsRecord() && last.Partition == newest.Partition && last.Offset == newest.Offset && (last.Topic == "" || last.Topic == x.Topic) &&
		(last.TopicID == 0 || last.TopicID == newest.TopicID) && (last.Epoch == 0 || last.Epoch == newest.Epoch):
		return nil
	}
	return x.conflict(fmt.Sprintf("its newest record is at offset %d of partition %d", newest.Offset, newest.Partition))
}

// confirm gives errOvertaken if the check may no longer hold. A new leader has no guard, and may have other records.
func (p *plan) confirm() error {
	if p.outdated() || slices.ContainsFunc(p.guards, func(g guard) bool { return g.partition.Replicas.State().Epoch != g.epoch }) {
		return errOvertaken
	}
	return nil
}
