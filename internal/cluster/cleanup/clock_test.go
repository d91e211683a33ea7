package cleanup_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

// writtenTenYearsAhead relies on each bubble's time starting at the same instant.
func writtenTenYearsAhead(t *testing.T, config partlog.TopicConfig) (disk *vfs.Mem) {
	clustertest.WithTopicRig(t, partlog.Options{}, config, func(t *testing.T, r *clustertest.TopicRig) {
		time.Sleep(520 * clustertest.AWeek)
		r.Set("k=ahead")
		require.NoError(t, r.Close())
		disk = r.Disk
	})
	return disk
}

func TestRecordsAfterAWriteFromTheFutureGoOnTime(t *testing.T) {
	for want, config := range []partlog.TopicConfig{{MaxAge: time.Hour}, clustertest.Compacted} {
		disk := writtenTenYearsAhead(t, config)
		synctest.Test(t, func(t *testing.T) {
			topic := clustertest.EnsureTopic(t, clustertest.OpenOn(t, disk.Clone(), partlog.Options{}), "t", config)
			time.Sleep(time.Minute)
			clustertest.Must(topic.Produce(t.Context(), clustertest.Change("k=later")))
			time.Sleep(59 * time.Minute)
			require.Contains(t, clustertest.ValuesOf(t, topic), "later")
			time.Sleep(time.Hour)
			require.Len(t, clustertest.ValuesOf(t, topic), want)
		})
	}
}
