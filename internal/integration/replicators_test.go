package integration_test

import (
	"context"
	"sync/atomic"

	"github.com/partlog/partlog/replica"
)

func countFetches(count *atomic.Int64) replica.Replicator {
	return replicatorFunc(func(ctx context.Context, leader replica.Source, r replica.FetchRequest) (replica.FetchReply, error) {
		count.Add(1)
		return leader.Fetch(ctx, r)
	})
}
