package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

func TestOneGroupShowsItsUnfinishedRecords(t *testing.T) {
	dir := newPath(t)
	c := clustertest.OpenDir(t, dir, partlog.Options{})
	sent, due := time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC), time.Now().AddDate(1, 0, 0).Truncate(time.Second).UTC()
	a, b := partlog.Record{Key: []byte("a"), Time: sent}, partlog.Record{Key: []byte("b"), Time: sent}
	_, err := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}).Produce(t.Context(), a, a, b)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err = c.Consume(ctx, partlog.GroupConfig{Name: "g", Topics: []string{"t"}, DurableRetries: true}, func(_ context.Context, r partlog.Record) error {
		if r.Offset == 0 {
			return partlog.Later(due)
		}
		stop()
		return nil
	})
	require.NoError(t, errors.Join(err, c.Close()))

	lines := unaligned(output(t, "groups", dir, "g"))
	require.Equal(t, "g t 0 0 0 3 3", lines[1])
	require.Equal(t, []string{"t 0 0 2020-01-02T03:04:05Z later 0 " + due.Format(time.RFC3339), "t 0 1 2020-01-02T03:04:05Z turn 0 -"}, lines[len(lines)-2:])
	require.Contains(t, output(t, "groups", dir, "g", "--json"), `{"topic":"t","partition":0,"offset":1,"time":"2020-01-02T03:04:05Z","waitsFor":"turn","failures":0}`)
}
