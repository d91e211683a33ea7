package main

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
)

func TestBackupBesideWritesSaysThatItIsNotOneInstant(t *testing.T) {
	dir, _, topic := application(t, 1, partlog.TopicConfig{Sync: partlog.SyncNever()})
	var stop atomic.Bool
	stopped := make(chan error)
	go func() {
		var err error
		for !stop.Load() && err == nil {
			_, err = topic.Produce(t.Context(), partlog.Record{})
		}
		stopped <- err
	}()
	// A backup that no write overlapped says nothing, so this waits for one that was.
	said := false
	for try := 0; try < 100 && !said; try++ {
		said = strings.Contains(output(t, "backup", dir, newPath(t)), "not one instant")
	}
	stop.Store(true)
	require.NoError(t, <-stopped)
	require.True(t, said)
}
