package kafkaserver_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/kafkaserver"
	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
)

func (r *rig) goMember(group string) (*partlog.Consumer, error) {
	return r.cluster.NewConsumer(r.t.Context(), partlog.ConsumerConfig{Group: group, Topics: []string{"t"}})
}

func (r *rig) describe(group string) kmsg.DescribeGroupsResponseGroup {
	return wire.Do[*kmsg.DescribeGroupsResponse](r.Client, &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{group}}).Groups[0]
}

func TestAGroupGoesFromGoMembersToWireMembersAndBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		clustertest.Put(t, r.topic, "a", "b", "c")
		member := clustertest.Must(r.goMember("g"))
		clustertest.Must(member.Poll(t.Context(), 1))
		require.NoError(t, member.Commit(t.Context()))
		r.refuses(kerr.InconsistentGroupProtocol, wire.Join("g", ""))
		r.refuses(kerr.UnknownMemberID, wire.Commit("g", "t", 0, 3, ""))
		r.refuses(kerr.NonEmptyGroup, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}})
		var owned kmsg.ConsumerMemberAssignment
		require.NoError(t, owned.ReadFrom(r.describe("g").Members[0].MemberAssignment))
		require.Equal(t, []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: []int32{0}}}, owned.Topics)
		require.Equal(t, "Stable", wire.Do[*kmsg.ListGroupsResponse](r.Client, &kmsg.ListGroupsRequest{Version: 5}).Groups[0].GroupState)
		require.NoError(t, member.Close())

		joined := r.join("g")
		require.EqualValues(t, 1, r.committed("g").Offset)
		_, err := r.goMember("g")
		require.ErrorIs(t, err, partlog.ErrConflict)
		require.ErrorIs(t, r.cluster.SeekGroup(t.Context(), "g", "t", partlog.Latest()), partlog.ErrConflict)
		require.ErrorIs(t, r.cluster.DeleteGroup(t.Context(), "g"), partlog.ErrConflict)
		require.Equal(t, 1, r.cluster.Stats().Groups["g"].Members)
		commit := wire.Commit("g", "t", 0, 2, "")
		r.refuses(kerr.UnknownMemberID, commit)
		commit.MemberID, commit.Generation = joined.MemberID, joined.Generation
		other := rigOn(t, r.cluster, kafkaserver.Config{}) // listeners share the groups
		other.ok(commit, &kmsg.LeaveGroupRequest{Group: "g", MemberID: joined.MemberID})

		member = clustertest.Must(r.goMember("g"))
		require.Equal(t, "c", string(clustertest.Must(member.Poll(t.Context(), 1))[0].Value))
		require.NoError(t, member.Close())
		require.NoError(t, r.cluster.DeleteGroup(t.Context(), "g"))
		require.Equal(t, "Dead", r.describe("g").State)
	})
}

func TestWireMembersEndWithTheirSessionOrTheLastListener(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		r.join("g")
		time.Sleep(time.Minute)
		synctest.Wait()
		require.Equal(t, "Empty", r.describe("g").State)
		time.Sleep(9 * time.Minute)
		r.ok(wire.Metadata("t", false))
		time.Sleep(2 * time.Minute)
		require.Equal(t, "Dead", r.describe("g").State)

		r.join("g")
		require.NoError(t, r.pipes.Close())
		synctest.Wait()
		require.NoError(t, clustertest.Must(r.goMember("g")).Close())
	})
}

func TestCommitsKeepTheirMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{Partitions: 2})
		require.EqualValues(t, -1, r.committed("g").Offset)
		r.ok(wire.Commit("g", "t", 0, 9, "old"), wire.Commit("g", "t", 0, 4, "note\x00"), wire.Commit("g", "t", 1, 1, ""))
		r.refuses(kerr.OffsetMetadataTooLarge, wire.Commit("g", "t", 0, 5, string(make([]byte, 4097))))
		for range 2 {
			require.Equal(t, kmsg.OffsetFetchResponseTopicPartition{Offset: 4, LeaderEpoch: -1, Metadata: new("note\x00")}, r.committed("g"))
			r = r.powerCut()
		}
		r.ok(wire.Uncommit("g", "t", 0))
		for range 2 {
			all := wire.Do[*kmsg.OffsetFetchResponse](r.Client, &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}}})
			require.Equal(t, []kmsg.OffsetFetchResponseGroupTopicPartition{{Partition: 1, Offset: 1, LeaderEpoch: -1, Metadata: new("")}}, all.Groups[0].Topics[0].Partitions)
			r = r.powerCut()
		}
		r.ok(&kmsg.DeleteGroupsRequest{Groups: []string{"g"}})
		r.refuses(kerr.GroupIDNotFound, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}})
	})
}

