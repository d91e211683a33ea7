package election

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEpochsOutlastTheLongestSkipAtEveryOpen(t *testing.T) {
	var p Partition
	for range 10_000_000 {
		p.Dice = math.MaxUint16
		p.lead(0)
	}
	require.Positive(t, p.Epoch)
	require.Less(t, p.Epoch, int32(math.MaxInt32-250_000_000))
}
