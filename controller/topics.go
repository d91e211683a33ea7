package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// errOutdated means that a topic changed while the application's code was working on a change to it.
var errOutdated = errors.New("the topic has changed")

// EnsureTopic creates a topic, or checks that each field that is set matches the existing one.
func (c *Controller) EnsureTopic(ctx context.Context, name string, cfg TopicConfig) error {
	if err := registry.CheckName(name); err != nil {
		return err
	}
	return c.changeTopic(ctx, name, func(r *registry.Registry, v *registry.View) error {
		t, err := v.Topic(name)
		if err != nil {
			return c.apply(ctx, r, &registry.Topic{Name: name}, cfg)
		}
		if err := cfg.match(t); err != nil || t.Partitioner != nil || cfg.Partitioner == nil {
			return err
		}
		err = r.Submit(ctx, func(e *registry.Edit) error {
			if !current(e, t) {
				return errOutdated
			}
			e.Alter(name, func(t *registry.Topic) { t.Partitioner = cfg.Partitioner })
			return nil
		})
		if r.ReadOnly() { // it will route nothing
			return nil
		}
		return err
	})
}

func (c *Controller) createStaged(ctx context.Context, r *registry.Registry, name string, partitions int) error {
	err := c.apply(ctx, r, &registry.Topic{Name: name, Staged: true}, TopicConfig{Partitions: partitions})
	if errors.Is(err, errOutdated) {
		return fmt.Errorf("%w: the topic exists", log.ErrConflict)
	}
	return err
}

// AlterTopic changes a topic's settings. edit gets them with their defaults filled in, and may run more than once if
// others alter the topic too. Partitions can only grow. A new Replicas moves partitions in the background.
func (c *Controller) AlterTopic(ctx context.Context, name string, edit func(*TopicConfig)) error {
	if edit == nil {
		return fmt.Errorf("topic %q: %w: edit is nil", name, record.ErrInvalid)
	}
	return c.changeTopic(ctx, name, func(r *registry.Registry, v *registry.View) error {
		t, err := v.Topic(name)
		if err != nil {
			return log.ErrNotFound
		}
		cfg := configOf(t)
		edit(&cfg)
		return c.apply(ctx, r, t, cfg)
	})
}

// DeleteTopic removes a topic. The brokers then remove its folders, those that are down when they return.
func (c *Controller) DeleteTopic(ctx context.Context, name string) error {
	return c.submit(ctx, func(e *registry.Edit) error {
		_, err := e.Topic(name)
		if err == nil {
			e.Delete(name)
		}
		return err
	})
}

// changeTopic lets a change call the application's code outside the controller's turn, and tries again if it lost a race.
func (c *Controller) changeTopic(ctx context.Context, name string, change func(*registry.Registry, *registry.View) error) error {
	r, err := c.registry()
	if err != nil {
		return err
	}
	for err = ctx.Err(); err == nil; {
		if err = change(r, r.View()); err == nil {
			return nil
		} else if errors.Is(err, errOutdated) {
			err = ctx.Err()
		}
	}
	return fmt.Errorf("topic %q: %w", name, err)
}

func current(e *registry.Edit, t *registry.Topic) bool {
	now := e.Topics[t.Name]
	return now != nil && now.ID == t.ID && now.Revision == t.Revision
}

