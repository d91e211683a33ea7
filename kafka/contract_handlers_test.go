package kafka

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
)

var errHandler = errors.New("the handler fails")

func failuresAreRetriedThenBuried(t *testing.T, b backend) {
	topic := b.newTopic(1)
	produce(t, b, topic, numbered(0, 4)...)
	g := groupOn(topic)
	g.MaxAttempts, g.DeadLetter = 3, newName("dead")
	j := consume(t, b, g, func(ctx context.Context, r partlog.Record) error {
		switch {
		case r.Offset == 0 && partlog.Attempt(ctx) < 3:
			panic("twice")
		case r.Offset == 1:
			return errHandler
		case r.Offset == 2:
			return partlog.Permanent(errHandler)
		}
		return nil
	})
	require.Equal(t, []string{"0", "3"}, values(j.take(2)))
	j.stop()
	require.EqualValues(t, 4, b.committed(g.Name, topic))

	j = consume(t, b, groupOn(g.DeadLetter), nil)
	for i, letter := range j.take(2) {
		headers, number := map[string]string{}, strconv.Itoa(i+1)
		for _, h := range letter.Headers {
			headers[h.Key] = string(h.Value)
		}
		require.Equal(t, "key"+number, string(letter.Key))
		require.Equal(t, map[string]string{
			"number": number, "partlog-topic": topic, "partlog-partition": "0", "partlog-offset": number,
			"partlog-attempts": []string{"3", "1"}[i], "partlog-error": errHandler.Error(),
		}, headers)
	}
	j.stop()
}

func laterHoldsUpOnlyItsKey(t *testing.T, b backend) {
	topic := b.newTopic(1)
	produce(t, b, topic, append(numbered(0, 2), partlog.Record{Key: []byte("key0"), Value: []byte("2")})...)
	g, overtaken := groupOn(topic), false
	g.MaxAttempts = 1
	j := consume(t, b, g, func(_ context.Context, r partlog.Record) error {
		if overtaken = overtaken || r.Offset == 1; !overtaken {
			return partlog.Later(time.Now().Add(time.Millisecond))
		}
		return nil
	})
	require.Equal(t, []string{"1", "0", "2"}, values(j.take(3)))
	j.stop()
	require.EqualValues(t, 3, b.committed(g.Name, topic))
}

func TestKafkaCannotStoreRetries(t *testing.T) {
	t.Parallel()
	g := groupOn("jobs")
	g.DurableRetries = true
	require.ErrorIs(t, consume(t, connect(t, startFake(t).ListenAddrs()), g, nil).wait(), errors.ErrUnsupported)
}

func failureIsNotCommitted(t *testing.T, b backend) {
	topic := b.newTopic(1)
	produce(t, b, topic, numbered(0, 10)...)
	g := groupOn(topic)
	require.ErrorIs(t, consume(t, b, g, func(_ context.Context, r partlog.Record) error {
		if r.Offset == 6 {
			return partlog.Permanent(errHandler)
		}
		return nil
	}).wait(), errHandler)
	require.EqualValues(t, 6, b.committed(g.Name, topic))
}

func handlersDrain(t *testing.T, b backend) {
	topic := b.newTopic(1)
	produce(t, b, topic, numbered(0, 10)...)
	g, entered, stopping := groupOn(topic), make(chan bool), make(chan bool)
	j := consume(t, b, g, func(ctx context.Context, _ partlog.Record) error {
		close(entered)
		<-stopping
		return ctx.Err()
	})
	receive(t, entered)
	j.cancel()
	close(stopping)
	j.take(1)
	j.stop()
	require.EqualValues(t, 1, b.committed(g.Name, topic))
}

func workersKeepKeysInOrder(t *testing.T, b backend) {
	const count = 14_000 // more than a lane holds
	topic := b.newTopic(1)
	produce(t, b, topic, numbered(0, count)...)
	g := groupOn(topic)
	g.Workers = 4
	overtaken := make(chan bool)
	j := consume(t, b, g, func(ctx context.Context, r partlog.Record) error {
		if r.Offset == 9_000 && partlog.Attempt(ctx) == 1 {
			close(overtaken)
		}
		if r.Offset == 0 {
			<-overtaken
		}
		if r.Offset%1000 == 0 && partlog.Attempt(ctx) == 1 {
			return errHandler
		}
		return nil
	})
	last := map[string]int64{}
	for _, r := range j.take(count) {
		require.Greater(t, r.Offset+1, last[string(r.Key)])
		last[string(r.Key)] = r.Offset + 1
	}
	j.stop()
	require.EqualValues(t, count, b.committed(g.Name, topic))
}

func rebalanceIsClean(t *testing.T, b backend) {
	topic := b.newTopic(4)
	g := groupOn(topic)
	var mu sync.Mutex
	handled := map[int][]int64{}
	note := func(_ context.Context, r partlog.Record) error {
		mu.Lock()
		defer mu.Unlock()
		handled[r.Partition] = append(handled[r.Partition], r.Offset)
		return nil
	}
	written := 0
	// join keeps records flowing while a member joins, until it has had one.
	join := func() *job {
		j := consume(t, b, g, note)
		poll(t, "a member has a share", func(context.Context) bool {
			written += len(produce(t, b, topic, numbered(0, 7)...))
			return len(j.handled) > 0
		})
		return j
	}
	first := join()
	second := join()
	first.cancel()
	require.NoError(t, first.wait())
	third := join()
	b.awaitCommitted(g.Name, topic, int64(written))
	for _, j := range []*job{second, third} {
		j.cancel()
		require.NoError(t, j.wait())
	}

	for _, offsets := range handled {
		require.True(t, slices.IsSorted(offsets))
		require.Len(t, offsets, int(offsets[len(offsets)-1])+1)
		written -= len(offsets)
	}
	require.Zero(t, written)
}

func aLetterThatFailsAgainHasOneSetOfHeaders(t *testing.T, b backend) {
	topics := []string{b.newTopic(1), newName("dead"), newName("deader")}
	produce(t, b, topics[0], numbered(0, 1)...)
	for i := range 2 {
		g := groupOn(topics[i])
		g.DeadLetter = topics[i+1]
		j := consume(t, b, g, func(context.Context, partlog.Record) error { return partlog.Permanent(errHandler) })
		b.awaitCommitted(g.Name, topics[i], 1)
		j.stop()
	}
	require.Equal(t, []partlog.Header{
		{Key: "number", Value: []byte("0")}, {Key: "partlog-topic", Value: []byte(topics[1])}, {Key: "partlog-partition", Value: []byte("0")},
		{Key: "partlog-offset", Value: []byte("0")}, {Key: "partlog-attempts", Value: []byte("1")}, {Key: "partlog-error", Value: []byte(errHandler.Error())},
	}, consume(t, b, groupOn(topics[2]), nil).take(1)[0].Headers)
}
