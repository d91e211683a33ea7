package partlog

import "context"

// Maintain runs retention and compaction now, active segments included, and returns when every running replica is
// done. The same happens by itself in the background. A partition that fails is named in the error, and the others
// are cleaned all the same.
func (c *Cluster) Maintain(ctx context.Context) error { return c.engine.Maintain(ctx) }

// Lookup returns a key's newest committed value, or ErrNotFound after a tombstone or retention. The first call reads
// the key's partition to index it. After that no number of keys makes it scan, as long as the index's files can be
// written: a read-only cluster or a full budget has room in memory for a million keys beyond the files that are there.
//
// The partition that the key is routed to decides, if it has the key. Otherwise, and under RoundRobin or a custom
// partitioner, every partition is asked, and the record with the latest Time wins.
func (t *Topic) Lookup(ctx context.Context, key []byte) (Record, error) {
	return t.topic.Lookup(ctx, key)
}
