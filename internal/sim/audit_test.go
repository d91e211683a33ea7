package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

// statuses has every partition by its folder's name. The internal topics are hidden from the public API.
func (w *world) statuses() map[string]partlog.PartitionStatus {
	all := map[string]partlog.PartitionStatus{}
	note := func(folder string, s partlog.PartitionStatus, err error) {
		if all[folder] = s; err != nil {
			w.failf("the status of %s: %v", folder, err)
		}
	}
	for _, to := range w.targets(w.life) {
		s, err := to.partition.Status()
		note(to.String(), s, err)
	}
	for name, t := range (*hidden.Of(w.life.Cluster)).Topics() {
		for _, p := range t.State().Partitions {
			if registry.IsInternal(name) || isBanks(name) {
				s, err := p.Status()
				note(p.String(), partlog.PartitionStatus(s), err)
			}
		}
	}
	return all
}

// calm ends every fault, and waits until each replica is in sync.
func (w *world) calm() bool {
	w.notef("the faults pause")
	w.mend()
	if wire := w.life.wire; wire != nil && !wire.mend(true) {
		time.Sleep(20 * time.Second) // for what it has delayed
	}
	steady := 0
	settled := w.eventually(func() string {
		if amiss := w.unsettled(); amiss != "" {
			steady = 0
			return amiss
		}
		if steady++; steady < 7 { // a change that is being saved shows within these pauses
			return "nothing stays settled"
		}
		return ""
	})
	w.locked(func() { w.diskFull = min(w.diskFull, w.now()) })
	return settled
}

// unsettled starts the brokers that a fault has stopped, and describes a topic or partition that is not yet whole.
func (w *world) unsettled() string {
	for b, down := range w.down {
		if down {
			w.start(b)
		}
	}
	w.ensureTopics()
	for _, t := range w.topics {
		if t.doomed || w.life.handles[t] == nil {
			return "topic " + t.name + " cannot be made"
		}
	}
	for folder, s := range w.statuses() {
		if s.Leader < 0 || len(s.ISR) < len(s.Replicas) {
			return fmt.Sprintf("%s is %+v", folder, s)
		}
	}
	if s := w.life.Stats(); s.Offline > 0 || s.RunningBrokers < w.brokers {
		return fmt.Sprintf("%d partitions are offline, and %d brokers run", s.Offline, s.RunningBrokers)
	}
	return ""
}

// audit reads everything, in a pause between faults.
func (w *world) audit() (present map[*ledger][]*place) {
	if !w.calm() {
		return nil
	}
	w.count("audits", 1)
	w.Lock()
	calmSince := w.now()
	w.Unlock()
	time.Sleep(2 * syncInterval)
	present = map[*ledger][]*place{}
	for _, to := range w.targets(w.life) {
		present[to.ledger] = w.auditPartition(to)
		w.locked(func() {
			for _, p := range present[to.ledger] {
				p.present, p.synced = max(p.present, calmSince), p.synced || to.everyOnly && p.known < calmSince
			}
		})
	}
	for _, g := range w.groups {
		w.auditGroup(g)
	}
	return present
}

func (w *world) auditPartition(to target) (present []*place) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		w.Lock()
		asked := w.now()
		w.Unlock()
		first, end, err := to.partition.Offsets(ctx)
		var records []partlog.Record
		if err == nil {
			records, err = collect(to.partition.Read(ctx, partlog.AtOffset(first)))
		}
		if errors.Is(err, partlog.ErrOutOfRange) && ctx.Err() == nil { // retention was quicker
			time.Sleep(time.Millisecond)
			continue
		}
		if w.notef("audit %s from %d to %d: %v", to, first, end, err); err != nil {
			w.failf("with no fault left, %s cannot be read: %v", to, err)
		}
		w.locked(func() { present = to.checkWhole(to.String(), records, first, end, asked) })
		return present
	}
}

func collect(records func(func(partlog.Record, error) bool)) (all []partlog.Record, err error) {
	for r, err := range records {
		if err != nil {
			return all, err
		}
		all = append(all, r)
	}
	return all, nil
}

