// Package partlogtest runs the real engine on an in-memory disk, and makes it fail on demand. Inside testing/synctest
// its timeouts pass in no time; it also works outside.
package partlogtest

import (
	"context"
	"testing"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/faults"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/vfs"
)

const dir = "/partlog"

// A Cluster is a [partlog.Cluster] with faults. A fault that cannot be made, as on an unknown broker, fails the test.
type Cluster struct {
	*partlog.Cluster
	t       testing.TB
	options partlog.Options
	disk    *vfs.Mem
	engine  *engine.Engine
	faults  *faults.Injector
	port    *port // shared with the clusters before and after a PowerCut
}

// New opens a cluster that t.Cleanup closes. Options.FS is nil, or a *vfs.Mem of the caller's for faults of its own.
// Backup writes to that disk, and with nil to the real one.
func New(t testing.TB, o partlog.Options) *Cluster {
	t.Helper()
	if o.FS != nil {
		return open(t, o, o.FS)
	}
	o.FS = vfs.NewMem()
	return open(t, o, vfs.OS())
}

func open(t testing.TB, o partlog.Options, backups vfs.FS) *Cluster {
	t.Helper()
	disk, ok := o.FS.(*vfs.Mem)
	if !ok {
		t.Fatalf("partlogtest: Options.FS is a %T, but must be nil or a *vfs.Mem", o.FS)
	}
	cluster, err := partlog.Open(dir, o)
	if err != nil {
		t.Fatalf("partlogtest: open: %v", err)
	}
	t.Cleanup(func() {
		if err := cluster.Close(); err != nil {
			t.Logf("partlogtest: close: %v", err) // the test's own faults may well cause it
		}
	})
	e := *hidden.Of(cluster)
	e.BackupFS = backups
	return &Cluster{Cluster: cluster, t: t, options: o, disk: disk, engine: e, faults: faults.New(e), port: new(port)}
}

func (c *Cluster) must(what string, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("partlogtest: %s: %v", what, err)
	}
}

// Crash kills a broker, which loses its unsynced bytes, and returns after the elections.
func (c *Cluster) Crash(broker int) {
	c.t.Helper()
	c.must("Crash", c.engine.Brokers.Crash(context.Background(), broker, func(dir string) { c.disk.PowerCut(dir, nil) }, c.disk.Revive))
}

// Restart starts a broker that has crashed or was stopped, as [partlog.Cluster.StartBroker] does.
func (c *Cluster) Restart(broker int) {
	c.t.Helper()
	c.must("Restart", c.StartBroker(context.Background(), broker))
}

// Stall freezes a running broker until resume, as in a long GC pause. The others notice only when they wait for it.
func (c *Cluster) Stall(broker int) (resume func()) {
	c.t.Helper()
	resume, err := c.faults.Stall(broker)
	c.must("Stall", err)
	return resume
}

// FillDisk leaves no room on a broker's disk until free.
func (c *Cluster) FillDisk(broker int) (free func()) {
	c.t.Helper()
	c.must("FillDisk", c.engine.Registry.View().CheckBroker(broker))
	return c.disk.Fill(datadir.Broker(dir, broker))
}

// LoseNextAck makes the topic's next produce report ErrUnknownOutcome, although it is written.
func (c *Cluster) LoseNextAck(topic string) {
	c.t.Helper()
	c.must("LoseNextAck", c.faults.LoseNextAck(topic))
}

// PowerCut stops everything at once, loses all that was not synced, and returns the reopened cluster. The old one
// and its topics give ErrClosed from then on.
func (c *Cluster) PowerCut() *Cluster {
	c.t.Helper()
	c.engine.BeginClose() // so that no call sees the disk go
	c.disk.PowerCut(dir, nil)
	_ = c.Close() // its disk is gone
	c.disk.Revive(dir)
	next := open(c.t, c.options, c.engine.BackupFS)
	next.port = c.port
	next.port.moveTo(next)
	return next
}
