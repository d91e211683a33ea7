package cleanup

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// Virtual time cannot go back, so the scheduler is put in the state that a clock ten years ahead leaves.
func TestTaskThatWasTimedByAClockAheadIsWokenOnceThatIsSetBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ahead := New(1, nil, nil, nil), time.Now().AddDate(10, 0, 0)
		s.mu.Lock()
		s.wakeAt(&task{closed: true}, ahead.Add(time.Minute))
		s.clock = ahead
		s.mu.Unlock()
		time.Sleep(longestSleep + time.Second)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.timer.Stop()
		require.Empty(t, s.timed)
	})
}
