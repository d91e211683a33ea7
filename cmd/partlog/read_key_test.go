package main

import (
	"bufio"
	"context"
	"io"
	"strconv"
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

	for last, want := range []string{"", "4\n", "0\n4\n", "0\n4\n"} {
		require.Equal(t, want, output(t, "read", dir, "t", "--key", "a", "--last", strconv.Itoa(last)))
	}
	require.Equal(t, "1\n", output(t, "read", dir, "t", "--key", "b", "--last", "1"))
	require.Equal(t, "3\n", output(t, "read", dir, "t", "--key", "", "--last", "2"))
	require.Empty(t, output(t, "read", dir, "t", "--key", "c", "--last", "1"))

	deleteBefore(t, topic, 0, 1)
	feed(t, "", "read", dir, "t", "--key", "a", "--from", "0").fails(t, "--skip-gaps")
	require.Equal(t, outcome{0, "4\n", "partlog: t-0: skipped offsets 0 to 0, which have been deleted\n"},
		feed(t, "", "read", dir, "t", "--key", "a", "--from", "0", "--skip-gaps"))
}

func TestFollowKeyPrintsOneKeysRecords(t *testing.T) {
	for _, start := range [][]string{{"--from", "1"}, {"--last", "1"}} {
		dir, _, topic := application(t, 1, partlog.TopicConfig{})
		write := func(key, value string) {
			_, err := topic.Produce(t.Context(), partlog.Record{Key: []byte(key), Value: []byte(value)})
			require.NoError(t, err)
		}
		write("a", "too old")
		write("a", "last")
		write("b", "other")
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		printed, out := io.Pipe()
		ended := make(chan outcome, 1)
		go func() {
			defer out.Close()
			ended <- invoke(ctx, streams{out: out}, append([]string{"read", dir, "t", "--key", "a", "--follow"}, start...)...)
		}()
		lines := bufio.NewScanner(printed)
		next := func() string { lines.Scan(); return lines.Text() }
		require.Equal(t, "last", next())
		write("b", "other")
		write("a", "new")
		require.Equal(t, "new", next())
		interrupt()
		(<-ended).ok(t)
	}
}
