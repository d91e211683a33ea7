package kafka

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/topicpart"
)

func TestConsumeSeesOnlyCommittedTransactions(t *testing.T) {
	t.Parallel()
	consumeSeesOnlyCommitted(t, connect(t, startFake(t).ListenAddrs()))
}

func consumeSeesOnlyCommitted(t *testing.T, k remote) {
	topic := k.newTopic(1)
	k.transact(topic, numbered(0, 2))(kgo.TryAbort)
	k.transact(topic, numbered(2, 4))(kgo.TryCommit)
	k.transact(topic, numbered(4, 6))(kgo.TryAbort)
	g := groupOn(topic)
	j := consume(t, k, g, nil)
	require.Equal(t, []string{"2", "3"}, values(j.take(2)))
	k.awaitCommitted(g.Name, topic, 9) // past the last marker
	j.stop()
}

func TestAStuckPartitionIsPausedAndStarvesNoOther(t *testing.T) {
	t.Parallel()
	polls := &pollHook{bell: newBell()}
	k := connect(t, startFake(t).ListenAddrs(), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.WithHooks(polls))
	stuck, free := k.newTopic(1), k.newTopic(1)
	const count = 100 // a full lane, a full backlog, and more
	produce(t, k, stuck, slices.Repeat([]partlog.Record{{Key: []byte("k"), Value: make([]byte, 900<<10)}}, count)...)
	g, release := groupOn(stuck, free), make(chan bool)
	g.Workers = 2
	j := consume(t, k, g, func(_ context.Context, r partlog.Record) error {
		if r.Topic == stuck {
			<-release
		}
		return nil
	})
	unblock := sync.OnceFunc(func() { close(release) })
	defer unblock()
	consumer := polls.member(t)
	polls.await(t, "it is paused", func() bool { return len(consumer.PauseFetchPartitions(nil)[stuck]) == 1 })
	produce(t, k, free, numbered(0, 1)...)
	require.Equal(t, free, j.take(1)[0].Topic)

	unblock()
	for i, r := range j.take(count) {
		require.EqualValues(t, i, r.Offset)
	}
	j.stop()
}

func TestAMemberThatIsThrownOutCommitsNothingAndRejoins(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	warnings := newLogText()
	k := connect(t, fake.ListenAddrs(), kgo.WithLogger(kgo.BasicLogger(warnings, kgo.LogLevelWarn, nil)))
	topic := k.newTopic(1)
	produce(t, k, topic, numbered(0, 3)...)
	g, firstTime := groupOn(topic), make(chan bool, 1)
	firstTime <- true
	j := consume(t, k, g, func(ctx context.Context, _ partlog.Record) error {
		select {
		case <-firstTime:
			fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.IllegalGeneration})
			<-ctx.Done()
		default:
		}
		return nil
	})
	require.ElementsMatch(t, []string{"0", "0", "1", "2"}, values(j.take(4)))
	j.stop()
	require.EqualValues(t, 3, k.committed(g.Name, topic))
	require.Contains(t, warnings.String(), "Kafka failed, and will be tried again")
}

func TestACommitBeyondTheLogIsAGapThatGoesBack(t *testing.T) {
	t.Parallel()
	commitBeyondTheLog(t, connect(t, startFake(t).ListenAddrs()))
}

func commitBeyondTheLog(t *testing.T, k remote) {
	topic := k.newTopic(1)
	produce(t, k, topic, numbered(0, 3)...)
	g, gaps := groupOn(topic), make(chan partlog.Gap, 10)
	require.NoError(t, persist(patient(t), func(error) {}, func() error {
		return k.store(t.Context(), g.Name, map[topicpart.Key]int64{keyOf(topic, 0): 50})
	}))
	g.OnGap = func(gap partlog.Gap) error { gaps <- gap; return nil }
	j := consume(t, k, g, nil)
	require.Equal(t, partlog.Gap{Topic: topic, From: 50, To: 3}, receive(t, gaps))
	k.awaitCommitted(g.Name, topic, 3)
	produce(t, k, topic, numbered(3, 4)...)
	require.Equal(t, []string{"3"}, values(j.take(1)))
	j.stop()
	require.Empty(t, gaps)
}

