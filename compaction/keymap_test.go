package compaction

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKeyMapAgreesWithAMapWithinItsBudget(t *testing.T) {
	for seed := range uint64(60) {
		rnd := rand.New(rand.NewPCG(seed, 0))
		budget, longest, hash := 1<<rnd.IntN(20), 1<<rnd.IntN(18), seededHash()
		if seed%2 == 0 {
			hash = func(key []byte) uint32 { return ^uint32(len(key) % 3) } // collides, at the table's very end
		}
		m, model := newKeyMap(budget, hash), map[string]int64{}
		for step := range int64(300) {
			id := rnd.IntN(200)
			key := strings.Repeat(fmt.Sprint(id%10), id*id*id%longest)
			_, known := model[key]
			if offset := 1<<40 + step; m.put([]byte(key), offset) {
				model[key] = offset
			} else {
				require.False(t, known || len(model) == 0, "seed %d", seed)
				require.False(t, m.hasNewer([]byte(key), -1))
			}
			require.True(t, len(model) == 1 || m.bytes() <= budget, "seed %d", seed)
		}
		for key, offset := range model {
			require.True(t, m.hasNewer([]byte(key), offset-1) && !m.hasNewer([]byte(key), offset), "seed %d", seed)
		}
		require.Equal(t, slices.Sorted(maps.Values(model)), slices.Sorted(m.offsets))
	}
}

func TestKeyMapMakesGoodUseOfItsBudget(t *testing.T) {
	const budget = 1 << 20
	for _, length := range []int{8, 16, 36, 200} {
		m := newKeyMap(budget, seededHash())
		for m.put(fmt.Appendf(nil, "%0*d", length, m.count), 0) {
		}
		assert.LessOrEqual(t, m.bytes(), budget)
		assert.Greater(t, m.count, budget/(length+20)*9/10, "keys of %d bytes", length)
	}
}
