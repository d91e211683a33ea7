package sim

import (
	"context"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/partlog/partlog/vfs"
)

// A fault counts itself under its name when it fires. It may find nothing to do.
type fault struct {
	name string
	make func(*world, dice)
}

var everyFault = append([]fault{
	crash, killBroker, stop, restart, stall, powerCut, kill, reopen,
	failCalls("failed write", vfs.OpWrite, vfs.OpAllocate), failCalls("failed sync", vfs.OpSync, vfs.OpSyncDir), failCalls("failed call"),
	stallDisk, fillDisk, flipBit, wipe, loseAck, reassign, shuttle, electUnclean, alterTopic, recreateTopic,
}, diskFaults...)

// onBroker makes a fault that befalls a running broker, often the controller's.
func onBroker(name string, f func(w *world, d dice, broker int)) fault {
	return fault{name, func(w *world, d dice) {
		broker, controller := d.IntN(w.brokers), w.life.ControllerID()
		if d.oneIn(4) && controller >= 0 {
			broker = controller
		}
		if w.down[broker] {
			w.start(broker)
			return
		}
		if broker == controller {
			w.count("aimed at the controller", 1)
		}
		w.fired(name, "broker %d", broker)
		f(w, d, broker)
	}}
}

// lasting ends a fault after a while, or when the world is mended.
func (w *world) lasting(d dice, end func()) {
	end = sync.OnceFunc(end)
	length := d.between(time.Millisecond, time.Second)
	if d.oneIn(2) {
		length = d.between(time.Second, 40*time.Second)
	}
	timer := time.AfterFunc(length, func() {
		w.notef("a fault ends after %v", length)
		end()
	})
	w.menders = append(w.menders, func() { timer.Stop(); end() })
}

func (w *world) mend() {
	for _, end := range w.menders {
		end()
	}
	w.menders = nil
}

// midCall does something inside one of the next disk calls under dir, or soon if none comes.
func (w *world) midCall(d dice, dir string, do func()) {
	done := make(chan struct{})
	do = sync.OnceFunc(do)
	defer w.disk.set(&trap{under: dir, skip: d.IntN(30), times: 1, spring: func(vfs.Call) error {
		do()
		close(done)
		return nil
	}})()
	select {
	case <-done:
	case <-time.After(10 * time.Millisecond):
		do()
	}
}

// luck decides which unsynced sectors survive a power cut. With nil, none does.
func luck(d dice) *rand.Rand {
	if d.oneIn(4) {
		return nil
	}
	return d.fork().Rand
}

// losingPower runs f, during which the brokers lose what they have not synced.
func (w *world) losingPower(f func(), brokers ...int) {
	mark := func(at func() tick) {
		w.Lock()
		defer w.Unlock()
		for _, b := range brokers {
			w.cuts[b] = at()
		}
	}
	mark(func() tick { return ongoing })
	f()
	mark(w.now)
}

func (w *world) crash(broker int) {
	w.down[broker] = true
	w.tolerate("Crash", w.call("Crash", func() { w.life.Crash(broker) }))
}

var crash = onBroker("broker crash", func(w *world, d dice, broker int) {
	w.losingPower(func() {
		if torn := luck(d); torn != nil {
			w.midCall(d, brokerDir(broker), func() { w.disk.PowerCut(brokerDir(broker), torn) })
		}
		w.crash(broker)
		w.disk.Revive(brokerDir(broker)) // Crash does nothing to a broker that has yet to start
	}, broker)
})

// stop may fail before or after the broker has gone.
func (w *world) stop(broker int) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	w.down[broker] = true
	err := w.life.StopBroker(ctx, broker)
	w.notef("StopBroker %d: %v", broker, err)
	w.tolerate("StopBroker", err)
	return err
}

var stop = onBroker("broker stop", func(w *world, _ dice, broker int) { _ = w.stop(broker) })

// The broker's page cache survives.
var killBroker = onBroker("broker kill", func(w *world, d dice, broker int) {
	w.midCall(d, brokerDir(broker), func() { w.disk.Kill(brokerDir(broker)) })
	if err := w.stop(broker); err != nil && strings.Contains(err.Error(), "hand over") { // it runs on, with dead files
		w.losingPower(func() { w.crash(broker) }, broker)
	}
	w.disk.Revive(brokerDir(broker))
})

