package kafka

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
)

var in2300 = time.Date(2300, 1, 1, 0, 0, 0, 0, time.UTC)

func TestATimeThatWouldChangeOnItsWayIsRefused(t *testing.T) {
	t.Parallel()
	k := connect(t, startFake(t).ListenAddrs())
	topic, last := k.newTopic(1), time.UnixMilli(math.MaxInt64/1_000_000)
	for _, at := range []time.Time{in2300, last.Add(time.Millisecond), in2300.AddDate(300, 0, 0)} {
		_, err := k.Produce(patient(t), topic, partlog.Record{}, partlog.Record{Time: at})
		require.ErrorIs(t, err, partlog.ErrInvalid, at)
	}

	local := outbox(t, topic, 1).Cluster
	produce(t, local, topic, partlog.Record{Time: time.UnixMilli(0)}, partlog.Record{Time: in2300}, partlog.Record{Time: last})
	j := forwarding(t, local, k, ForwardConfig{Topics: []string{topic}, DeadLetter: "dead"})
	j.awaitForwarded(local)
	j.stop()
	require.Equal(t, []partlog.Record{{Time: time.UnixMilli(0)}, {Time: last, Location: partlog.Location{Offset: 1}}}, k.served(topic))
	require.Len(t, stored(t, local, "dead"), 1)
}

// Other clients can write such times, and so can an export.
func TestAFarTimeIsReadAsItIsStored(t *testing.T) {
	for _, millis := range []int64{0, 1, -2, longAgo.UnixMilli(), in2300.UnixMilli(), in2300.AddDate(7699, 0, 0).UnixMilli()} {
		fetched := &kgo.Record{Timestamp: time.Unix(0, millis*1e6)} // as franz-go makes it
		require.Equal(t, millis, fromKafka(fetched).Time.UnixMilli())
	}
}

func TestAStartFindsTheRecordOfItsOwnInstant(t *testing.T) {
	t.Parallel()
	k := connect(t, startFake(t).ListenAddrs())
	g, instant := groupOn(k.newTopic(1)), longAgo.Add(700*time.Microsecond)
	produce(t, k, g.Topics[0], partlog.Record{Time: instant}, partlog.Record{})
	g.Start = partlog.AtTime(instant)
	require.Zero(t, consume(t, k, g, nil).take(1)[0].Offset)
}