func TestATailThatKafkaLostIsDiverged(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	k := connect(t, fake.ListenAddrs())
	topic := k.newTopic(1)
	produce(t, k, topic, numbered(0, 3)...)
	g := groupOn(topic)
	j := consume(t, k, g, nil)
	j.take(3)
	j.stop()
	fake.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		reply := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		reply.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{
			Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 1}},
		}}
		return reply, nil, true
	})
	err := consume(t, k, g, nil).wait()
	require.ErrorIs(t, err, partlog.ErrDiverged)
	gap, _ := errors.AsType[*partlog.GapError](err)
	require.Equal(t, partlog.Gap{Topic: topic, From: 3, To: 1}, gap.Gap)

	g.OnGap = func(partlog.Gap) error { return nil }
	j = consume(t, k, g, nil)
	require.Equal(t, []string{"1", "2"}, values(j.take(2)))
	j.stop()
}

func TestConsumeRidesOutWhatPassesAndEndsOnWhatLasts(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		key     kmsg.Key
		err     *kerr.Error
		lasting bool
	}{
		{kmsg.OffsetCommit, kerr.RebalanceInProgress, false},
		{kmsg.OffsetCommit, kerr.CoordinatorLoadInProgress, false},
		{kmsg.OffsetFetch, kerr.UnknownServerError, false},
		{kmsg.Fetch, kerr.NotLeaderForPartition, false},
		{kmsg.OffsetCommit, kerr.GroupAuthorizationFailed, true},
		{kmsg.JoinGroup, kerr.InvalidSessionTimeout, true},
		{kmsg.Fetch, kerr.TopicAuthorizationFailed, true},
	} {
		t.Run(test.key.Name()+" "+test.err.Message, func(t *testing.T) {
			t.Parallel()
			fake := startFake(t)
			k := connect(t, fake.ListenAddrs())
			topic := k.newTopic(1)
			produce(t, k, topic, numbered(0, 3)...)
			fault, g := fail(fake, test.key, test.err, 3), groupOn(topic)
			j := consume(t, k, g, nil)
			if test.lasting {
				require.ErrorIs(t, j.wait(), test.err)
				return
			}
			j.take(3)
			j.stop()
			require.EqualValues(t, 3, fault.Hits())
			require.EqualValues(t, 3, k.committed(g.Name, topic))
		})
	}
}

func TestConsumeEndsWhenItsTopicIsDeleted(t *testing.T) {
	t.Parallel()
	deletedTopicEndsConsume(t, connect(t, startFake(t).ListenAddrs(), kgo.ConsiderMissingTopicDeletedAfter(0)))
}

func deletedTopicEndsConsume(t *testing.T, k remote) {
	topic := k.newTopic(1)
	produce(t, k, topic, numbered(0, 1)...)
	g := groupOn(topic)
	j := consume(t, k, g, nil)
	k.awaitCommitted(g.Name, topic, 1)
	_, err := k.admin.DeleteTopic(patient(t), topic)
	require.NoError(t, err)
	require.ErrorIs(t, j.wait(), partlog.ErrNotFound)
}

func TestAPartitionWhoseCommitCouldNotBeFetchedIsNotLeftOut(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	k := connect(t, fake.ListenAddrs())
	topic := k.newTopic(1)
	produce(t, k, topic, numbered(0, 3)...)
	held, release := holdNext(t, fake, kmsg.JoinGroup)
	j := consume(t, k, groupOn(topic), nil)
	receive(t, held)
	fake.ControlKey(kmsg.OffsetFetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		asked, reply := request.(*kmsg.OffsetFetchRequest).Groups[0], request.ResponseKind().(*kmsg.OffsetFetchResponse)
		reply.Groups = []kmsg.OffsetFetchResponseGroup{{Group: asked.Group, Topics: []kmsg.OffsetFetchResponseGroupTopic{{
			Topic: topic, TopicID: asked.Topics[0].TopicID,
			Partitions: []kmsg.OffsetFetchResponseGroupTopicPartition{{ErrorCode: kerr.UnknownServerError.Code}},
		}}}}
		return reply, nil, true
	})
	release()
	j.take(3)
	j.stop()
}
