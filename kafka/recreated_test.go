package kafka

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
)

func (e embedded) remove(topic string) { require.NoError(e.t, e.DeleteTopic(e.t.Context(), topic)) }

func (e embedded) recreate(topic string, partitions int) {
	ensure(e.t, e.Cluster, topic, partlog.TopicConfig{Partitions: partitions})
}

func (r remote) remove(topic string) {
	_, err := r.admin.DeleteTopic(patient(r.t), topic)
	require.NoError(r.t, err)
	poll(r.t, topic+" is gone", func(ctx context.Context) bool {
		topics, err := r.admin.ListTopics(ctx)
		return err == nil && !topics.Has(topic)
	})
}

func (r remote) recreate(topic string, partitions int) { r.create(topic, partitions) }

func produceFollowsARecreatedTopic(t *testing.T, b backend) {
	topic := b.newTopic(3)
	produce(t, b, topic, numbered(0, 7)...)
	for round := range 2 {
		b.remove(topic)
		if round == 1 {
			_, err := b.Produce(patient(t), topic, numbered(0, 1)...)
			require.ErrorIs(t, err, partlog.ErrNotFound)
		}
		b.recreate(topic, 1)
		var callers []*job
		for n := range 4 {
			callers = append(callers, producing(t, b, topic, numbered(7*n, 7*n+7)...))
		}
		for _, caller := range callers {
			require.NoError(t, caller.wait())
		}
		j := consume(t, b, groupOn(topic), nil)
		require.ElementsMatch(t, values(numbered(0, 28)), values(j.take(28)))
		j.stop()
		require.EqualValues(t, 28, produce(t, b, topic, partlog.Record{})[0].Offset, "none was written twice")
	}
}

func lettersOutliveTheirTopic(t *testing.T, b backend) {
	topic := b.newTopic(1)
	g := groupOn(topic)
	g.DeadLetter = newName("dead")
	j := consume(t, b, g, func(context.Context, partlog.Record) error { return partlog.Permanent(errHandler) })
	for round := range 3 {
		if round > 0 {
			b.remove(g.DeadLetter)
		}
		if round == 1 {
			b.recreate(g.DeadLetter, 1)
		}
		produce(t, b, topic, numbered(round, round+1)...)
		poll(t, "the letter is written", func(context.Context) bool {
			select {
			case <-j.ended:
				require.FailNow(t, "Consume has ended", j.err)
			default:
			}
			return b.committed(g.Name, topic) == int64(round+1)
		})
		letters := consume(t, b, groupOn(g.DeadLetter), nil)
		require.Equal(t, []string{fmt.Sprint(round)}, values(letters.take(1)))
		letters.stop()
	}
	j.stop()
}

func TestForwardFollowsARecreatedTopic(t *testing.T) {
	t.Parallel()
	forwardFollowsARecreatedTopic(t, connect(t, startFake(t).ListenAddrs()))
}

func forwardFollowsARecreatedTopic(t *testing.T, k remote) {
	topic := newName("recreated")
	local := outbox(t, topic, 1).Cluster
	j := forwarding(t, local, k, ForwardConfig{Topics: []string{topic}})
	for round := range 3 {
		if round > 0 {
			k.remove(topic)
		}
		if round == 1 {
			k.recreate(topic, 1)
		}
		rs := numbered(5*round, 5*round+5)
		produce(t, local, topic, rs...)
		j.awaitForwarded(local)
		require.Equal(t, values(rs), values(k.served(topic)))
	}
	j.stop()
}

// A broker that is behind answers so too. Starting the topic's sequence numbers anew would make the next record
// pass for a repeat of the first.
func TestAnUnknownTopicIDAloneIsNoRecreation(t *testing.T) {
	t.Parallel()
	fake := startFake(t)
	k := connect(t, fake.ListenAddrs())
	topic := k.newTopic(1)
	produce(t, k, topic, numbered(0, 1)...)
	behind := fail(fake, kmsg.Produce, kerr.UnknownTopicID, -1)
	_, err := k.Produce(patient(t), topic, numbered(1, 2)...)
	require.ErrorIs(t, err, partlog.ErrUnknownOutcome)
	behind.Remove()
	produce(t, k, topic, numbered(2, 3)...)
	require.Equal(t, []string{"0", "2"}, values(k.served(topic)))
}
