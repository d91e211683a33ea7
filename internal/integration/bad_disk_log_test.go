package integration_test

import (
	"bytes"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

func TestADiskThatFailsAndRecoversIsLogged(t *testing.T) {
	var logged bytes.Buffer
	o := partlog.Options{Brokers: 3, Logger: slog.New(slog.NewTextHandler(&logged, nil))}
	clustertest.WithTopicRig(t, o, partlog.TopicConfig{}, func(t *testing.T, r *rig) {
		mend := spoil(r, 1, clustertest.Dead)
		clustertest.Put(t, r.Partition, "a")
		r.Idle(time.Hour)
		mend()
		requireWhole(r)
	})
	require.Regexp(t, `level=ERROR msg="the broker's disk has failed.* broker=1 error=`, logged.String())
	require.Regexp(t, `the broker's disk works again" broker=1`, logged.String())
}
