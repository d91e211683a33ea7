package clustertest

import (
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
)

// TableKeys is how many keys RewriteKeys writes. Together they take a reader several fetches.
const TableKeys = 16

// Table is for a topic that RewriteKeys writes to.
var Table = partlog.TopicConfig{Compact: true, SegmentBytes: 8 << 10}

// RewriteKeys gives every key a new value, and has the old ones compacted away.
func RewriteKeys(t testing.TB, c *partlog.Cluster, topic *partlog.Topic) {
	t.Helper()
	for first := 0; first < TableKeys; first += 4 {
		var batch []partlog.Record
		for key := first; key < first+4; key++ {
			batch = append(batch, Change(fmt.Sprint(key, "=", Kibibyte)))
		}
		_, err := topic.Produce(t.Context(), batch...)
		require.NoError(t, err)
	}
	require.NoError(t, c.Maintain(t.Context()))
}

// KeysIn replays records, and returns the keys that have a value at the end.
func KeysIn(t testing.TB, records iter.Seq2[partlog.Record, error]) map[string]bool {
	t.Helper()
	keys := map[string]bool{}
	for r, err := range records {
		require.NoError(t, err)
		if keys[string(r.Key)] = true; r.Value == nil {
			delete(keys, string(r.Key))
		}
	}
	return keys
}

// Under reports whether a path lies in a folder, whichever way its slashes lean.
func Under(path, dir string) bool {
	return strings.HasPrefix(strings.ReplaceAll(path, `\`, "/"), strings.ReplaceAll(dir, `\`, "/"))
}
