package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/record"
)

// A Placement returns the brokers of each new partition, its leader first. The controller checks the plan.
type Placement func(PlaceRequest) [][]int

// A PlaceRequest asks where a topic's new partitions should live.
type PlaceRequest struct {
	Topic      string
	Partitions int      // how many to place
	Replicas   int      // for each
	Placed     [][]int  // the topic's earlier partitions
	Brokers    []Broker // by id
}

// A Broker is one broker's state and load, over all topics.
type Broker struct {
	Live              bool
	Leaders, Replicas int
}

// Spread is the default Placement. It spreads a topic's leaders and replicas evenly over the live brokers, breaks ties
// by the load from other topics, and uses a broker that is down only if there are too few others.
func Spread(r PlaceRequest) [][]int {
	if r.Replicas < 1 || r.Replicas > len(r.Brokers) {
		return nil
	}
	type load struct{ down, leaders, replicas int }
	loads := make([]load, len(r.Brokers))
	count := func(replicas []int) {
		for i, b := range replicas {
			loads[b].replicas++
			if i == 0 {
				loads[b].leaders++
			}
		}
	}
	for _, replicas := range r.Placed {
		count(replicas)
	}
	ids := make([]int, len(r.Brokers))
	for id, b := range r.Brokers {
		if ids[id] = id; !b.Live {
			loads[id].down = 1
		}
	}
	var plan [][]int
	for range r.Partitions {
		leader := slices.MinFunc(ids, func(a, b int) int {
			x, y := loads[a], loads[b]
			return cmp.Or(x.down-y.down, x.leaders-y.leaders, x.replicas-y.replicas,
				r.Brokers[a].Leaders-r.Brokers[b].Leaders, r.Brokers[a].Replicas-r.Brokers[b].Replicas)
		})
		followers := slices.Concat(ids[leader+1:], ids[:leader])
		slices.SortStableFunc(followers, func(a, b int) int {
			x, y := loads[a], loads[b]
			// A broker that has led less is due to lead soon, and gets its replica then.
			return cmp.Or(x.down-y.down, x.replicas-y.replicas, y.leaders-x.leaders, r.Brokers[a].Replicas-r.Brokers[b].Replicas)
		})
		replicas := append([]int{leader}, followers[:r.Replicas-1]...)
		count(replicas)
		plan = append(plan, replicas)
	}
	return plan
}

func request(e *registry.Edit, t *registry.Topic, cfg TopicConfig) PlaceRequest {
	r := PlaceRequest{Topic: t.Name, Partitions: cfg.Partitions - len(t.Partitions), Replicas: cfg.Replicas}
	for _, p := range t.Partitions {
		r.Placed = append(r.Placed, slices.Clone(p.Replicas))
	}
	for id, held := range e.Holdings() {
		r.Brokers = append(r.Brokers, Broker{Live: e.Live(id), Leaders: e.Leads(id), Replicas: held})
	}
	return r
}

// customPlan runs the application's Placement, if it has one, on the caller's goroutine.
func (c *Controller) customPlan(ctx context.Context, r *registry.Registry, t *registry.Topic, cfg TopicConfig) ([][]int, error) {
	added := cfg.Partitions - len(t.Partitions)
	if c.place == nil || added == 0 {
		return nil, nil
	}
	var req PlaceRequest
	err := r.Submit(ctx, func(e *registry.Edit) error {
		req = request(e, t, cfg)
		return admit(e, t, added)
	})
	if err != nil {
		return nil, err
	}
	plan := c.place(req)
	if len(plan) != added {
		return nil, fmt.Errorf("%w: the placement func placed %d partitions, not %d", record.ErrInvalid, len(plan), added)
	}
	for i, replicas := range plan {
		err := checkReplicas(r.View(), replicas)
		if err == nil && len(replicas) != cfg.Replicas {
			err = fmt.Errorf("%w: %d replicas, not %d", record.ErrInvalid, len(replicas), cfg.Replicas)
		}
		if err != nil {
			return nil, fmt.Errorf("the placement func's plan for partition %d: %w", len(t.Partitions)+i, err)
		}
	}
	return plan, nil
}

func checkReplicas(v *registry.View, brokers []int) error {
	for i, b := range brokers {
		if err := v.CheckBroker(b); err != nil {
			return err
		}
		if slices.Contains(brokers[:i], b) {
			return fmt.Errorf("%w: broker %d is named twice", record.ErrInvalid, b)
		}
	}
	return nil
}
