package partlog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"

	"github.com/partlog/partlog/controller"
	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/inspect"
	"github.com/partlog/partlog/internal/cluster/produce"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/storage/diskwatch"
	"github.com/partlog/partlog/internal/storage/headroom"
	"github.com/partlog/partlog/replica"
	"github.com/partlog/partlog/vfs"
)

// Options says how to open a cluster.
type Options struct {
	Brokers      int          // ids from 0. 0: as stored, or 1. More adds brokers; fewer is refused
	MaxDiskBytes int64        // of the whole folder. 0: no budget. A full budget gives ErrDiskFull; MaxBytes is what drops old data
	MaxOpenFiles int          // 0: a quarter of the process's limit
	ReadOnly     bool         // takes no lock and writes nothing; beside a live writer, may show records not yet acknowledged
	FS           vfs.FS       // nil: the OS
	Logger       *slog.Logger // nil: silent. The cluster waits for its handler, which must not block or call Close

	// Parts that an application may wire up itself; nil: the default. A part serves one cluster at a time,
	// loads its state at each Open, and needs no Close of its own.
	Controller  *controller.Controller
	Coordinator *group.Coordinator
	Replicator  replica.Replicator
}

func (o *Options) prepare(dir string) (err error) {
	switch {
	case dir == "":
		return fmt.Errorf("%w: the folder's name is empty", ErrInvalid)
	case o.Brokers < 0 || o.Brokers > registry.MaxBrokers:
		return fmt.Errorf("%w: Brokers is %d, but must be from 0 to %d", ErrInvalid, o.Brokers, registry.MaxBrokers)
	case o.MaxOpenFiles < 0:
		return fmt.Errorf("%w: MaxOpenFiles is %d", ErrInvalid, o.MaxOpenFiles)
	}
	if err := budget.Check(o.MaxDiskBytes, o.Brokers); err != nil {
		return err
	}
	if o.FS == nil {
		o.FS = vfs.OS()
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	if o.Controller == nil {
		o.Controller, err = controller.New(controller.Config{})
	}
	return err
}

// A Cluster is brokers, their controller and the groups' coordinator, in one folder.
type Cluster struct {
	hiddenEngine
	dir          *datadir.Dir
	controller   *controller.Controller
	engine       *engine.Engine
	inspector    *inspect.Inspector
	groups       *groups
	transactions *txn.Coordinator
	syncs        *engine.SyncTimer
	calls        produce.Calls

	closing  atomic.Bool
	closed   chan struct{} // as Close begins
	released chan struct{} // as it ends
}

type hiddenEngine = hidden.Field[*engine.Engine]

// Open opens the cluster in dir, and creates it if dir is missing or empty. It recovers from any crash by itself, and
// returns once each partition has its leader. A damaged partition gives ErrCorrupt when used; the others work.
func Open(dir string, o Options) (*Cluster, error) {
	if o.FS == nil && dir != "" { // files are opened on use, and the process may change its folder meanwhile
		absolute, err := filepath.Abs(dir)
		if err != nil {
			return nil, err
		}
		dir = absolute
	}
	if err := o.prepare(dir); err != nil {
		return nil, err
	}
	ctx := context.Background()
	syncs := &engine.SyncTimer{FS: o.FS}
	spare := headroom.New(syncs, dir, registry.IsInternal, o.Logger)
	if o.MaxOpenFiles > 1 && !o.ReadOnly {
		o.MaxOpenFiles-- // for the headroom files, which are outside the bound
	}
	watch := diskwatch.New(spare, dir)
	disk := vfs.Limit(watch, vfs.Limits{OpenFiles: o.MaxOpenFiles})
	folder, err := datadir.Open(disk, dir, o.ReadOnly)
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: folder, syncs: syncs, controller: o.Controller, closed: make(chan struct{}), released: make(chan struct{})}
	metadata, err := registry.Open(ctx, &hidden.Of(o.Controller).Part, registry.Config{
		Dir: dir, FS: disk, Brokers: o.Brokers, HasData: folder.HasBrokers, ReadOnly: o.ReadOnly, Logger: o.Logger,
	})
	if err == nil {
		c.engine, err = engine.Open(ctx, engine.Config{
			Dir: dir, Format: folder.Format, FS: disk, BackupFS: o.FS, Headroom: spare, DiskWatch: watch, MaxDiskBytes: o.MaxDiskBytes,
			Registry: metadata, Replicator: o.Replicator, Logger: o.Logger,
		})
	}
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	c.hiddenEngine, c.inspector = hidden.New(c.engine), inspect.New(c.engine)
	hidden.Shelve(&c.engine.Above, c.controller)
	c.transactions = txn.Open(ctx, c.engine)
	if err := c.openGroups(ctx, o.Coordinator); err != nil {
		return nil, errors.Join(err, c.transactions.Close(c.engine.Close), folder.Close())
	}
	c.groups.Offsets.Watch(c.engine.Cleanup.CommitsMoved)
	c.engine.Cleanup.UseCommits(c.groups.Offsets.Committed)
	return c, nil
}

// Close ends every call with ErrClosed, syncs, and releases the folder. It waits for disk calls but never for
// handlers, and may be called again.
func (c *Cluster) Close() error {
	if c.closing.Swap(true) {
		<-c.released
		return nil
	}
	defer close(c.released)
	close(c.closed)
	c.groups.close()
	return errors.Join(c.transactions.Close(c.engine.Close), c.dir.Close())
}
