package group

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/partlog/partlog/internal/rapidtest"
)

func TestMain(m *testing.M) { rapidtest.RunSeeded(m) }

// request makes a group whose members, numbered from 1, subscribe to these comma-separated topics.
func request(topics []Topic, subscriptions ...string) AssignRequest {
	r := AssignRequest{Group: "g", Topics: topics}
	for i, s := range subscriptions {
		r.Members = append(r.Members, Subscription{ID: MemberID(i + 1), Topics: strings.Split(s, ",")})
	}
	return r
}

func describe(r AssignRequest, plan Plan) string {
	var shares []string
	for _, m := range r.Members {
		var share []string
		for _, p := range plan[m.ID] {
			share = append(share, fmt.Sprint(p.Topic, p.Partition))
		}
		shares = append(shares, strings.Join(share, " "))
	}
	return strings.Join(shares, " | ")
}

func TestAssignorsLayOutPartitionsAsDocumented(t *testing.T) {
	topics := []Topic{{"a", 3}, {"b", 3}}
	same, mixed := request(topics, "a,b", "a,b"), request(topics, "a,b", "b", "a")
	require.Equal(t, "a0 a1 b0 b1 | a2 b2", describe(same, Range(same)))
	require.Equal(t, "a0 a2 b1 | a1 b0 b2", describe(same, RoundRobin(same)))
	require.Equal(t, "a0 a1 b0 b1 | b2 | a2", describe(mixed, Range(mixed)))
	require.Equal(t, "a0 a2 b1 | b0 b2 | a1", describe(mixed, RoundRobin(mixed)))
	require.Equal(t, "a0 a2 | b0 b1 b2 | a1", describe(mixed, RoundRobin(request(topics, "a", "b", "a"))))
}

func TestStickyEvensOutAnySubscriptions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := []string{"a", "b", "c", "d"}
		r := AssignRequest{Group: "g"}
		for id := range rapid.IntRange(1, 8).Draw(t, "members") {
			topics := rapid.SliceOfNDistinct(rapid.SampledFrom(names), 1, 4, rapid.ID).Draw(t, "topics")
			slices.Sort(topics)
			owned := Partition{rapid.SampledFrom(names).Draw(t, "owned"), rapid.IntRange(-1, 12).Draw(t, "partition")}
			r.Members = append(r.Members, Subscription{MemberID(id + 1), topics, []Partition{owned}})
		}
		audiences := r.audiences()
		for _, name := range names {
			if len(audiences[name]) > 0 {
				r.Topics = append(r.Topics, Topic{name, rapid.IntRange(1, 12).Draw(t, "partitions")})
			}
		}
		plan := Sticky(r)
		for id, share := range plan {
			for _, p := range share {
				for _, other := range audiences[p.Topic] {
					require.Less(t, len(share)-len(plan[r.Members[other].ID]), 2, "member %d should have passed on %v", id, p)
				}
			}
		}
	})
}

func TestStickyMovesNoMoreThanEvenSharesNeed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := rapid.IntRange(1, 9).Draw(t, "members"), rapid.IntRange(1, 40).Draw(t, "partitions")
		r := request([]Topic{{"a", partitions}}, slices.Repeat([]string{"a"}, members)...)
		for n := range partitions {
			if m := rapid.IntRange(-1, members-1).Draw(t, "owner"); m >= 0 {
				r.Members[m].Owned = append(r.Members[m].Owned, Partition{"a", n})
			}
		}
		plan := Sticky(r)
		floor, extras := partitions/members, partitions%members
		kept, keepable := 0, 0
		for _, m := range r.Members {
			require.Contains(t, []int{floor, floor + 1}, len(plan[m.ID]))
			keepable += min(len(m.Owned), floor)
			if len(m.Owned) > floor && extras > 0 {
				keepable, extras = keepable+1, extras-1
			}
			for _, p := range m.Owned {
				if slices.Contains(plan[m.ID], p) {
					kept++
				}
			}
		}
		require.Equal(t, keepable, kept)
	})
}
