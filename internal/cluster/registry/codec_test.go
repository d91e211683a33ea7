package registry

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
)

// storedState is format 1, with every field set.
const storedState = `{"brokers":3,"firstID":7,"nextID":9,"topics":[{"name":"t","id":8,"settings":{"partitioner":"ring(8)",` +
	`"replicas":2,"minISR":2,"maxLagTime":5,"maxLagRecords":6,"sync":"never","compression":"zstd","maxBatchBytes":1000,` +
	`"segmentBytes":2000,"maxAge":-1,"maxBytes":3000,"untilConsumedBy":["g"],"compact":true,"tombstoneAge":9},"everLazy":true,` +
	`"wasCompacted":true,"staged":true,"grownFrom":[1],"partitions":[{"leader":0,"epoch":4,"version":6,"replicas":[0,1,2],"isr":[0],"eligible":[1],"target":[2,1],"since":{"2":5},"lossEpoch":3},` +
	`{"leader":1,"epoch":1,"version":1,"replicas":[1,2],"isr":[1,2]}]}]}`

func TestStoredStateRoundTrips(t *testing.T) {
	state := sidefile.Encode(stateKind, []byte(storedState))
	v, err := decode(state)
	require.NoError(t, err)
	require.Equal(t, "ring(8)", v.Topics["t"].Partitioner.Name())
	again, err := encode(v)
	require.NoError(t, err)
	require.Equal(t, string(state), string(again))

	for i := range state {
		state[i] ^= 4
		_, err := decode(state)
		require.ErrorIs(t, err, record.ErrCorrupt, "byte %d", i)
		state[i] ^= 4
	}
}

// FuzzState checks that whatever passes the checksum is refused, or is safe to govern.
func FuzzState(f *testing.F) {
	f.Add([]byte(storedState))
	f.Add([]byte(`{"brokers":1,"topics":[null]}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		v, err := decode(sidefile.Encode(stateKind, payload))
		if err != nil {
			require.ErrorIs(t, err, record.ErrCorrupt)
			return
		}
		r := &Registry{sessions: make([]*Session, v.Brokers), allChanged: true}
		for _, topic := range v.Topics {
			for _, p := range topic.Partitions {
				*p = election.Reopened(*p)
			}
		}
		e := r.decide(v, nil)
		e.Leads(0)
		state, err := encode(&e.View)
		require.NoError(t, err)
		_, err = decode(state)
		require.NoError(t, err)
	})
}