func (w *world) start(broker int) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	w.fired("broker restart", "broker %d", broker)
	asked := w.begin()
	err := w.life.StartBroker(ctx, broker)
	w.notef("StartBroker %d: %v", broker, err)
	if !w.blamesHeldDisk(err, asked) {
		w.tolerate("StartBroker", err)
	}
	w.down[broker] = err != nil
}

var restart = fault{"broker restart", func(w *world, d dice) {
	for _, broker := range d.Perm(w.brokers) {
		if w.down[broker] {
			w.start(broker)
			return
		}
	}
}}

var stall = onBroker("broker stall", func(w *world, d dice, broker int) { w.lasting(d, w.life.Stall(broker)) })

func (w *world) everyBroker() []int { return w.dice.Perm(w.brokers) }

// die ends the process in the middle of its work, and perhaps again while it recovers.
func (w *world) die(d dice, name string, how func()) {
	w.fired(name, "everything")
	w.midCall(d, clusterDir, how)
	_ = w.close() // its disk is gone
	w.disk.Revive(clusterDir)
	for d.oneIn(4) && !w.failed() {
		remove := w.disk.set(&trap{skip: d.IntN(60 * w.brokers), times: 1, spring: func(vfs.Call) error {
			w.fired(name+" during recovery", "everything")
			how()
			return nil
		}})
		err := w.open()
		if w.tolerate("Open", err); w.life != nil {
			how()
			_ = w.close() // as above
		}
		remove()
		w.disk.Revive(clusterDir)
	}
}

var powerCut = fault{"power cut", func(w *world, d dice) {
	var one sync.Mutex
	torn := luck(d)
	w.losingPower(func() {
		w.die(d, "power cut", func() {
			one.Lock()
			defer one.Unlock()
			w.disk.PowerCut(clusterDir, torn)
		})
	}, w.everyBroker()...)
	w.mustOpen()
}}

var kill = fault{"process kill", func(w *world, d dice) {
	w.die(d, "process kill", func() { w.disk.Kill(clusterDir) })
	w.mustOpen()
}}

var reopen = fault{"close under load", func(w *world, _ dice) {
	w.fired("close under load", "everything")
	w.tolerate("Close", w.close())
	w.mustOpen()
}}

// someFolder picks a path prefix: a broker's folder, or the metadata files.
func (w *world) someFolder(d dice) string {
	if d.oneIn(6) {
		return filepath.Join(clusterDir, "metadata")
	}
	return brokerDir(d.IntN(w.brokers))
}

// failCalls fails one or several calls in a row. A failed write is torn.
func failCalls(name string, ops ...vfs.Op) fault {
	return fault{name, func(w *world, d dice) {
		under := w.someFolder(d)
		var first sync.Once
		w.lasting(d, w.disk.set(&trap{under: under, ops: ops, skip: d.IntN(12), times: pick(d, 1, 1, 2, 5, 30), spring: func(call vfs.Call) error {
			first.Do(func() { w.fired(name, "under %s", under) })
			w.notef("%v %s fails", call.Op, call.Path)
			return errInjected
		}}))
	}}
}

var stallDisk = fault{"disk stall", func(w *world, d dice) {
	under := w.someFolder(d)
	w.lasting(d, w.stallCalls(under, d.IntN(12), pick(d, 1, 1000)))
}}

func (w *world) stallCalls(under string, skip, times int) (resume func()) {
	var first sync.Once
	over := make(chan struct{})
	remove := w.disk.set(&trap{under: under, skip: skip, times: times, spring: func(call vfs.Call) error {
		first.Do(func() { w.fired("disk stall", "%v %s", call.Op, call.Path) })
		<-over
		return nil
	}})
	return func() { remove(); close(over) }
}

