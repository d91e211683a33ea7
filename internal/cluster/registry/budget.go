package registry

// A Budget refuses more replicas, counted by partition, than the disk has room for. It must not block.
type Budget func(topic string, added map[int]int) error

// UseBudget has changes checked against b.
func (r *Registry) UseBudget(b Budget) { r.budget.Store(&b) }

// Afford comes before a change that adds replicas. Even their metadata takes room.
func (e *Edit) Afford(topic string, added map[int]int) error {
	if b := e.registry.budget.Load(); b != nil && len(added) > 0 {
		return (*b)(topic, added)
	}
	return nil
}
