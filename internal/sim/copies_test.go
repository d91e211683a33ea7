package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/partlog/partlog"
)

var backup = operation{"Backup", func(c *client) error {
	c.w.guests.Add(1)
	defer c.w.guests.Add(-1)
	dir := fmt.Sprint("/backup-", c.asked)
	err := c.life.Backup(c.ctx, dir)
	if c.notef("Backup to %s: %v", dir, err); err != nil {
		if errors.Is(err, partlog.ErrDiverged) && c.w.namesLossyPartition(err) {
			return nil
		}
		return c.withoutKnownDamage(err, c.asked)
	}
	disk := c.w.disk.Clone()
	disk.PowerCut("/", nil)
	disk.Revive("/")
	if err := c.checkCopy(dir, partlog.Options{FS: disk}); err != nil {
		c.failf("%s: %v", dir, err)
	}
	c.auditBackup(dir, false)
	return nil
}}

var readOnly = operation{"Open read-only", func(c *client) error {
	c.w.guests.Add(1)
	defer c.w.guests.Add(-1)
	c.notef("read-only look at %s", c.ledger)
	return c.withoutKnownDamage(c.checkCopy(clusterDir, partlog.Options{FS: c.w.disk.Mem, ReadOnly: true}), c.asked)
}}

// namesLossyPartition reports whether err is about a partition that was allowed to lose records.
func (w *world) namesLossyPartition(err error) bool {
	w.Lock()
	defer w.Unlock()
	gap, isGap := errors.AsType[*partlog.GapError](err)
	for _, t := range w.topics {
		for _, l := range t.ledgers {
			named := isGap && gap.Topic == t.name && gap.Partition == l.number || strings.Contains(err.Error(), l.String())
			if named && l.everLossy() {
				return true
			}
		}
	}
	return false
}

// checkCopy opens dir, and looks for all that was committed before the operation. It ignores any later records.
func (c *client) checkCopy(dir string, o partlog.Options) error {
	cluster, err := partlog.Open(dir, o)
	if err != nil {
		return err
	}
	defer cluster.Close()
	records, err := readAll(cluster, c.name, c.number)
	for try := 0; try < 5 && errors.Is(err, partlog.ErrOutOfRange); try++ { // a backup runs its own retention
		records, err = readAll(cluster, c.name, c.number)
	}
	c.Lock()
	defer c.Unlock()
	if c.doomed || o.ReadOnly && (errors.Is(err, partlog.ErrOutOfRange) || errors.Is(err, partlog.ErrDiverged)) {
		return nil // the writer has moved on
	} else if err != nil {
		return err
	}
	if o.ReadOnly && slices.Max(c.cuts) > c.asked { // it reads one broker's disk, which may be the one that lost power
		return nil
	}
	c.checkKeys(dir, records, c.asked)
	ids := map[int64]string{}
	for _, r := range records {
		ids[r.Offset] = string(r.Headers[0].Value)
	}
	for p := range c.kept(c.justified, int64(len(c.at))) {
		if p.known < c.asked && ids[p.offset] != strconv.Itoa(p.id) && !p.mayBeCompacted() && !p.mayBeDeleted() {
			c.failf("%s, opened with ReadOnly %t, lacks %s", dir, o.ReadOnly, p)
		}
	}
	return nil
}

func readAll(cluster *partlog.Cluster, name string, partition int) ([]partlog.Record, error) {
	topic, err := cluster.Topic(name)
	if err != nil {
		return nil, err
	}
	p, err := topic.Partition(partition)
	if err != nil {
		return nil, err
	}
	return collect(p.Read(context.Background(), partlog.Earliest()))
}

var verify = operation{"Verify", func(c *client) error {
	c.notef("Verify begins")
	damage, err := c.life.Verify(c.ctx)
	c.notef("Verify: %v, %v", damage, err)
	for _, d := range damage {
		if !c.namesHarm(d.Err.Error(), c.asked) && !c.w.blamesBadDisk(d, c.asked) {
			c.failf("no harm excuses what Verify finds: %+v", d)
		}
	}
	return c.withoutKnownDamage(err, c.asked)
}}

var repair = operation{"Repair", func(c *client) error {
	c.notef("Repair begins")
	lost, err := c.life.Repair(c.ctx)
	if c.notef("Repair: %v, %v", lost, err); len(lost) > 0 {
		c.failf("an intact replica exists, yet Repair gives up %v", lost)
	}
	if err != nil && c.w.blamesBadDisk(partlog.Damage{Err: err}, c.asked) {
		return nil
	}
	return c.withoutKnownDamage(err, c.asked) // its broker may be stopped, or a fault may have harmed it again
}}

// inspect starts one of the calls that read the replicas' own files, within a while. It waits in no client's queue.
func (w *world) inspect(from dice, within time.Duration) {
	if len(w.inspections) == 0 {
		return
	}
	l, d := w.life, from.fork()
	l.pending.Add(1)
	l.actors.Go(func() {
		defer l.pending.Add(-1)
		if nap(l.over, time.Duration(d.Int64N(int64(within)))) {
			w.operate(l, pick(d, w.inspections...), d)
		}
	})
}

// scrub has the cluster find and mend the damage to one replica.
func (w *world) scrub(d dice) {
	if !w.calm() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	w.inspect(d, 10*time.Millisecond)
	lost, err := w.life.Repair(ctx)
	if errors.Is(err, errInjected) && len(lost) == 0 && w.calm() { // it was the first to meet a sync that failed earlier
		lost, err = w.life.Repair(ctx)
	}
	if w.notef("Repair: %v, %v", lost, err); len(lost) > 0 || err != nil {
		w.failf("an intact replica exists, yet Repair gives %v, %v", lost, err)
	}
	if !w.calm() {
		return
	}
	if damage, err := w.life.Verify(ctx); len(damage) > 0 || err != nil {
		w.failf("after Repair, Verify gives %+v, %v", damage, err)
	}
}
