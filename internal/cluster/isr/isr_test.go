package isr

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	all   = []int{0, 1, 2}
	rules = Rules{MinISR: 2, MaxLagTime: 10 * time.Second}
)

func at(second int) time.Time { return time.Unix(int64(1000+second), 0) }
func to(end int64) Progress   { return Progress{End: end, Synced: end} }

func leading(members []int, end, committed int64) *Machine {
	m := New(0, to(end), committed)
	m.SetMembers(all, members, 1, rules, at(0))
	return m
}

// proposal gives nil if no change is due.
func proposal(m *Machine, second int) []int {
	change, _ := m.Propose(at(second))
	return change.Members
}

func TestHighWatermarkIsTheLeastSafeEnd(t *testing.T) {
	m := leading(all, 0, 0)
	m.Appended(Progress{End: 10, Synced: 4}, at(0))
	m.Fetched(1, 1, to(10), at(0))
	require.Zero(t, m.HighWatermark())
	m.Fetched(2, 1, Progress{End: 10, Synced: 7}, at(0))
	require.EqualValues(t, 4, m.HighWatermark(), "the leader's own sync counts")
	m.Appended(to(10), at(0))
	require.EqualValues(t, 7, m.HighWatermark())
}

func TestUnderALazyPolicyADurableAppendCountsOnlyOnceSynced(t *testing.T) {
	lazy := rules
	lazy.Lazy = true
	m := New(0, Progress{End: 5}, 3)
	m.InheritDurable()
	m.SetMembers(all, []int{0, 1}, 1, lazy, at(0))
	m.Appended(to(5), at(0))
	m.Fetched(1, 1, Progress{End: 5}, at(0))
	require.EqualValues(t, 3, m.HighWatermark(), "any append that the last leader left may be one")
	m.Fetched(1, 1, to(5), at(0))

	m.ExpectDurable()
	m.Appended(to(6), at(0))
	m.Fetched(1, 1, Progress{End: 6, Synced: 5}, at(0))
	require.EqualValues(t, 5, m.HighWatermark())
	m.AppendedDurable(to(6), at(0))
	require.EqualValues(t, 5, m.HighWatermark())

	m.Appended(Progress{End: 9, Synced: 6}, at(0))
	m.Fetched(1, 1, Progress{End: 9, Synced: 6}, at(0))
	require.EqualValues(t, 9, m.HighWatermark())
	m.Fetched(2, 1, Progress{End: 9, Synced: 5}, at(0))
	require.Nil(t, proposal(m, 0), "a joiner must sync it too")
}

func TestJoinerNeedsTheEpochsStartAsWellAsTheHighWatermark(t *testing.T) {
	m := leading([]int{0, 1}, 100, 90)
	m.Fetched(2, 1, to(90), at(0))
	require.Nil(t, proposal(m, 0))
	require.False(t, m.ReachedEpoch())
	m.Fetched(2, 1, to(100), at(0))
	require.Equal(t, all, proposal(m, 0))
}

func TestCommitsWaitForBothSetsWhileAChangeIsUnresolved(t *testing.T) {
	m := leading([]int{0, 1}, 0, 0)
	m.Fetched(2, 1, to(0), at(0))
	require.Equal(t, all, proposal(m, 0))
	m.Appended(to(5), at(0))
	m.Fetched(1, 1, to(5), at(0))
	require.Zero(t, m.HighWatermark(), "the joiner may be electable already")
	m.Rejected(1, at(0))
	require.EqualValues(t, 5, m.HighWatermark())

	m = leading(all, 0, 0)
	m.Appended(to(5), at(0))
	m.Fetched(1, 1, to(5), at(0))
	require.Equal(t, []int{0, 1}, proposal(m, 10))
	require.Zero(t, m.HighWatermark(), "the leaver may be electable still")
	m.Rejected(1, at(10))
	require.Zero(t, m.HighWatermark())
	require.Equal(t, []int{0, 1}, proposal(m, 10))
	m.Accepted(1, at(10))
	require.EqualValues(t, 5, m.HighWatermark())
}

func TestLateAnswersAndVersionsAreIgnored(t *testing.T) {
	m := leading([]int{0, 1}, 0, 0)
	m.Fetched(2, 1, to(0), at(0))
	proposal(m, 0)
	m.SetMembers(all, []int{0}, 2, rules, at(0))
	m.Accepted(1, at(0))
	m.SetMembers(all, all, 1, rules, at(0))
	require.Equal(t, []int{0}, m.Members())
	require.Nil(t, proposal(m, 0), "those that left must fetch again")
}

func TestOnlyANewIncarnationMovesAFollowerBack(t *testing.T) {
	m := leading(all, 10, 0)
	m.Fetched(1, 5, to(10), at(0))
	m.Fetched(1, 5, to(3), at(0))
	m.Fetched(2, 5, to(10), at(0))
	require.EqualValues(t, 10, m.HighWatermark())

	m.Appended(to(20), at(0))
	m.Fetched(1, 5, to(20), at(0))
	m.Fetched(1, 6, to(12), at(0))
	require.False(t, m.Fetched(1, 5, to(20), at(0)))
	require.False(t, m.Fetched(7, 1, to(20), at(0)))
	m.Fetched(2, 5, to(20), at(0))
	require.EqualValues(t, 12, m.HighWatermark())
}

func TestFollowerThatKeepsUpStaysWithoutEverReachingTheEnd(t *testing.T) {
	m := leading(all, 0, 0)
	require.Zero(t, m.Deadline(), "no timer while idle")
	for second := range 100 {
		m.Appended(to(int64(second+1)), at(second))
		m.Fetched(1, 1, to(int64(second)), at(second))
		m.Fetched(2, 1, to(int64(second)), at(second))
		require.Nil(t, proposal(m, second))
	}
	m.Fetched(1, 1, to(100), at(100))
	require.Equal(t, at(108), m.Deadline())
	require.Nil(t, proposal(m, 107))
	require.Equal(t, []int{0, 1}, proposal(m, 108))
}

func TestHighWatermarkFreezesBelowMinISR(t *testing.T) {
	m := leading([]int{0}, 5, 5)
	m.Appended(to(9), at(0))
	require.False(t, m.Enough())
	m.Fetched(1, 1, to(9), at(0))
	require.Equal(t, []int{0, 1}, proposal(m, 0))
	require.EqualValues(t, 5, m.HighWatermark())
	m.Accepted(1, at(0))
	require.EqualValues(t, 9, m.HighWatermark())
}

func TestLazierPolicyCommitsWhatWasWaitingForASync(t *testing.T) {
	m := leading([]int{0, 1}, 5, 0)
	m.Fetched(1, 1, Progress{End: 5}, at(0))
	lazy := rules
	lazy.Lazy = true
	m.SetMembers(all, []int{0, 1}, 1, lazy, at(0))
	require.EqualValues(t, 5, m.HighWatermark())
}
