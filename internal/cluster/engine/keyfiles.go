package engine

import (
	"context"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

// keyDisk lets a partition's key index write to its leader's folder.
type keyDisk struct{ *Partition }

// Reserve takes only room that is free: nothing is deleted for a cache.
func (d keyDisk) Reserve(_ context.Context, bytes int) (release func(), err error) {
	e := d.Topic.engine
	if !e.Headroom.Spent() {
		if release, ok := e.Budget.AdmitCache(int64(bytes)); ok {
			return release, nil
		}
	}
	return nil, vfs.ErrDiskFull
}

func (d keyDisk) Call(ctx context.Context, f func() error) error {
	leader := d.Replicas.Leader()
	if leader == nil {
		return log.ErrFenced
	}
	return leader.Broker.Try(ctx, f)
}

// Locators returns each partition's key index.
func (t *Topic) Locators() []feed.Locator {
	var locators []feed.Locator
	for _, p := range t.State().Partitions {
		locators = append(locators, p.keys.Locate)
	}
	return locators
}
