package election

import (
	"cmp"
	"slices"
)

// Settle returns the partition as it should be, given what is known now. Applied again, it changes nothing.
func Settle(p Partition, w World) Partition {
	p.Offline = false
	if p.Leader != NoLeader {
		p.review(w)
	}
	if p.Leader == NoLeader {
		p.elect(w)
	}
	p.finishMove(w)
	p.Eligible = filter(p.Eligible, func(b int) bool {
		m := w.Member(b)
		lost := m.Condition == Damaged || m.Condition == Wiped || w.suspect(b) && p.Leader != NoLeader
		return !lost && len(p.ISR) < w.MinISR && slices.Contains(p.Replicas, b)
	})
	p.Judged = make(map[int]Opening, len(p.Replicas))
	for _, b := range p.Replicas {
		p.Judged[b] = w.Member(b).Opening
	}
	return p
}

func (w World) fit(b int) bool {
	m := w.Member(b)
	return m.Presence == Live && m.Condition == Healthy
}

// suspect reports whether a replica may have lost committed records.
func (w World) suspect(b int) bool { return w.Lazy && w.Member(b).Unclean || w.Member(b).Short }

// knowingCommitted marks as short each replica that lacks what one of these knows to be committed. So a folder that
// was put back, or copied too early, is not taken for complete.
func (w World) knowingCommitted(brokers []int) World {
	member, committed := w.Member, int64(0)
	for _, b := range brokers {
		committed = max(committed, member(b).Committed)
	}
	w.Member = func(b int) Member {
		m := member(b)
		m.Short = m.Short || slices.Contains(brokers, b) && m.Condition.readable() && m.End < committed
		return m
	}
	return w
}

// review keeps the members that have run without a break since they were last judged.
func (p *Partition) review(w World) {
	unbroken := filter(p.ISR, func(b int) bool {
		m := w.Member(b)
		return m.Presence != Down && m.Condition != Unknown && m.Incarnation == p.Judged[b].Incarnation
	})
	steady := filter(unbroken, w.fit)
	leader := w.Member(p.Leader).Condition
	switch {
	case slices.Contains(steady, p.Leader):
		p.setISR(steady, w)
		if p.Judged[p.Leader].Condition == Damaged { // it was repaired, and its followers must look again
			p.lead(p.Leader)
		}
	case len(steady) > 0:
		p.setISR(steady, w)
		p.lead(slices.MinFunc(filter(p.Replicas, in(steady)), func(a, b int) int { return cmp.Compare(w.Leads(a), w.Leads(b)) }))
	case slices.Contains(unbroken, p.Leader) && (leader == Healthy || p.Forced || !slices.ContainsFunc(p.Eligible, w.fit)):
		// The last member never leaves: frozen, it may resume, and damaged, it serves what is intact.
		p.setISR(filter(unbroken, func(b int) bool { return b == p.Leader || w.Member(b).Condition == Healthy }), w)
	default:
		p.lead(NoLeader)
	}
}

// elect compares the logs of replicas that have all been stopped or fenced.
func (p *Partition) elect(w World) {
	pool := filter(p.Replicas, p.ReliesOn)
	present := filter(pool, func(b int) bool { return w.Member(b).Presence == Live })
	if slices.ContainsFunc(present, func(b int) bool { m := w.Member(b); return m.Condition == Unknown || m.AsOf != p.Epoch }) {
		return
	}
	w = w.knowingCommitted(present)
	candidates := filter(present, w.fit)
	complete := slices.ContainsFunc(candidates, func(b int) bool { return !w.suspect(b) })
	if len(candidates) == 0 {
		candidates = filter(present, func(b int) bool { return slices.Contains(p.ISR, b) && w.Member(b).Condition.readable() })
	}
	// An eligible replica only stands in for a member that is back with less. While every member is away, that is a
	// choice for the user. And if nobody here is provably complete, an absent one may hold more.
	p.Offline = len(candidates) == 0 || !slices.ContainsFunc(p.ISR, in(present)) || !complete && len(present) < len(pool)
	if p.Offline {
		return
	}

	longer := func(a, b int) int {
		x, y := w.Member(a), w.Member(b)
		return cmp.Or(cmp.Compare(x.LastEpoch, y.LastEpoch), cmp.Compare(x.End, y.End))
	}
	best := slices.MaxFunc(candidates, longer)
	if slices.Contains(candidates, p.Previous) && longer(p.Previous, best) == 0 {
		best = p.Previous
	}
	// A member that is stopped or damaged has what the others may have lost, and so has an eligible replica what they
	// surely have. It leads until one has caught up.
	short := w.Member(best).Short
	for _, b := range present {
		if !complete && (short || slices.Contains(p.ISR, b)) && w.Member(b).Condition.readable() && longer(b, best) > 0 {
			best, candidates = b, []int{b}
		}
	}
	// What the best one surely lacks may be in files that cannot be opened just now.
	p.Offline = w.Member(best).Short && slices.ContainsFunc(present, func(b int) bool { return w.Member(b).Condition == Unopened })
	if p.Offline {
		return
	}
	p.setISR(filter(candidates, func(b int) bool {
		return b == best || slices.Contains(p.ISR, b) && w.fit(b) && (!w.suspect(b) || longer(b, best) == 0)
	}), w)
	p.Eligible = filter(p.Eligible, func(b int) bool { return !w.Member(b).Short })
	for _, b := range present { // even an outdated copy of the registry reuses no epoch
		p.Epoch = max(p.Epoch, w.Member(b).LastEpoch)
	}
	p.lead(best)
	p.Start = min(p.Start, w.Member(best).End) // offsets that were lost will be used again
	if w.Lazy && w.fit(best) {
		p.LossEpoch = p.Epoch
	}
}

func (p *Partition) finishMove(w World) {
	if p.Target == nil || p.Leader == NoLeader || slices.ContainsFunc(p.Target, func(b int) bool { return !slices.Contains(p.ISR, b) || !w.fit(b) }) {
		return
	}
	p.Replicas, p.Target = p.Target, nil
	p.setISR(p.Replicas, w)
	p.Version++
	if p.Leader != p.Replicas[0] {
		p.lead(p.Replicas[0])
	}
}

func (p *Partition) setISR(members []int, w World) {
	members = slices.Sorted(slices.Values(members))
	if slices.Equal(members, p.ISR) {
		return
	}
	p.Eligible = filter(slices.Concat(p.Eligible, p.ISR), func(b int) bool {
		return len(members) < w.MinISR && !slices.Contains(members, b)
	})
	p.ISR = members
	p.Version++
}

func (p *Partition) lead(broker int) {
	if p.Leader != NoLeader {
		p.Previous = p.Leader
	}
	p.Leader, p.Forced = broker, false
	p.Epoch, p.Dice = p.Epoch+1+skip(p.Epoch, p.Dice), 0
	p.Version++
}
