package election

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/replica"
)

type members [3]Member

func (m *members) world() World {
	return World{Member: func(b int) Member { return m[b] }, Leads: func(int) int { return 0 }, MinISR: 2}
}

func healthy(incarnation int64) Member {
	return Member{Presence: Live, Report: Report{Opening: Opening{incarnation, Healthy}}}
}

func running() (Partition, *members) {
	m := &members{healthy(1), healthy(2), healthy(3)}
	return Settle(New([]int{0, 1, 2}), m.world()), m
}

func TestAfterARestartTheGreatestEpochThenEndLeads(t *testing.T) {
	p, m := running()
	p = Reopened(p)
	for b, position := range [][2]int{{1, 90}, {2, 40}, {2, 50}} {
		require.Equal(t, NoLeader, Settle(p, m.world()).Leader, "it waits for every report")
		m[b].AsOf, m[b].LastEpoch, m[b].End = p.Epoch, int32(position[0]), int64(position[1])
	}
	require.Equal(t, 2, Settle(p, m.world()).Leader)
	m[2].Condition = Damaged
	p = Settle(p, m.world())
	require.Equal(t, 1, p.Leader)
	require.Equal(t, []int{0, 1}, p.ISR)
}

func TestMemberThatRestartedUnseenLeavesTheISR(t *testing.T) {
	p, m := running()
	m[0] = healthy(9)
	p = Settle(p, m.world())
	require.Equal(t, []int{1, 2}, p.ISR)
	require.Equal(t, 1, p.Leader)
}

func TestProposalForAnEarlierIncarnationIsRefused(t *testing.T) {
	p, m := running()
	m[2] = Member{}
	p = Settle(p, m.world())
	m[2] = healthy(4)
	p = Settle(p, m.world())
	add := replica.Proposal{Epoch: p.Epoch, Version: p.Version, ISR: []int{0, 1, 2}, Joining: map[int]int64{2: 4}}
	accepted, err := Propose(p, m.world(), 0, add)
	require.NoError(t, err)
	require.Equal(t, add.ISR, Settle(accepted, m.world()).ISR)

	_, err = Propose(accepted, m.world(), 0, add)
	require.ErrorIs(t, err, log.ErrFenced, "an old version")
	_, err = Propose(p, m.world(), 1, add)
	require.ErrorIs(t, err, log.ErrFenced, "not the leader")
	m[2] = healthy(5) // wiped and restarted while the request was held
	_, err = Propose(Settle(p, m.world()), m.world(), 0, add)
	require.ErrorIs(t, err, log.ErrFenced)
}

func TestStoppedLeaderYieldsToNoReplicaThatHasLostRecords(t *testing.T) {
	for end, leader := range map[int64]int{48: 0, 55: 1} {
		m := &members{healthy(1), healthy(2)}
		w := m.world()
		w.Lazy = true
		p := Settle(New([]int{0, 1}), w)
		m[1] = Member{}
		m[0].Condition = Stopped
		p = Settle(p, w)
		m[1] = healthy(3)
		m[1].Unclean = true
		p = Settle(p, w)
		m[0].AsOf, m[0].LastEpoch, m[0].End = p.Epoch, 1, 55
		m[1].AsOf, m[1].LastEpoch, m[1].End = p.Epoch, 1, end
		p = Settle(p, w)
		require.Equal(t, leader, p.Leader)
		require.Equal(t, []int{leader}, p.ISR)
		require.Equal(t, p.Epoch, Settle(p, w).Epoch)
	}
}

func TestReplicaThatLacksCommittedRecordsWaitsForOneThatCannotBeOpenedYet(t *testing.T) {
	m := &members{healthy(1), healthy(2)}
	w := m.world()
	w.Lazy = true
	p := Reopened(Settle(New([]int{0, 1}), w))
	m[0], m[1] = healthy(3), healthy(4)
	m[0].AsOf, m[0].Condition = p.Epoch, Unopened
	m[1].AsOf, m[1].LastEpoch, m[1].End, m[1].Unclean = p.Epoch, 1, 48, true
	require.Equal(t, 1, Settle(p, w).Leader, "nothing shows that it lacks any")

	m[1].Short = true
	p = Settle(p, w)
	require.True(t, p.Offline)
	m[0].Condition, m[0].LastEpoch, m[0].End = Healthy, 1, 55
	require.Equal(t, 0, Settle(p, w).Leader)
}

func TestRulesHoldUnderAnyReports(t *testing.T) {
	for seed := range uint64(300) {
		rnd := rand.New(rand.NewPCG(seed, 0))
		p, m := running()
		for range 50 {
			b := rnd.IntN(3)
			m[b].Presence, m[b].Condition = Presence(min(rnd.IntN(5), 2)), Condition(max(1, rnd.IntN(12)-6))
			m[b].Incarnation += rnd.Int64N(2)
			for b := range m {
				m[b].AsOf = p.Epoch
			}
			before := p
			p = Settle(p, m.world())
			require.True(t, p.Same(Settle(p, m.world())) || p.Leader == NoLeader || m[p.Leader].Condition != Healthy, "seed %d: it has not settled", seed)
			require.NotEmpty(t, p.ISR)
			if p.Leader != before.Leader {
				require.Greater(t, p.Epoch, before.Epoch)
			}
			if p.Leader != NoLeader {
				require.Contains(t, p.ISR, p.Leader)
				require.Contains(t, slices.Concat(before.ISR, before.Eligible), p.Leader)
			}
			add := replica.Proposal{Epoch: p.Epoch, Version: p.Version, ISR: []int{0, 1, 2}, Joining: map[int]int64{}}
			for b := range m {
				add.Joining[b] = m[b].Incarnation
			}
			p, _ = Propose(p, m.world(), p.Leader, add) // a refusal leaves it as it is
		}
	}
}

func TestAStoppedEligibleReplicaLeadsOnlyIfTheLastMemberHasLostCommittedRecords(t *testing.T) {
	for short, leader := range map[bool]int{true: 0, false: 1} {
		m := &members{healthy(1), healthy(2)}
		w := m.world()
		w.Lazy = true
		p := Settle(New([]int{0, 1}), w)
		m[0].Condition = Stopped
		p = Settle(p, w)
		require.Equal(t, []int{0}, p.Eligible)
		m[1] = healthy(3)
		m[1].Unclean, m[1].Short = true, short
		p = Settle(p, w)
		m[0].AsOf, m[0].LastEpoch, m[0].End = p.Epoch, 1, 55
		m[1].AsOf, m[1].LastEpoch, m[1].End = p.Epoch, 1, 48
		require.Equal(t, leader, Settle(p, w).Leader)
	}
}
