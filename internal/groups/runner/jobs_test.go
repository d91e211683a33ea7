package runner_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

// withJobs runs a test on a topic of one partition.
func withJobs(t *testing.T, test func(*testing.T, *clustertest.GroupRig)) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, test)
}

// put writes a record for each key to a partition, in one batch. "-" is a nil key.
func put(r *clustertest.GroupRig, partition int, keys string) {
	var records []partlog.Record
	for key := range strings.FieldsSeq(keys) {
		records = append(records, partlog.Record{Key: []byte(key), Value: []byte("job")})
		if key == "-" {
			records[len(records)-1].Key = nil
		}
	}
	_, err := r.Partition(partition).Produce(r.T.Context(), records...)
	require.NoError(r.T, err)
}

// putDistinct writes records that each have a key of their own.
func putDistinct(r *clustertest.GroupRig, count, valueSize int) {
	_, end, err := r.Partition(0).Offsets(r.T.Context())
	require.NoError(r.T, err)
	value := make([]byte, valueSize)
	for n := 0; n < count; n += 1000 {
		records := make([]partlog.Record, min(1000, count-n))
		for i := range records {
			records[i] = partlog.Record{Key: fmt.Append(nil, end+int64(n+i)), Value: value}
		}
		_, err := r.Partition(0).Produce(r.T.Context(), records...)
		require.NoError(r.T, err)
	}
}

// A diary notes each attempt as offset#attempt@time.
type diary struct {
	began time.Time
	mu    sync.Mutex
	tries []string
}

func newDiary() *diary { return &diary{began: time.Now()} }

func (d *diary) of(h partlog.Handler) partlog.Handler {
	return func(ctx context.Context, r partlog.Record) error {
		d.mu.Lock()
		d.tries = append(d.tries, fmt.Sprint(r.Offset, "#", partlog.Attempt(ctx), "@", time.Since(d.began)))
		d.mu.Unlock()
		return h(ctx, r)
	}
}

// take returns the attempts since the last call, once everything has come to rest.
func (d *diary) take() []string {
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	tries := d.tries
	d.tries = nil
	return tries
}

// notBefore is a handler that puts some offsets off until a while from now.
func notBefore(delay time.Duration, offsets ...int64) partlog.Handler {
	due := time.Now().Add(delay)
	return func(_ context.Context, r partlog.Record) error {
		for _, offset := range offsets {
			if r.Offset == offset && time.Now().Before(due) {
				return partlog.Later(due)
			}
		}
		return nil
	}
}

func failBelow(offset int64) partlog.Handler {
	return func(_ context.Context, r partlog.Record) error {
		if r.Offset < offset {
			return clustertest.ErrPoison
		}
		return nil
	}
}

func hourly(int, error) time.Duration { return time.Hour }

func groupStats(r *clustertest.GroupRig) partlog.GroupStats {
	synctest.Wait()
	return r.Stats().Groups["g"]
}
