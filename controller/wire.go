package controller

import (
	"context"
	"fmt"
	"maps"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
)

// These calls are for Kafka's clients. They also store the settings as the client gave them, and have a dry run.

// Check says why no topic could be created with a config.
func (*inside) Check(cfg TopicConfig, brokers int) error {
	return cfg.withDefaults(brokers).check(brokers)
}

// Create is [log.ErrConflict] if the topic exists. It returns the config with its defaults filled in.
func (i *inside) Create(ctx context.Context, name string, cfg TopicConfig, given map[string]string, dryRun bool) (TopicConfig, error) {
	err := i.owner.changeTopic(ctx, name, func(r *registry.Registry, v *registry.View) error {
		if _, err := v.Topic(name); err == nil {
			return fmt.Errorf("%w: the topic exists", log.ErrConflict)
		}
		cfg = cfg.withDefaults(v.Brokers)
		return i.applyOrTry(ctx, r, &registry.Topic{Name: name, Kafka: given}, cfg, dryRun)
	})
	return cfg, err
}

// Alter is AlterTopic. edit also gets the stored settings, and returns the next.
func (i *inside) Alter(ctx context.Context, name string, edit func(*TopicConfig, map[string]string) (map[string]string, error), dryRun bool) error {
	return i.owner.changeTopic(ctx, name, func(r *registry.Registry, v *registry.View) error {
		t, err := v.Topic(name)
		if err != nil {
			return log.ErrNotFound
		}
		cfg := configOf(t)
		old := &registry.Topic{Name: name, ID: t.ID, Revision: t.Revision, Settings: t.Settings, Partitions: t.Partitions, Partitioner: t.Partitioner}
		if old.Kafka, err = edit(&cfg, maps.Clone(t.Kafka)); err != nil {
			return err
		}
		return i.applyOrTry(ctx, r, old, cfg, dryRun)
	})
}

func (i *inside) applyOrTry(ctx context.Context, r *registry.Registry, old *registry.Topic, cfg TopicConfig, dryRun bool) error {
	if !dryRun {
		return i.owner.apply(ctx, r, old, cfg)
	}
	if err := i.Check(cfg, r.View().Brokers); err != nil {
		return err
	}
	return r.Submit(ctx, func(e *registry.Edit) error { return admit(e, old, cfg.Partitions-len(old.Partitions)) })
}
