package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog"
)

const (
	restoredAndRunOn = "backups from a read-only cluster restored and run on"
	groupsResumed    = "groups resumed in such a backup"
	keysChecked      = "compacted keys looked for in a whole read"
)

var readOnlyBackup = operation{"Backup read-only", func(c *client) error {
	c.w.guests.Add(1)
	defer c.w.guests.Add(-1)
	dir := fmt.Sprint("/backup-", c.asked)
	guest, err := partlog.Open(clusterDir, partlog.Options{FS: c.w.disk.Mem, ReadOnly: true})
	if err == nil {
		err = guest.Backup(c.ctx, dir)
		_ = guest.Close() // it has written nothing of its own
	}
	if c.notef("read-only Backup to %s: %v", dir, err); err != nil {
		return c.withoutKnownDamage(err, c.asked)
	}
	disk := c.w.disk.Clone()
	disk.PowerCut("/", nil)
	disk.Revive("/")
	var cut bool
	if c.locked(func() { cut = slices.Max(c.cuts) > c.asked }); cut { // it reads one broker's disk, which may be the one that lost power
		return nil
	}
	c.auditBackup(dir, true)
	if err = c.checkCopy(dir, partlog.Options{FS: disk}); err == nil {
		err = c.runOn(dir, partlog.Options{FS: disk})
	}
	var doomed bool
	if c.locked(func() { doomed = c.doomed }); err != nil && !doomed {
		c.failf("%s: %v", dir, err)
	}
	return nil
}}

// runOn has a restored cluster take a write, and each group read on to it.
func (c *client) runOn(dir string, o partlog.Options) error {
	restored, err := partlog.Open(dir, o)
	if err != nil {
		return err
	}
	defer restored.Close()
	topic, err := restored.Topic(c.name)
	if err != nil {
		return err
	}
	p, err := topic.Partition(c.number)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience/5)
	defer cancel()
	news := partlog.Record{Key: []byte("restored"), Value: []byte("news")}
	at, err := p.Produce(ctx, news)
	for errors.Is(err, partlog.ErrNotEnoughReplicas) && nap(ctx, 10*time.Millisecond) { // the other replicas are being rebuilt
		at, err = p.Produce(ctx, news)
	}
	if err != nil {
		return err
	}
	for _, group := range c.config.UntilConsumedBy {
		offsets, err := restored.GroupOffsets(ctx, group)
		if err != nil {
			return err
		}
		for _, o := range offsets {
			if o.Topic == c.name && o.Partition == c.number {
				c.locked(func() { c.checkResumes(o, at[0].Offset) })
				c.w.count(groupsResumed, 1)
			}
		}
	}
	if damage, err := restored.Verify(ctx); len(damage) > 0 || err != nil {
		return fmt.Errorf("Verify gives %+v, %w", damage, err)
	}
	c.w.count(restoredAndRunOn, 1)
	return nil
}

// checkResumes takes the commit of a queue's group in a backup that ended at end.
func (l *ledger) checkResumes(o partlog.GroupOffset, end int64) {
	mayBeOvertaken := l.deleteAsked > o.Committed || l.config.MaxAge > 0 || l.config.MaxBytes > 0
	if !l.everLossy() && (o.Committed > end || o.Committed < o.First && !mayBeOvertaken) {
		l.failf("in a backup of %s that ends at %d, its group is at %+v", l, end, o)
	}
}

// checkKeys takes the records of a whole read. A value may have been compacted away, but then a later one is there.
func (l *ledger) checkKeys(whose string, records []partlog.Record, asked tick) (checked int) {
	if !l.config.Compact || l.everLossy() {
		return 0
	}
	found := map[string]bool{}
	for _, r := range records {
		found[string(r.Key)] = true
	}
	for p := range l.kept(0, int64(len(l.at))) {
		if p.known >= asked || p.record.Key == nil {
			continue
		}
		if checked++; !found[string(p.record.Key)] && !p.mayBeErased() {
			l.failf("%s has no value for the key of %s", whose, p)
		}
	}
	return checked
}

// readWhole is slow, so that compaction can overtake it.
var readWhole = operation{"Read slowly", func(c *client) error {
	whole := c.partition.Read(c.ctx, partlog.Earliest())
	nap(c.life.over, c.between(time.Millisecond, time.Second))
	records, err := collect(whole)
	if err != nil {
		return c.gapOr(err)
	}
	var checked int
	c.locked(func() { checked = c.checkKeys("a slow read", records, c.asked) })
	c.w.count(keysChecked, checked)
	return nil
}}
