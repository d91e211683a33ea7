package membership

import (
	"fmt"
	"reflect"
	"runtime"
	"slices"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/record"
)

// owners is a checked plan: each topic's owners, by partition.
type owners map[string][]group.MemberID

// decide asks the assignor for a plan and checks it.
func decide(a group.Assignor, r group.AssignRequest) (result owners, err error) {
	subscribed := make(map[group.MemberID][]string, len(r.Members))
	for i, m := range r.Members {
		subscribed[m.ID] = m.Topics
		r.Members[i].Topics = slices.Clone(m.Topics)
	}
	topics := r.Topics
	r.Topics = slices.Clone(topics)

	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panicked: %v", p)
		}
		if err != nil {
			name := runtime.FuncForPC(reflect.ValueOf(a).Pointer()).Name()
			err = fmt.Errorf("group %q: %w: assignor %s %w", r.Group, record.ErrInvalid, name, err)
		}
	}()
	return checkPlan(a(r), topics, subscribed)
}

func checkPlan(plan group.Plan, topics []group.Topic, subscribed map[group.MemberID][]string) (owners, error) {
	result := make(owners, len(topics))
	for _, t := range topics {
		result[t.Name] = make([]group.MemberID, t.Partitions)
	}
	for id, share := range plan {
		wanted, ok := subscribed[id]
		if !ok {
			return nil, fmt.Errorf("planned for member %d, who is not in the group", id)
		}
		for _, p := range share {
			owner := result[p.Topic]
			if p.Partition < 0 || p.Partition >= len(owner) {
				return nil, fmt.Errorf("assigned topic %q partition %d, which is out of range", p.Topic, p.Partition)
			}
			if _, ok := slices.BinarySearch(wanted, p.Topic); !ok {
				return nil, fmt.Errorf("gave topic %q partition %d to member %d, who does not subscribe to it", p.Topic, p.Partition, id)
			}
			if other := owner[p.Partition]; other != 0 {
				return nil, fmt.Errorf("gave topic %q partition %d two owners, members %d and %d", p.Topic, p.Partition, min(id, other), max(id, other))
			}
			owner[p.Partition] = id
		}
	}
	for _, t := range topics {
		if n := slices.Index(result[t.Name], 0); n >= 0 {
			return nil, fmt.Errorf("left topic %q partition %d without an owner", t.Name, n)
		}
	}
	return result, nil
}
