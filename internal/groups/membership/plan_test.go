package membership

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/rapidtest"
	"github.com/partlog/partlog/record"
)

func TestMain(m *testing.M) { rapidtest.RunSeeded(m) }

// request makes a group whose members, numbered from 1, subscribe to these comma-separated topics.
func request(topics []group.Topic, subscriptions ...string) group.AssignRequest {
	r := group.AssignRequest{Group: "g", Topics: topics}
	for i, s := range subscriptions {
		r.Members = append(r.Members, group.Subscription{ID: group.MemberID(i + 1), Topics: strings.Split(s, ",")})
	}
	return r
}

func TestBuiltInAssignorsPassTheCheckForAnySubscriptions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := []string{"a", "b", "c", "d"}
		r := request(nil, "a,b,c,d")
		for _, name := range names {
			r.Topics = append(r.Topics, group.Topic{Name: name, Partitions: rapid.IntRange(1, 12).Draw(t, "partitions")})
		}
		for id := range rapid.IntRange(0, 7).Draw(t, "members") {
			topics := rapid.SliceOfNDistinct(rapid.SampledFrom(names), 1, 4, rapid.ID).Draw(t, "topics")
			slices.Sort(topics)
			owned := partitionOf(rapid.SampledFrom(names).Draw(t, "owned"), rapid.IntRange(-1, 12).Draw(t, "partition"))
			r.Members = append(r.Members, group.Subscription{ID: group.MemberID(id + 2), Topics: topics, Owned: []group.Partition{owned}})
		}
		for _, a := range []group.Assignor{group.Range, group.RoundRobin, group.Sticky} {
			_, err := decide(a, r)
			require.NoError(t, err)
		}
	})
}

func partitionOf(topic string, n int) group.Partition {
	return group.Partition{Topic: topic, Partition: n}
}

func TestBadPlanNamesTheAssignorAndTheFault(t *testing.T) {
	a0, a1, b0 := partitionOf("a", 0), partitionOf("a", 1), partitionOf("b", 0)
	for want, plan := range map[string]group.Plan{
		`"a" partition 2, which is out of range`:  {1: {a0, a1, b0, partitionOf("a", 2)}},
		`"a" partition -1, which is out of range`: {1: {a0, a1, b0, partitionOf("a", -1)}},
		`"c" partition 0, which is out of range`:  {1: {a0, a1, b0, partitionOf("c", 0)}},
		`"a" partition 1 two owners`:              {1: {a0, a1, b0}, 2: {a1}},
		`"a" partition 1 without an owner`:        {1: {a0, b0}},
		`member 2, who does not subscribe`:        {1: {a0, a1}, 2: {b0}},
		`member 3, who is not in the group`:       {1: {a0, a1}, 3: {b0}},
		`panicked: no plan`:                       nil,
	} {
		_, err := decide(func(r group.AssignRequest) group.Plan {
			r.Topics[0].Partitions, r.Members[1].Topics[0] = 99, "b" // must not sway the check
			if plan == nil {
				panic("no plan")
			}
			return plan
		}, request([]group.Topic{{Name: "a", Partitions: 2}, {Name: "b", Partitions: 1}}, "a,b", "a"))
		require.ErrorIs(t, err, record.ErrInvalid)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "TestBadPlanNamesTheAssignorAndTheFault")
	}
}