func TestAWireCommitCountsForUntilConsumedBy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{UntilConsumedBy: []string{"g"}})
		clustertest.PutEach(t, r.topic, "a", "b")
		r.ok(wire.Commit("g", "t", 0, 2, ""))
		require.NoError(t, r.cluster.Maintain(t.Context()))
		require.Empty(t, r.values())
	})
}

func TestAWireCommitForgetsFinishedRecords(t *testing.T) {
	for name, commit := range map[string]func(*rig){
		"plain": func(r *rig) { r.ok(wire.Commit("g", "t", 0, 0, "")) },
		"in a transaction": func(r *rig) {
			p := r.producer("txn")
			r.ok(p.AddGroup("g"), p.Commit("g", "t", 0, 0, ""), p.End(true))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 1, partlog.TopicConfig{})
			r.ok(wire.Produce("t", 0, batch("a=stuck", "b=done")))
			handled := func() map[string]bool {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				seen := make(chan string, 1000)
				require.NoError(t, r.cluster.Consume(ctx, partlog.GroupConfig{Name: "g", Topics: []string{"t"}, Workers: 2}, func(_ context.Context, rec partlog.Record) error {
					if seen <- string(rec.Value); string(rec.Value) == "stuck" {
						return errors.New("not yet")
					}
					return nil
				}))
				all := map[string]bool{}
				for len(seen) > 0 {
					all[<-seen] = true
				}
				return all
			}
			require.True(t, handled()["done"])
			require.False(t, handled()["done"])
			commit(r)
			r = r.powerCut()
			require.True(t, handled()["done"], name)
		})
	}
}

func TestATransactionsCommitsWaitForItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		p := r.producer("txn")
		r.refuses(kerr.InvalidTxnState, p.Commit("g", "t", 0, 9, ""))
		r.refuses(kerr.TransactionAbortable, p.Produce("t", 0, 0, "outside"))
		r.ok(p.Add("t", 0), p.Produce("t", 0, 0, "aborted"), p.AddGroup("g"), p.Commit("g", "t", 0, 7, ""), p.End(false))
		require.EqualValues(t, -1, r.committed("g").Offset)

		r.ok(p.Add("t", 0), p.Produce("t", 0, 1, "kept"), p.AddGroup("g"), p.Commit("g", "t", 0, 3, "m"))
		stable := wire.Fetch("t", 0, 0)
		stable.IsolationLevel = 1
		for range 2 {
			r.refuses(kerr.UnstableOffsetCommit, wire.Committed("g", "t", 0))
			_, err := r.goMember("g")
			require.ErrorIs(t, err, partlog.ErrConflict)
			got := r.fetch(stable)
			require.Equal(t, []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: p.ID}}, got.AbortedTransactions)
			require.Equal(t, []string{"aborted"}, valuesIn(t, got.RecordBatches))
			require.Equal(t, [2]int64{2, 3}, [2]int64{got.LastStableOffset, got.HighWatermark})
			r = r.powerCut()
		}
		r.ok(p.End(true))
		for range 2 {
			require.EqualValues(t, 3, clustertest.Must(r.cluster.GroupOffsets(t.Context(), "g"))[0].Committed)
			require.Equal(t, "m", *r.committed("g").Metadata)
			require.Equal(t, []string{"kept"}, r.values())
			r = r.powerCut()
		}

		// Of two commits, the later in the log wins.
		r.ok(p.AddGroup("g"), p.Commit("g", "t", 0, 1, ""), wire.Commit("g", "t", 0, 2, ""), p.End(true))
		require.EqualValues(t, 2, r.committed("g").Offset)
		r = r.powerCut()
		require.EqualValues(t, 2, r.committed("g").Offset)

		r.ok(p.AddGroup("g"), p.Commit("g", "t", 0, 1, ""))
		r.producer("txn")
		r.refuses(kerr.ProducerFenced, p.End(true))
		require.EqualValues(t, 2, r.committed("g").Offset)
	})
}
