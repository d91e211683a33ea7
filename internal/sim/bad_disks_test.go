package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/vfs"
)

// diskFaults last for as long as they are on, unlike those that befall a few calls.
var diskFaults = []fault{
	lastingFault(deadDisk), lastingFault(readOnlyDisk), lastingFault(hungDisk),
	forGood(deadDisk), forGood(readOnlyDisk), forGood(hungDisk), noDescriptors, outdatedFolder,
}

// A badDisk fails some kinds of call, or with no error leaves them unanswered.
type badDisk struct {
	name string
	ops  []vfs.Op // nil: all
	err  error
}

var (
	deadDisk     = badDisk{"dead disk", nil, errInjected}
	hungDisk     = badDisk{"hung disk", nil, nil}
	readOnlyDisk = badDisk{
		"read-only disk",
		[]vfs.Op{vfs.OpMkdir, vfs.OpRename, vfs.OpRemove, vfs.OpSyncDir, vfs.OpWrite, vfs.OpTruncate, vfs.OpSync, vfs.OpAllocate},
		fmt.Errorf("%w: %w", errInjected, syscall.EROFS),
	}
)

// spoil counts the fault under name once a call meets it.
func (w *world) spoil(bad badDisk, name, under string) (mend func()) {
	var first sync.Once
	over := make(chan struct{})
	remove := w.disk.set(&trap{under: under, ops: bad.ops, times: math.MaxInt, spring: func(call vfs.Call) error {
		if first.Do(func() { w.fired(name, "%v %s", call.Op, call.Path) }); bad.err == nil {
			<-over
		}
		return bad.err
	}})
	return sync.OnceFunc(func() { remove(); close(over) })
}

// lastingFault spoils a broker's disk, or the one under all, while other faults go on.
func lastingFault(bad badDisk) fault {
	return fault{bad.name, func(w *world, d dice) {
		under := brokerDir(d.IntN(w.brokers))
		if d.oneIn(5) {
			under = clusterDir
		}
		w.lasting(d, w.spoil(bad, bad.name, under))
	}}
}

var noDescriptors = fault{"no descriptors", func(w *world, d dice) {
	bad := badDisk{ops: []vfs.Op{vfs.OpOpen, vfs.OpMap, vfs.OpList, vfs.OpSyncDir}, err: fmt.Errorf("%w: %w", errInjected, syscall.EMFILE)}
	w.lasting(d, w.spoil(bad, "no descriptors", clusterDir))
}}

// forGood spoils one broker's disk, and mends it only once all that can do without it has made progress.
func forGood(bad badDisk) fault {
	name := bad.name + " for good"
	return fault{name, func(w *world, d dice) {
		// Hung calls keep their descriptors, of which there may be only two.
		if w.brokers < 3 || bad.err == nil && w.maxOpenFiles > 0 || !w.calm() {
			return
		}
		b := d.IntN(w.brokers)
		spared := w.outlive(b)
		reopens := bad.err != nil && d.oneIn(3)
		defer w.spoil(bad, name, brokerDir(b))()
		w.dispatch(d, w.burst)
		w.inspect(d, time.Second)
		time.Sleep(d.between(time.Millisecond, time.Minute))
		if reopens {
			w.tolerate("Close", w.close())
			if w.mustOpen(); w.failed() {
				return
			}
		}
		w.eventually(func() string { return w.stuckBeside(b, spared, d) })
	}}
}

// outlive returns the folders of the partitions that have enough in-sync replicas without a broker.
func (w *world) outlive(broker int) (folders []string) {
	for _, to := range w.targets(w.life) {
		status, err := to.partition.Status()
		others := len(slices.DeleteFunc(status.ISR, func(b int) bool { return b == broker }))
		// Under MaxLagRecords the others may drop out at any moment.
		if err == nil && others >= to.mostMinISR && to.config.MaxLagRecords == 0 {
			folders = append(folders, to.String())
		}
	}
	return folders
}

