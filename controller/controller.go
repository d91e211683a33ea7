// Package controller decides a cluster's topics, where their replicas live and which of them leads.
//
// One live broker at a time is the active controller and does this work; when it dies or stalls, another carries
// on from the stored state. Every change is saved before it takes effect. An application builds its own Controller
// to choose where that state is stored or how replicas are placed, and passes it to partlog.Open.
package controller

import (
	"context"
	"fmt"

	"github.com/partlog/partlog/internal/attach"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/record"
)

// A Store keeps the cluster's metadata, which is versioned and checksummed bytes. Its calls come one at a time.
type Store interface {
	// Load returns what was last saved, or nil before the first Save.
	Load(ctx context.Context) ([]byte, error)
	// Save replaces the state, all or nothing, and returns once it is durable.
	Save(ctx context.Context, state []byte) error
}

// Config holds the parts of a controller that an application may replace.
type Config struct {
	Store Store     // nil: two files in the cluster's folder
	Place Placement // nil: Spread
}

// A Controller serves one cluster at a time, and loads its state at each Open. Between those, its calls give ErrClosed.
type Controller struct {
	part
	place Placement
}

type part = hidden.Field[inside]

// inside is what a cluster uses of its controller, beyond the exported calls.
type inside struct {
	attach.Part[registry.Controller]
	owner *Controller
}

// ConfigOf returns a topic's settings, with their defaults filled in.
func (*inside) ConfigOf(t *registry.Topic) TopicConfig { return configOf(t) }

// New returns a controller for partlog.Options.
func New(c Config) (*Controller, error) {
	controller := &Controller{place: c.Place}
	controller.part = hidden.New(inside{owner: controller})
	config := &hidden.Of(controller).Config
	config.Store, config.CreateStaged = c.Store, controller.createStaged
	return controller, nil
}

func (c *Controller) registry() (*registry.Registry, error) {
	if r := hidden.Of(c).Config.Serves.Load(); r != nil {
		return r, nil
	}
	return nil, fmt.Errorf("the controller serves no cluster: %w", record.ErrClosed)
}

func (c *Controller) submit(ctx context.Context, change func(*registry.Edit) error) error {
	r, err := c.registry()
	if err != nil {
		return err
	}
	return r.Submit(ctx, change)
}