// finish checks that everything comes to rest, and what is on the disk then.
func (w *world) finish() {
	l := w.life
	idle := func() string {
		if n := l.pending.Load(); n > 0 {
			return fmt.Sprint(n, " operations have not ended")
		}
		return ""
	}
	if !w.calm() || !w.eventually(idle) || !w.eventually(w.unwritable) {
		return
	}
	present := w.audit()
	w.closeBooks()
	if !w.eventually(func() string { return w.unread(present) }) || !w.calm() || !w.eventually(w.lagging) {
		return
	}
	targets, statuses := w.targets(l), w.statuses()
	if err := w.close(); err != nil && !errors.Is(err, errInjected) { // a failed sync sticks to its file
		w.failf("with no fault left, Close gives %v", err)
	}
	w.disk.Intercept(nil)
	for _, to := range targets {
		w.compareReplicas(to.ledger, statuses[to.String()].Replicas)
	}
	w.checkNoStrays(statuses)
}

// unwritable writes to each partition, and describes one that refuses.
func (w *world) unwritable() string {
	for _, to := range w.targets(w.life) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		c := &client{target: to, dice: w.dice.fork(), w: w}
		at, err := c.write(to.number, func(rs ...partlog.Record) ([]partlog.Location, error) { return to.partition.Produce(ctx, rs...) })
		if cancel(); at[0].Offset < 0 && (w.maxDiskBytes == 0 || !errors.Is(err, partlog.ErrDiskFull)) {
			return fmt.Sprintf("%s takes no write: %v", to, err)
		}
	}
	return ""
}

// unread names a record that a group or a tail has yet to get.
func (w *world) unread(present map[*ledger][]*place) string {
	w.Lock()
	defer w.Unlock()
	for l, places := range present {
		for _, p := range places {
			for _, g := range w.groups {
				if !p.handled[g] && !p.mayBeCompacted() && !p.mayBeDeleted() && !p.cameBackBehind(g) {
					return fmt.Sprintf("the %s group has not had %s", g, p)
				}
			}
			if l.tail.next <= p.offset && !p.mayBeCompacted() && !p.mayBeDeleted() {
				return fmt.Sprintf("the tail has not had %s", p)
			}
		}
	}
	return ""
}

// lagging describes a partition with a replica that does not end at the high watermark.
func (w *world) lagging() string {
	for folder, s := range w.statuses() {
		if slices.ContainsFunc(slices.Collect(maps.Values(s.Ends)), func(end int64) bool { return end != s.HighWatermark }) {
			return fmt.Sprintf("%s is %+v", folder, s)
		}
	}
	return ""
}

// compareReplicas checks each replica against the ledger. Their bytes must match too, unless the topic is compacted.
func (w *world) compareReplicas(l *ledger, brokers []int) {
	var longest []byte
	for _, b := range brokers {
		dir := filepath.Join(brokerDir(b), l.String())
		stored, err := w.readReplica(l, dir)
		if err != nil {
			w.failf("%s: %v", dir, err)
		}
		if len(stored) > len(longest) {
			stored, longest = longest, stored
		}
		trimmed := l.justified > 0 // replicas drop old segments at different times
		if !l.config.Compact && (!bytes.HasSuffix(longest, stored) || !trimmed && b != brokers[0] && len(stored) != len(longest)) {
			w.failf("%s differs from the other replicas", dir)
		}
	}
}

// readReplica checks a closed replica's records, and returns its files' bytes.
func (w *world) readReplica(l *ledger, dir string) (stored []byte, err error) {
	replica, err := log.Open(dir, log.Config{FS: w.disk.Mem, ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer replica.Close()
	first, end := replica.Offsets()
	records, err := collect(replica.Read(context.Background(), first))
	if err != nil {
		return nil, err
	}
	for i := range records {
		records[i].Topic, records[i].TopicID, records[i].Partition = l.name, l.id, l.number
	}
	w.locked(func() { l.checkWhole(dir, records, first, end, w.now()) })
	for _, s := range replica.Segments() {
		if s.Bytes > 0 {
			data, err := vfs.ReadFile(w.disk, s.Path, 1<<30)
			if err != nil {
				return nil, err
			}
			stored = append(stored, data[:s.Bytes]...)
		}
	}
	return stored, nil
}

// checkNoStrays looks for records of topics that were deleted, or of replicas that were moved.
func (w *world) checkNoStrays(statuses map[string]partlog.PartitionStatus) {
	for b := range w.brokers {
		for _, dir := range w.filesIn(brokerDir(b)) {
			if _, err := w.disk.List(dir); err != nil || slices.Contains(statuses[filepath.Base(dir)].Replicas, b) {
				continue
			}
			if slices.Contains(w.setAside, dir) { // a flipped bit hit its marker
				continue
			}
			for _, path := range w.filesIn(dir) {
				if size, _ := w.disk.Size(path); size > 0 && strings.HasSuffix(path, ".log") {
					w.failf("%s is left behind", path)
				}
			}
		}
	}
}
