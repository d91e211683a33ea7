package registry

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/topicpart"
)

func TestReportFromAnEarlierStayCountsForNothing(t *testing.T) {
	r, key := &Registry{}, topicpart.Key{Topic: "t"}
	report := election.Report{Opening: election.Opening{Incarnation: 1, Condition: election.Healthy}}
	r.sessions = []*Session{nil, {registry: r, broker: 1, reports: map[topicpart.Key]election.Report{key: report}}}
	back := election.Move(election.New([]int{0}), []int{1})
	world := (&Edit{registry: r}).World(&Topic{Name: "t", Partitions: []*election.Partition{&back}}, 0)
	require.Equal(t, election.Unknown, world.Member(1).Condition)

	report.Since = back.Since[1]
	r.sessions[1].reports[key] = report
	require.Equal(t, election.Healthy, world.Member(1).Condition)
}
