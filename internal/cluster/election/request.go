package election

import (
	"fmt"
	"maps"
	"slices"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// New returns a partition that awaits its first election, which comes once its replicas have their folders.
func New(replicas []int) Partition {
	return Partition{Leader: NoLeader, Previous: replicas[0], Replicas: slices.Clone(replicas), ISR: slices.Sorted(slices.Values(replicas))}
}

// Reopened returns a stored partition as it is when the process starts: nobody leads yet.
func Reopened(p Partition) Partition {
	p.Previous, p.Leader = p.Leader, NoLeader
	return p
}

// Propose applies a leader's change of the ISR, or rejects it with [log.ErrFenced].
func Propose(p Partition, w World, leader int, c replica.Proposal) (Partition, error) {
	if p.Leader != leader || p.Epoch != c.Epoch || p.Version != c.Version || !slices.Contains(c.ISR, leader) {
		return p, fmt.Errorf("%w: broker %d leads epoch %d, at version %d", log.ErrFenced, p.Leader, p.Epoch, p.Version)
	}
	for _, b := range filter(c.ISR, notIn(p.ISR)) {
		caughtUp := Opening{c.Joining[b], Healthy}
		if !w.fit(b) || w.Member(b).Opening != caughtUp || p.Judged[b] != caughtUp || !slices.Contains(p.Replicas, b) {
			return p, fmt.Errorf("%w: broker %d is not as it was when it caught up", log.ErrFenced, b)
		}
	}
	if w.Member(leader).Condition == Stopped && slices.ContainsFunc(filter(p.ISR, notIn(c.ISR)), w.fit) {
		return p, fmt.Errorf("%w: broker %d has stopped, which may be why its followers lag", log.ErrFenced, leader)
	}
	p.setISR(c.ISR, w)
	p.Version = c.Version + 1
	return p, nil
}

// Move starts moving a partition to the target's brokers. It replaces a move that is under way.
func Move(p Partition, target []int) Partition {
	p.Version++
	added := filter(target, notIn(p.Replicas))
	if len(added) > 0 {
		since := map[int]int32{}
		maps.Copy(since, p.Since)
		for _, b := range added {
			since[b] = p.Version
		}
		p.Since = since
	}
	p.Replicas, p.Target = slices.Concat(p.Replicas, added), slices.Clone(target)
	return p
}

// CanHandOver reports whether a broker could lead instead, with no loss.
func CanHandOver(p Partition, w World, broker int) bool {
	return p.Leader != NoLeader && slices.Contains(p.ISR, broker) && w.fit(broker) && w.Member(broker).Opening == p.Judged[broker]
}

// HandOver makes a broker for which CanHandOver holds the leader.
func HandOver(p Partition, broker int) Partition {
	if p.Leader != broker {
		p.lead(broker)
	}
	return p
}

// Force makes a running replica the leader, whatever it lacks. The others will drop what it does not have.
func Force(p Partition, w World, broker int) (Partition, error) {
	m := w.Member(broker)
	switch {
	case !slices.Contains(p.Replicas, broker):
		return p, fmt.Errorf("%w: broker %d is not among the replicas %v", record.ErrInvalid, broker, p.Replicas)
	case m.Presence != Live || !m.Condition.readable() && m.Condition != Wiped:
		return p, fmt.Errorf("%w: broker %d is not running, or has not opened this partition", record.ErrInvalid, broker)
	case CanHandOver(p, w, broker) && len(p.ISR) > 1:
		return HandOver(p, broker), nil
	}
	return GoOnFrom(p, w, broker), nil
}

// GoOnFrom makes a replica the leader and the whole ISR, and lets the others drop committed records that it lacks.
func GoOnFrom(p Partition, w World, broker int) Partition {
	for _, b := range p.Replicas { // the replicas may know of later epochs than a copy of the metadata does
		p.Epoch = max(p.Epoch, w.Member(b).LastEpoch)
	}
	p.lead(broker)
	p.ISR, p.Eligible, p.LossEpoch, p.Forced = []int{broker}, nil, p.Epoch, true
	p.Start, p.Judged = 0, map[int]Opening{broker: w.Member(broker).Opening}
	return p
}
