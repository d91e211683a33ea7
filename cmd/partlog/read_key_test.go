package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
)

func TestReadKeyPrintsOneKeysRecords(t *testing.T) {
	dir, _, topic := application(t, 1, partlog.TopicConfig{})
	for i, key := range [][]byte{[]byte("a"), []byte("b"), nil, {}, []byte("a")} {
		_, err := topic.Produce(t.Context(), partlog.Record{Key: key, Value: []byte{'0' + byte(i)}})
		require.NoError(t, err)
	}
	require.Equal(t, "0\n4\n", output(t, "read", dir, "t", "--key", "a"))
	require.Equal(t, "4\n", output(t, "read", dir, "t", "--key", "a", "--from", "1"))
	require.Equal(t, "1\n", output(t, "read", dir, "t", "--key", "b", "--partition", "0"))
	require.Equal(t, "3\n", output(t, "read", dir, "t", "--key", ""))
	require.Empty(t, output(t, "read", dir, "t", "--key", "c"))
	require.Contains(t, feed(t, "", "read", dir, "t", "--key", "a", "--last", "1").err, "--key cannot be used with --last")
}
