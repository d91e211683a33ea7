package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// Reassign moves a partition to the given brokers while it takes writes, and returns when they are all in sync and
// the first leads. The move outlasts ctx and restarts. A later Reassign replaces it, and this one gives ErrConflict.
func (c *Controller) Reassign(ctx context.Context, topic string, partition int, brokers []int) error {
	r, err := c.registry()
	if err != nil {
		return err
	}
	brokers = slices.Clone(brokers)
	var id int64
	err = c.changePartition(ctx, topic, partition, func(e *registry.Edit, t *registry.Topic) (election.Partition, error) {
		id = t.ID
		err := checkReplicas(&e.View, brokers)
		if err == nil && len(brokers) < t.Settings.MinISR {
			err = fmt.Errorf("%w: %d brokers are fewer than MinISR, %d", record.ErrInvalid, len(brokers), t.Settings.MinISR)
		}
		arriving := slices.DeleteFunc(slices.Clone(brokers), func(b int) bool { return slices.Contains(t.Partitions[partition].Replicas, b) })
		if err == nil && len(arriving) > 0 {
			err = e.Afford(topic, map[int]int{partition: len(arriving)})
		}
		return election.Move(*t.Partitions[partition], brokers), err
	})
	if err != nil {
		return err
	}
	return r.Await(ctx, func(v *registry.View) (bool, error) {
		t := v.Topics[topic]
		if t == nil || t.ID != id {
			return false, fmt.Errorf("topic %q was deleted during the move: %w", topic, log.ErrNotFound)
		}
		p := t.Partitions[partition]
		moved := p.Target == nil && slices.Equal(p.Replicas, brokers)
		if !moved && !slices.Equal(p.Target, brokers) {
			return false, fmt.Errorf("%s-%d: %w: a later move replaced this one", topic, partition, log.ErrConflict)
		}
		return moved, nil
	})
}

// ElectUnclean makes a running replica the leader even from outside the ISR. Records that it lacks are lost.
func (c *Controller) ElectUnclean(ctx context.Context, topic string, partition, broker int) error {
	return c.changePartition(ctx, topic, partition, func(e *registry.Edit, t *registry.Topic) (election.Partition, error) {
		if err := e.CheckBroker(broker); err != nil {
			return election.Partition{}, err
		}
		return election.Force(*t.Partitions[partition], e.World(t, partition), broker)
	})
}

func (c *Controller) changePartition(ctx context.Context, topic string, n int, change func(*registry.Edit, *registry.Topic) (election.Partition, error)) error {
	return c.submit(ctx, func(e *registry.Edit) error {
		t, err := e.Topic(topic)
		if err == nil {
			err = t.CheckPartition(n)
		}
		if err != nil {
			return err
		}
		p, err := change(e, t)
		if err != nil {
			return fmt.Errorf("%s-%d: %w", topic, n, err)
		}
		e.SetPartition(topic, n, p)
		return nil
	})
}

// BalanceLeaders gives each partition back to its first replica if that is in sync, and then evens out what is left.
func (c *Controller) BalanceLeaders(ctx context.Context) error {
	return c.submit(ctx, func(e *registry.Edit) error {
		var choices []*choice
		leads := make([]int, e.Brokers)
		for _, name := range slices.Sorted(maps.Keys(e.Topics)) {
			t := e.Topics[name]
			for n, p := range t.Partitions {
				able := slices.DeleteFunc(slices.Clone(p.Replicas), func(b int) bool { return !election.CanHandOver(*p, e.World(t, n), b) })
				if len(able) > 0 && !t.Internal {
					choices = append(choices, &choice{name, n, able, able[0]})
					leads[able[0]]++
				}
			}
		}
		for improved := true; improved; {
			improved = false
			for _, ch := range choices {
				if idlest := slices.MinFunc(ch.able, func(a, b int) int { return leads[a] - leads[b] }); leads[idlest]+1 < leads[ch.leader] {
					leads[ch.leader]--
					leads[idlest]++
					ch.leader, improved = idlest, true
				}
			}
		}
		for _, ch := range choices {
			e.SetPartition(ch.topic, ch.number, election.HandOver(*e.Topics[ch.topic].Partitions[ch.number], ch.leader))
		}
		return nil
	})
}

// A choice is a partition with the brokers that could lead it.
type choice struct {
	topic  string
	number int
	able   []int
	leader int
}