// hinder usually stalls or stops a broker, or stalls its disk, so that it misses metadata changes until letGo.
func (w *world) hinder(d dice, broker int) (letGo func()) {
	switch way := d.IntN(6); {
	case w.down[broker]:
	case way == 0:
		return func() {}
	case way == 1:
		return w.stallCalls(brokerDir(broker), d.IntN(12), pick(d, 1, 1000))
	case way == 2:
		w.fired(stop.name, "broker %d", broker)
		_ = w.stop(broker) // either way it is started again
	default:
		w.fired(stall.name, "broker %d", broker)
		return w.life.Stall(broker)
	}
	return func() { w.start(broker) }
}

var fillDisk = fault{"full disk", func(w *world, d dice) {
	dir := pick(d, clusterDir, brokerDir(d.IntN(w.brokers)), brokerDir(d.IntN(w.brokers)))
	w.fired("full disk", "%s", dir)
	w.locked(func() { w.diskFull = ongoing })
	w.lasting(d, w.disk.fill(dir))
}}

var loseAck = onTarget("lost acknowledgement", func(w *world, _ dice, to target) {
	w.fired("lost acknowledgement", "%s", to.name)
	w.life.LoseNextAck(to.name)
})

// onSpareReplica harms the files of one replica while others are in sync, and makes no other fault until it is whole.
func onSpareReplica(name string, damage func(w *world, d dice, broker int, dir string)) fault {
	return onTarget(name, func(w *world, d dice, to target) {
		if !w.calm() {
			return
		}
		status, err := to.partition.Status()
		if err != nil || len(status.ISR) < 2 || to.config.MaxLagRecords > 0 { // the spare might drop out at any moment
			return
		}
		broker := pick(d, slices.Concat(status.ISR, []int{status.Leader})...)
		dir := filepath.Join(brokerDir(broker), to.String())
		defer w.harmReplica(dir)()
		w.losingPower(func() {
			w.dispatch(d, w.burst/2)
			damage(w, d, broker, dir)
			w.dispatch(d, w.burst/2)
			for range 3 { // one finds the damage, and the others meet the rebuild
				w.inspect(d, d.between(time.Millisecond, 50*time.Millisecond))
			}
			time.Sleep(d.between(time.Millisecond, time.Second))
			w.scrub(d)
		}, broker)
	})
}

func (w *world) filesIn(dir string) (paths []string) {
	entries, err := w.disk.List(dir)
	if err != nil {
		w.failf("a replica in the ISR has no folder: %v", err)
	}
	for _, e := range entries {
		paths = append(paths, filepath.Join(dir, e.Name))
	}
	return paths
}

var wipe = onSpareReplica("wiped replica", func(w *world, _ dice, broker int, dir string) {
	_ = w.stop(broker) // no other fault is under way
	w.fired("wiped replica", "%s", dir)
	for _, path := range append(w.filesIn(dir), dir) {
		w.tolerate("wipe", w.disk.Remove(path))
	}
	w.tolerate("wipe", w.disk.SyncDir(brokerDir(broker)))
	w.start(broker)
})

var flipBit = onSpareReplica("flipped bit", func(w *world, d dice, broker int, dir string) {
	if d.oneIn(2) {
		_ = w.stop(broker) // no other fault is under way
		defer w.start(broker)
	}
	paths := w.filesIn(dir)
	if d.oneIn(2) {
		paths = slices.DeleteFunc(paths, func(path string) bool { return !strings.HasSuffix(path, ".log") })
	}
	if len(paths) == 0 {
		return
	}
	path := pick(d, paths...)
	// An error means that clean-up has taken the file meanwhile.
	data, _ := vfs.ReadFile(w.disk, path, 1<<20)
	used := len(strings.TrimRight(string(data), "\x00"))
	if file, err := w.disk.Open(path, vfs.ReadWrite); err == nil {
		defer file.Close()
		if used > 0 {
			at := d.IntN(used)
			w.fired("flipped bit", "%s, byte %d", path, at)
			if segmentSideFiles(path) != nil { // Verify skips those of a growing segment, so this may outlast the repair
				w.harmFile(path)
			}
			_, err = file.WriteAt([]byte{data[at] ^ 1<<d.IntN(8)}, int64(at))
			w.tolerate("flip", err)
			w.tolerate("flip", file.Sync())
		}
	}
})
