package partlog

import (
	"context"

	"github.com/partlog/partlog/internal/backup"
)

// Damage is a fault in one of a cluster's files.
type Damage struct {
	Topic             string // "" for the cluster's metadata, whose Partition and Broker are -1
	Partition, Broker int
	File              string
	Position          int64 // in the file; -1 if replicas disagree, so that no one byte is to blame
	Offset            int64 // the first record that it touches; -1 for a file that can be rebuilt
	Err               error // an ErrCorrupt that says it all in words
}

// Verify checks the metadata and every checksum, index and side file of every replica, and that the in-sync replicas
// agree. It runs beside writers, and on a read-only cluster. The error is for a check that could not be made.
// A replica whose disk fails or hangs is a Damage, and the others are still checked.
//
// Verify itself writes nothing, but a running replica that is found damaged is rebuilt from a healthy one.
func (c *Cluster) Verify(ctx context.Context) ([]Damage, error) {
	found, err := c.inspector.Verify(ctx)
	var damage []Damage
	for _, d := range found {
		damage = append(damage, Damage(d))
	}
	return damage, err
}

// Repair mends what Verify finds, on the brokers that run. It takes each batch from a replica that has it intact.
// If none has, it sets the damaged bytes aside in the replica's folder and returns the offsets, from From up to but
// not including To. Readers step over those, and they are never used again.
//
// A broker whose files were removed while it ran is restarted. A rebuild that copies nothing for a minute is left to
// the background, with ErrNotEnoughReplicas. If the groups' commits are gone from every in-sync replica, Repair goes
// on without them, and returns an empty Gap in their topic: those groups begin at their Start again.
func (c *Cluster) Repair(ctx context.Context) ([]Gap, error) { return c.inspector.Repair(ctx) }

// Backup copies the running cluster into a new or empty folder on Options.FS, which Open then opens. It is the whole
// cluster at one instant during the call, group commits included. Retention and compaction wait meanwhile. It has one
// replica of each partition, from which Open rebuilds the others, and its metadata is in files even if the cluster has
// a Store of its own. A backup that fails is removed.
//
// A read-only cluster beside a live writer copies each partition at a moment of its own. Its backup still holds all
// that was acknowledged before the call and has not been cleaned up since, and every group resumes.
func (c *Cluster) Backup(ctx context.Context, dir string) error {
	return backup.Write(ctx, c.engine, dir)
}
