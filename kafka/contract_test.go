package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partition"
)

func TestContractOnACluster(t *testing.T) { contract(t, openEmbedded) }
func TestContractOnKfake(t *testing.T)    { contract(t, openFake) }

// contract is what code that depends on partlog.Client may count on, wherever it runs.
func contract(t *testing.T, open func(*testing.T) backend) {
	for name, test := range map[string]func(*testing.T, backend){
		"records come back as they were written":   recordsComeBackAsWritten,
		"keys go to murmur2's partitions in order": keysGoToTheirPartitions,
		"a refused record is not written":          refusedRecordsAreNotWritten,
		"a bad group is refused":                   badGroupsAreRefused,
		"close ends every call":                    closeEndsEveryCall,
		"a group resumes after its commit":         groupsResume,
		"a group begins at its start":              groupsBeginAtTheirStart,
		"a start is resolved once":                 startIsResolvedOnce,
		"deleted records are a gap":                deletedRecordsAreAGap,
		"failures are retried, then dead letters":  failuresAreRetriedThenBuried,
		"a second letter has one set of headers":   aLetterThatFailsAgainHasOneSetOfHeaders,
		"letters outlive their topic":              lettersOutliveTheirTopic,
		"produce follows a recreated topic":        produceFollowsARecreatedTopic,
		"a failure for good is not committed":      failureIsNotCommitted,
		"Later holds up only its key":              laterHoldsUpOnlyItsKey,
		"handlers drain at shutdown":               handlersDrain,
		"workers keep each key in order":           workersKeepKeysInOrder,
		"a rebalance repeats and loses nothing":    rebalanceIsClean,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

func recordsComeBackAsWritten(t *testing.T, b backend) {
	topic := b.newTopic(1)
	records := func(when time.Time) []partlog.Record {
		return []partlog.Record{
			{Time: when},
			{Key: []byte{}, Value: []byte{}, Time: when.Add(-time.Hour)},
			{Key: []byte("k"), Value: []byte("\x00\xff"), Time: when, Headers: []partlog.Header{
				{Key: "twice"}, {Key: "twice", Value: []byte{}}, {Key: "", Value: []byte("v")},
			}},
		}
	}
	written, before := append(records(longAgo.Add(999*time.Microsecond)), partlog.Record{}), time.Now()
	written[0].Location = partlog.Location{Topic: "ignored", Partition: 7, Offset: 9}
	at := produce(t, b, topic, written...)
	clear(written[2].Value)
	require.Empty(t, produce(t, b, topic))

	j := consume(t, b, groupOn(topic), nil)
	got := j.take(4)
	j.stop()
	for i, want := range records(longAgo) {
		require.Equal(t, []any{topic, 0, int64(i)}, []any{at[i].Topic, at[i].Partition, at[i].Offset})
		require.Equal(t, topic, got[i].Topic)
		want.Offset = int64(i)
		require.Equal(t, want, contents(got)[i])
	}
	require.WithinRange(t, got[3].Time, before.Add(-time.Millisecond), time.Now())
}

func keysGoToTheirPartitions(t *testing.T, b backend) {
	topic := b.newTopic(5)
	rs := []partlog.Record{{Key: []byte{}}}
	for i := range 300 {
		rs = append(rs, partlog.Record{Key: fmt.Append(nil, "customer-", i*i)})
	}
	next := map[int]int64{}
	for i, at := range produce(t, b, topic, rs...) {
		require.Equal(t, partition.Murmur2().Route(partition.Route{Key: rs[i].Key, Partitions: 5}), at.Partition)
		require.Equal(t, next[at.Partition], at.Offset)
		next[at.Partition]++
	}
}

func refusedRecordsAreNotWritten(t *testing.T, b backend) {
	topic := b.newTopic(1)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, test := range []struct {
		ctx   context.Context
		topic string
		bad   partlog.Record
		is    error
	}{
		{patient(t), topic, partlog.Record{Value: make([]byte, 17<<20)}, partlog.ErrTooLarge},
		{patient(t), topic, partlog.Record{Time: time.Unix(-5, 0)}, partlog.ErrInvalid},
		{patient(t), topic, partlog.Record{Headers: []partlog.Header{{Key: "\xff"}}}, partlog.ErrInvalid},
		{patient(t), "missing", partlog.Record{}, partlog.ErrNotFound},
		{patient(t), "", partlog.Record{}, partlog.ErrNotFound},
		{ended, topic, partlog.Record{}, context.Canceled},
	} {
		at, err := b.Produce(test.ctx, test.topic, partlog.Record{}, test.bad, partlog.Record{})
		failure, ok := errors.AsType[*partlog.ProduceError](err)
		require.True(t, ok, err)
		require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
		for i := range 3 {
			require.ErrorIs(t, failure.Errs[i], test.is)
			require.EqualValues(t, -1, at[i].Offset)
		}
	}
	require.Zero(t, produce(t, b, topic, partlog.Record{})[0].Offset)
}

func badGroupsAreRefused(t *testing.T, b backend) {
	topic := b.newTopic(2)
	for name, test := range map[string]struct {
		edit func(*partlog.GroupConfig)
		is   error
	}{
		"no name":            {func(g *partlog.GroupConfig) { g.Name = "" }, partlog.ErrInvalid},
		"a missing topic":    {func(g *partlog.GroupConfig) { g.Topics = []string{topic, "missing"} }, partlog.ErrNotFound},
		"its own dead":       {func(g *partlog.GroupConfig) { g.DeadLetter = topic }, partlog.ErrInvalid},
		"a bad dead letter":  {func(g *partlog.GroupConfig) { g.DeadLetter = "a/b" }, partlog.ErrInvalid},
		"one offset for two": {func(g *partlog.GroupConfig) { g.Start = partlog.AtOffset(0) }, partlog.ErrInvalid},
		"another topic":      {func(g *partlog.GroupConfig) { g.Start = partlog.From(partlog.Position{Topic: "other"}) }, partlog.ErrInvalid},
		"past the end":       {func(g *partlog.GroupConfig) { g.Start = partlog.From(partlog.Position{Offset: 1}) }, partlog.ErrOutOfRange},
	} {
		g := groupOn(topic)
		test.edit(&g)
		require.ErrorIs(t, consume(t, b, g, nil).wait(), test.is, name)
	}
}

func closeEndsEveryCall(t *testing.T, b backend) {
	topic := b.newTopic(1)
	produce(t, b, topic, numbered(0, 1)...)
	entered, stuck := make(chan bool), make(chan bool)
	defer close(stuck)
	j := consume(t, b, groupOn(topic), func(context.Context, partlog.Record) error {
		close(entered)
		<-stuck
		return nil
	})
	receive(t, entered)
	require.NoError(t, b.Close())
	require.ErrorIs(t, j.wait(), partlog.ErrClosed)

	_, err := b.Produce(t.Context(), topic, partlog.Record{})
	require.ErrorIs(t, err, partlog.ErrClosed)
	require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
	require.ErrorIs(t, consume(t, b, groupOn(topic), nil).wait(), partlog.ErrClosed)
	require.NoError(t, b.Close())
}

func groupsResume(t *testing.T, b backend) {
	one, other := b.newTopic(3), b.newTopic(1)
	g := groupOn(one, other)
	for from := 0; from < 40; from += 20 {
		produce(t, b, one, numbered(from, from+15)...)
		produce(t, b, other, numbered(from+15, from+20)...)
		j := consume(t, b, g, nil)
		require.ElementsMatch(t, values(numbered(from, from+20)), values(j.take(20)))
		j.stop()
	}
	require.EqualValues(t, 30, b.committed(g.Name, one))

	j := consume(t, b, groupOn(other), nil)
	require.Equal(t, values(slices.Concat(numbered(15, 20), numbered(35, 40))), values(j.take(10)))
	j.stop()
}

func groupsBeginAtTheirStart(t *testing.T, b backend) {
	topic := b.newTopic(1)
	produce(t, b, topic, numbered(0, 10)...)
	b.deleteBefore(topic, 2)
	for first, from := range map[int]partlog.Start{
		2: partlog.Earliest(),
		3: partlog.AtOffset(3),
		4: partlog.From(partlog.Position{Topic: topic, Offset: 4}),
		5: partlog.AtTime(longAgo.Add(5 * time.Second)),
		7: partlog.AtTime(longAgo.Add(6*time.Second + time.Millisecond)),
	} {
		g := groupOn(topic)
		g.Start = from
		j := consume(t, b, g, nil)
		require.Equal(t, values(numbered(first, 10)), values(j.take(10-first)))
		j.stop()
	}
}

func startIsResolvedOnce(t *testing.T, b backend) {
	topic := b.newTopic(1)
	produce(t, b, topic, numbered(0, 5)...)
	g := groupOn(topic)
	g.Start = partlog.Latest()
	j := consume(t, b, g, nil)
	b.awaitCommitted(g.Name, topic, 5)
	j.stop()

	b.grow(topic, 3)
	written := 0
	poll(t, "a new partition has a record", func(context.Context) bool {
		written += 7
		return slices.ContainsFunc(produce(t, b, topic, numbered(written, written+7)...), func(at partlog.Location) bool { return at.Partition > 0 })
	})
	j = consume(t, b, g, nil)
	require.ElementsMatch(t, values(numbered(7, written+7)), values(j.take(written)))
	j.stop()
}

func deletedRecordsAreAGap(t *testing.T, b backend) {
	topic := b.newTopic(1)
	produce(t, b, topic, numbered(0, 3)...)
	g := groupOn(topic)
	j := consume(t, b, g, nil)
	j.take(3)
	j.stop()
	produce(t, b, topic, numbered(3, 10)...)
	b.deleteBefore(topic, 8)
	want := partlog.Gap{Topic: topic, From: 3, To: 8}

	err := consume(t, b, g, nil).wait()
	require.ErrorIs(t, err, partlog.ErrOutOfRange)
	gap, _ := errors.AsType[*partlog.GapError](err)
	require.Equal(t, want, gap.Gap)

	refusal := errors.New("no")
	g.OnGap = func(partlog.Gap) error { return refusal }
	require.ErrorIs(t, consume(t, b, g, nil).wait(), refusal)
	require.EqualValues(t, 3, b.committed(g.Name, topic))

	var gaps []partlog.Gap
	g.OnGap = func(gap partlog.Gap) error { gaps = append(gaps, gap); return nil }
	j = consume(t, b, g, nil)
	require.Equal(t, []string{"8", "9"}, values(j.take(2)))
	j.stop()
	require.Equal(t, []partlog.Gap{want}, gaps)
}
