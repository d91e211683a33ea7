package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
)

func TestTypedTimesAreLocalUnlessTheyHaveAZone(t *testing.T) {
	now := time.Date(2026, 1, 31, 23, 0, 0, 0, time.FixedZone("", -5*3600))
	for text, want := range map[string]string{
		"2026-01-30": "2026-01-30T05:00:00Z", "2026-01-30 09:30": "2026-01-30T14:30:00Z", "2026-01-30t9:30:15.5": "2026-01-30T14:30:15.5Z",
		"09:30": "2026-01-31T14:30:00Z", "09:30:15": "2026-01-31T14:30:15Z", "2026-01-30T09:30Z": "2026-01-30T09:30:00Z",
		"2026-01-30 09:30+01:00": "2026-01-30T08:30:00Z", "2026-01-30 09:30+0100": "2026-01-30T08:30:00Z", "2026-01-30T09:30:00Z": "2026-01-30T09:30:00Z",
	} {
		at, ok := parseLocalTime(text, now)
		require.True(t, ok, text)
		require.Equal(t, want, at.UTC().Format(time.RFC3339Nano))
	}
	for text, want := range map[string]time.Duration{"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1.5d": 36 * time.Hour, "2w1d1h": 361 * time.Hour} {
		got, _ := parseAge(text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "01/02/2026", "2026-02-30", "25:00", "-1h", "1d-1h", "1y", "d", "1.5", "0s", "99999w", "1h\n", "99999999999999999999"} {
		require.Error(t, new(place).UnmarshalText([]byte(text)), text)
	}
}

func TestReadAndSeekStartAtAnAgeOrADate(t *testing.T) {
	dir, c, topic := application(t, 1, partlog.TopicConfig{})
	for _, hours := range []int{200, 2, 0} {
		_, err := topic.Produce(t.Context(), partlog.Record{Value: fmt.Append(nil, hours), Time: time.Now().Add(-time.Duration(hours) * time.Hour)})
		require.NoError(t, err)
	}
	require.NoError(t, c.Close())
	for from, want := range map[string]string{"1h": "0\n", "7d": "2\n0\n", time.Now().AddDate(0, 0, -3).Format(time.DateOnly): "2\n0\n", "1": "2\n0\n"} {
		require.Equal(t, want, output(t, "read", dir, "t", "--from", from), from)
	}
	require.Equal(t, "g t 0 0 2 3 1", unaligned(feed(t, "", "seek", dir, "g", "t", "1h").out)[1])

	output(t, "produce", dir, "two", "--partitions=2")
	for _, number := range []string{"20260131", "1769851800", "1769851800123", "1769851800123456789"} {
		feed(t, "", "read", dir, "t", "--from", number).fails(t, "looks like a time, but a bare number is an offset: for the time, write 2026-01-3")
		feed(t, "", "read", dir, "t", "--from", number, "--skip-gaps").fails(t, "looks like a time")
		feed(t, "", "read", dir, "two", "--from", number).fails(t, "looks like a time")
		feed(t, "", "seek", dir, "g", "t", number).fails(t, "looks like a time")
	}
	require.NotContains(t, feed(t, "", "read", dir, "t", "--from", "12345678").err, "time")
}

func TestLastCountsRecordsInEachPartition(t *testing.T) {
	dir, c, topic := application(t, 1, partlog.TopicConfig{Partitions: 3, Compact: true})
	p, err := topic.Partition(0)
	require.NoError(t, err)
	var rs []partlog.Record
	for i, key := range "abcxxxxxxxxdexxxxxxxxxxxxxxxfxxxx" {
		rs = append(rs, partlog.Record{Key: []byte(string(key)), Value: fmt.Append(nil, i)})
	}
	_, err = p.Produce(t.Context(), rs...)
	require.NoError(t, err)
	require.NoError(t, c.Maintain(t.Context()))
	all := strings.Fields(output(t, "read", dir, "t"))
	require.Equal(t, []string{"0", "1", "2", "11", "12", "28", "32"}, all)
	last := func(n int, args ...string) []string {
		return strings.Fields(output(t, append([]string{"read", dir, "t", "--last", strconv.Itoa(n)}, args...)...))
	}
	for _, n := range []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 33, math.MaxInt} {
		require.Equal(t, all[len(all)-min(n, len(all)):], last(n), n)
	}
	require.Equal(t, all[5:], last(4, "--from", "13", "--partition", "0"))

	p, err = topic.Partition(2)
	require.NoError(t, err)
	_, err = p.Produce(t.Context(), rs[:2]...)
	require.NoError(t, err)
	require.Equal(t, []string{"32", "1"}, last(1))
	require.Equal(t, []string{"1"}, last(1, "--partition", "2"))
	require.Equal(t, exitUsage, feed(t, "", "read", dir, "t", "--last=-1").exit)
}

func TestSkipGapsPassesADeletedStart(t *testing.T) {
	dir, _, topic := application(t, 1, partlog.TopicConfig{})
	put(t, topic, 0, "a", "b", "c", "d")
	deleteBefore(t, topic, 0, 3)
	feed(t, "", "read", dir, "t", "--from", "1").fails(t, "--skip-gaps")
	require.Equal(t, outcome{0, "d\n", "partlog: t-0: skipped offsets 1 to 2, which have been deleted\n"}, feed(t, "", "read", dir, "t", "--from", "1", "--skip-gaps"))
	require.NotContains(t, feed(t, "", "read", dir, "t", "--from", "9", "--skip-gaps").err, "skip")
	require.Equal(t, "d\n", output(t, "read", dir, "t", "--last", "3"))
}

// It reads in the writer's own cluster, where a deletion is seen at once and not at the next look.
func TestAFollowerThatIsOvertakenGoesOnOnlyWithSkipGaps(t *testing.T) {
	for _, skip := range []bool{false, true} {
		_, _, topic := application(t, 1, partlog.TopicConfig{Partitions: 2})
		put(t, topic, 0, "too old", "a")
		put(t, topic, 1, "too old", "b")
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		printed, out := io.Pipe()
		var notes strings.Builder
		ended := make(chan error, 1)
		go func() {
			defer out.Close()
			cmd := readCommand{Follow: true, Last: new(int64(1)), SkipGaps: skip}
			ended <- cmd.readByPosition(ctx, &console{streams: streams{err: &notes}, out: bufio.NewWriter(out)}, topic, topic)
		}()
		lines := bufio.NewScanner(printed)
		next := func() string { lines.Scan(); return lines.Text() }
		require.ElementsMatch(t, []string{"a", "b"}, []string{next(), next()})

		put(t, topic, 0, "held")
		_, err := printed.Read(make([]byte, 1)) // the command now waits to print the rest
		require.NoError(t, err)
		put(t, topic, 0, "missed", "missed", "c")
		deleteBefore(t, topic, 0, 5)
		require.Equal(t, "eld", next())
		if !skip {
			require.Empty(t, next())
			require.ErrorIs(t, <-ended, partlog.ErrOutOfRange)
			continue
		}
		require.Equal(t, "c", next())
		put(t, topic, 1, "d")
		require.Equal(t, "d", next(), "the other partition repeats nothing")
		interrupt()
		require.NoError(t, <-ended)
		require.Equal(t, "partlog: t-0: skipped offsets 3 to 4, which have been deleted\n", notes.String())
	}
}