// stuckBeside describes one of the partitions that takes no write or read, or a group that cannot commit.
func (w *world) stuckBeside(broker int, folders []string, d dice) string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, to := range w.targets(w.life) {
		if !slices.Contains(folders, to.String()) {
			continue
		}
		c := &client{target: to, dice: d.fork(), w: w}
		at, err := c.write(to.number, func(rs ...partlog.Record) ([]partlog.Location, error) { return to.partition.Produce(ctx, rs...) })
		if at[0].Offset >= 0 {
			if _, err = collect(to.partition.Read(ctx, partlog.Earliest())); err == nil && wholeTopic(to, folders) {
				err = w.life.SeekGroup(ctx, "bystander", to.name, partlog.Earliest())
			}
		}
		if err != nil && (w.maxDiskBytes == 0 || !errors.Is(err, partlog.ErrDiskFull)) {
			return fmt.Sprintf("%s is stuck beside broker %d's disk: %v", to, broker, err)
		}
		w.count("progress beside a disk that is bad for good", 1)
	}
	return ""
}

// wholeTopic reports whether all of a topic's partitions are among the folders, as SeekGroup needs.
func wholeTopic(to target, folders []string) bool {
	others := slices.DeleteFunc(slices.Clone(folders), func(folder string) bool { return !strings.HasPrefix(folder, to.name+"-") })
	return len(others) == to.handle.Partitions()
}

// outdatedFolder takes a replica's folder away for long enough for tombstones to go, and then puts it back in place of
// the one that was rebuilt meanwhile.
var outdatedFolder = onSpareReplica("outdated folder", func(w *world, d dice, broker int, dir string) {
	if w.maxDiskBytes > 0 { // a full budget rightly refuses the new replica
		return
	}
	away := fmt.Sprint("/unmounted-", d.Uint64())
	move := func(from, to string) {
		w.tolerate("move a folder", errors.Join(w.disk.Rename(from, to), w.disk.SyncDir("/"), w.disk.SyncDir(filepath.Dir(dir))))
	}
	_ = w.stop(broker) // no other fault is under way
	move(dir, away)
	w.start(broker)
	for range 3 {
		w.dispatch(d, w.burst/2)
		time.Sleep(time.Minute)
	}
	if !w.calm() {
		return
	}
	w.fired("outdated folder", "%s", dir)
	acrossRuns := d.oneIn(2)
	if acrossRuns {
		w.tolerate("Close", w.close())
	} else {
		_ = w.stop(broker)
	}
	move(dir, away+".rebuilt")
	move(away, dir)
	if acrossRuns {
		w.mustOpen()
	} else {
		w.start(broker)
	}
})

// blamesBadDisk reports whether damage is a disk that a fault has made fail, or that was stalled after asked.
func (w *world) blamesBadDisk(d partlog.Damage, asked tick) bool {
	return w.blamesHeldDisk(d.Err, asked) || errors.Is(d.Err, errInjected) || strings.Contains(d.Err.Error(), errKilled.Error())
}

// blamesHeldDisk reports whether err is for a disk that does not answer, and a fault has held a call after asked.
func (w *world) blamesHeldDisk(err error, asked tick) bool {
	w.disk.mu.Lock()
	defer w.disk.mu.Unlock()
	return errors.Is(err, broker.ErrHung) && (w.disk.trapped > 0 || w.disk.released > asked)
}

// backlogTime is how long the calls may take that have queued behind a held one, as for its descriptor.
const backlogTime = time.Second

// hold runs a trap's spring, and notes for how long the call, and its backlog, is in it.
func (k *disk) hold(t *trap, call vfs.Call) error {
	count := func(change int) {
		var now tick
		k.model.locked(func() { now = k.model.now() })
		k.mu.Lock()
		defer k.mu.Unlock()
		k.trapped, k.released = k.trapped+change, max(k.released, now)
	}
	count(1)
	began := time.Now()
	err := t.spring(call)
	if time.Since(began) > backlogTime {
		time.AfterFunc(backlogTime, func() { count(-1) })
	} else {
		count(-1)
	}
	return err
}
