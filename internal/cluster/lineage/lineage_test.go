package lineage

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/log"
)

// history takes each epoch and its start.
func history(pairs ...int) (h []log.Epoch) {
	for i := 0; i < len(pairs); i += 2 {
		h = append(h, log.Epoch{Epoch: int32(pairs[i]), Start: int64(pairs[i+1])})
	}
	return h
}

func TestRangeIsOfExactlyThatEpoch(t *testing.T) {
	start, end, ok := Range(history(1, 0, 3, 10, 4, 20), 3)
	require.Equal(t, []int64{10, 20}, []int64{start, end})
	require.True(t, ok)
	_, _, ok = Range(history(1, 0, 3, 10), 2)
	require.False(t, ok)
}

func TestSharedStepsBackToACommonEpoch(t *testing.T) {
	leader := history(1, 0, 3, 20)
	require.EqualValues(t, 15, Shared(history(1, 0), 15, leader), "merely behind")
	require.EqualValues(t, 20, Shared(history(1, 0), 25, leader), "a tail that was not replicated")
	require.EqualValues(t, 10, Shared(history(1, 0, 2, 10), 15, leader), "an epoch that the leader never saw")
	require.EqualValues(t, 15, Shared(history(1, 0, 2, 15, 3, 20), 15, leader), "entries past its end say nothing")
	require.EqualValues(t, -1, Shared(history(2, 0), 5, leader))
}

func TestResumeFindsWhereTheLogWentAnotherWay(t *testing.T) {
	h := history(2, 5, 4, 80, 6, 90)
	for _, c := range []struct {
		why            string
		epoch          int32
		offset, resume int64
	}{
		{"at the end of its epoch", 2, 80, 80},
		{"in the newest epoch", 6, 200, 200},
		{"past the end of its epoch", 2, 100, 80},
		{"its whole epoch was lost", 3, 100, 80},
		{"its lost epoch overlapped another", 5, 85, 80},
		{"its epoch is from the future", 7, 95, 90},
		{"its epoch was trimmed", 1, 5, 5},
		{"its trimmed epoch ended earlier", 1, 9, 5},
	} {
		require.Equal(t, c.resume, Resume(h, c.epoch, c.offset), c.why)
	}
}