// apply gives a topic its config. One without an id is created.
func (c *Controller) apply(ctx context.Context, r *registry.Registry, old *registry.Topic, cfg TopicConfig) error {
	if cfg.Partitioner == nil && (old.ID == 0 || old.Partitioner != nil) {
		cfg.Partitioner = partition.Murmur2()
	}
	brokers := r.View().Brokers
	cfg = cfg.withDefaults(brokers)
	if err := cfg.check(brokers); err != nil {
		return err
	}
	added := cfg.Partitions - len(old.Partitions)
	if added < 0 {
		return fmt.Errorf("%w: Partitions cannot fall from %d to %d", record.ErrInvalid, len(old.Partitions), cfg.Partitions)
	}
	settings := cfg.settings()
	if cfg.Partitioner == nil { // a custom one that has not been given again
		settings.Partitioner = old.Settings.Partitioner
	}
	plan, err := c.customPlan(ctx, r, old, cfg)
	if err != nil {
		return err
	}
	return r.Submit(ctx, func(e *registry.Edit) error {
		if err := admit(e, old, added); err != nil {
			return err
		}
		if err := enoughReplicas(e, old, cfg); err != nil {
			return err
		}
		if err := e.Afford(old.Name, addedReplicas(old, cfg)); err != nil {
			return err
		}
		if plan == nil {
			plan = Spread(request(e, old, cfg))
		}
		if old.ID == 0 {
			e.Create(old.Name)
		} else if cfg.Replicas != old.Settings.Replicas {
			e.Resize(old.Name, cfg.Replicas)
		}
		e.Alter(old.Name, func(t *registry.Topic) {
			t.EverLazy, t.WasCompacted = t.EverLazy || cfg.Sync.Lazy(), t.WasCompacted || t.Settings.Compact && !cfg.Compact
			t.Settings, t.Partitioner, t.Staged, t.Kafka = settings, cfg.Partitioner, old.Staged, old.Kafka
			if len(plan) > 0 && old.ID != 0 {
				t.GrownFrom = append(slices.Clip(t.GrownFrom), len(t.Partitions))
			}
			for _, replicas := range plan {
				t.Partitions = append(t.Partitions, new(election.New(replicas)))
			}
		})
		return nil
	})
}

// addedReplicas counts them by partition.
func addedReplicas(old *registry.Topic, cfg TopicConfig) map[int]int {
	added := map[int]int{}
	for n := range cfg.Partitions {
		if n >= len(old.Partitions) {
			added[n] = cfg.Replicas
		} else if more := cfg.Replicas - len(old.Partitions[n].Replicas); more > 0 && cfg.Replicas != old.Settings.Replicas {
			added[n] = more
		}
	}
	return added
}

// enoughReplicas checks MinISR against partitions that a move has left with fewer replicas than the topic's.
func enoughReplicas(e *registry.Edit, t *registry.Topic, cfg TopicConfig) error {
	if t.ID == 0 || cfg.Replicas != t.Settings.Replicas {
		return nil
	}
	for n, p := range e.Topics[t.Name].Partitions {
		if replicas := cmp.Or(len(p.Target), len(p.Replicas)); replicas < cfg.MinISR {
			return fmt.Errorf("%w: MinISR is %d, but partition %d has been moved to %d replicas", record.ErrInvalid, cfg.MinISR, n, replicas)
		}
	}
	return nil
}

// admit checks a change against the other topics.
func admit(e *registry.Edit, t *registry.Topic, added int) error {
	_, missing := e.Topic(t.Name)
	if t.ID == 0 && missing == nil || t.ID != 0 && !current(e, t) {
		return errOutdated
	}
	if slices.ContainsFunc(registry.InternalTopics, func(name string) bool { return registry.Collide(t.Name, name) }) {
		return fmt.Errorf("%w: the name is reserved for the groups' commits", record.ErrInvalid)
	}
	total := added
	for name, other := range e.Topics {
		if t.ID == 0 && name == t.Name {
			return fmt.Errorf("%w: it is being imported", log.ErrConflict)
		}
		if t.ID == 0 && registry.Collide(name, t.Name) {
			return fmt.Errorf("%w: the name differs from %q only in case, or in '.' and '_'", record.ErrInvalid, name)
		}
		if !other.Internal {
			total += len(other.Partitions)
		}
	}
	if total > maxPartitions {
		return fmt.Errorf("%w: Partitions would bring the cluster to %d, past its limit of %d", record.ErrInvalid, total, maxPartitions)
	}
	return nil
}
