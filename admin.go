package partlog

import (
	"context"
	"errors"

	"github.com/partlog/partlog/internal/hidden"
)

// EnsureTopic returns a topic, and creates it if it is missing. For one that exists it ignores zero fields, and names
// any other difference in ErrConfigMismatch. A topic with a custom partitioner takes writes only once it has been
// given it here, after each Open. Once AlterTopic has changed a field, a program must ask for the new value or leave
// that field zero.
func (c *Cluster) EnsureTopic(ctx context.Context, name string, cfg TopicConfig) (*Topic, error) {
	for {
		if err := c.engine.DeleteWithdrawn(ctx, name); err != nil {
			return nil, err
		}
		existed := c.engine.Topics()[name] != nil
		err := c.control(ctx, name, func() error { return c.controller.EnsureTopic(ctx, name, cfg) })
		if err == nil && !existed {
			err = c.engine.WithdrawIfFailed(ctx, name)
		}
		if err != nil {
			return nil, err
		}
		// If another caller has just taken the topic away, this one makes it again.
		if t, err := c.Topic(name); !errors.Is(err, ErrNotFound) || c.engine.Registry.ReadOnly() {
			return t, err
		}
	}
}

// AlterTopic changes a running topic. edit gets its settings with their defaults filled in, and may run more than
// once if others alter the topic too. Partitions can only grow. A new Replicas moves partitions in the background.
func (c *Cluster) AlterTopic(ctx context.Context, name string, edit func(*TopicConfig)) error {
	return c.control(ctx, name, func() error { return c.controller.AlterTopic(ctx, name, edit) })
}

// DeleteTopic removes a topic and its files. A topic made later under its name inherits nothing.
func (c *Cluster) DeleteTopic(ctx context.Context, name string) error {
	return c.control(ctx, name, func() error { return c.controller.DeleteTopic(ctx, name) })
}

// Topic returns an existing topic, or ErrNotFound.
func (c *Cluster) Topic(name string) (*Topic, error) {
	t, err := c.engine.Topic(name)
	if err != nil {
		return nil, err
	}
	return &Topic{hiddenTopic: hidden.New(t), cluster: c, topic: t}, nil
}

// Topics returns the topics' names, sorted.
func (c *Cluster) Topics() []string { return c.engine.TopicNames() }

// Reassign moves a partition to the given brokers while it takes writes, and returns when it has moved. The first
// leads. The move outlasts ctx and restarts; a later Reassign replaces it, and this one then gives ErrConflict.
func (c *Cluster) Reassign(ctx context.Context, topic string, partition int, brokers []int) error {
	return c.control(ctx, topic, func() error { return c.controller.Reassign(ctx, topic, partition, brokers) })
}

// BalanceLeaders spreads the leaderships evenly again, as after a broker has been away.
func (c *Cluster) BalanceLeaders(ctx context.Context) error {
	return c.control(ctx, "", func() error { return c.controller.BalanceLeaders(ctx) })
}

// ElectUnclean makes a running replica the leader even from outside the ISR. Records that it lacks are lost, and
// readers beyond them get ErrDiverged.
func (c *Cluster) ElectUnclean(ctx context.Context, topic string, partition, broker int) error {
	return c.control(ctx, topic, func() error { return c.controller.ElectUnclean(ctx, topic, partition, broker) })
}

// control makes a change through the controller, and waits until the brokers have obeyed it.
func (c *Cluster) control(ctx context.Context, topic string, change func() error) error {
	if err := c.engine.Err(); err != nil { // the controller may serve another cluster by now
		return err
	}
	if err := change(); err != nil {
		return err
	}
	return c.engine.Settle(ctx, topic)
}

// StopBroker hands a broker's leaderships over, and stops it until StartBroker or the next Open.
func (c *Cluster) StopBroker(ctx context.Context, id int) error {
	return c.engine.Brokers.Stop(ctx, id)
}

// StartBroker starts a broker that is down. It waits up to a second for its replicas to rejoin their ISRs; a longer
// catch-up goes on in the background.
func (c *Cluster) StartBroker(ctx context.Context, id int) error {
	return c.engine.Brokers.Start(ctx, id)
}

// ControllerID returns the broker that is the active controller, or -1.
func (c *Cluster) ControllerID() int { return c.engine.Registry.ControllerID() }
