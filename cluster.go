package partlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/controller"
	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/draft"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/storage/headroom"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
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
	if err := broker.CheckBudget(o.MaxDiskBytes, o.Brokers); err != nil {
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
	handle
	dir        *datadir.Dir
	controller *controller.Controller
	fleet      *broker.Fleet
	groups     *groups
	syncs      *broker.SyncTimer
	drafts     sync.Pool // of *draft.Draft

	closing  atomic.Bool
	closed   chan struct{} // as Close begins
	released chan struct{} // as it ends
}

type handle = broker.Handle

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
	syncs := &broker.SyncTimer{FS: o.FS}
	spare := headroom.New(syncs, dir, o.Logger)
	if o.MaxOpenFiles > 1 && !o.ReadOnly {
		o.MaxOpenFiles-- // for the headroom files, which are outside the bound
	}
	disk := vfs.Limit(spare, vfs.Limits{OpenFiles: o.MaxOpenFiles})
	folder, err := datadir.Open(disk, dir, o.ReadOnly)
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: folder, syncs: syncs, controller: o.Controller, closed: make(chan struct{}), released: make(chan struct{})}
	c.drafts.New = func() any { return draft.New() }
	metadata, err := registry.Open(ctx, o.Controller, registry.Config{
		Dir: dir, FS: disk, Brokers: o.Brokers, HasData: folder.HasBrokers, ReadOnly: o.ReadOnly, Logger: o.Logger,
	})
	if err == nil {
		c.fleet, err = broker.Open(ctx, broker.Config{
			Dir: dir, FS: disk, BackupFS: o.FS, Headroom: spare, MaxDiskBytes: o.MaxDiskBytes,
			Registry: metadata, Replicator: o.Replicator, Logger: o.Logger,
		})
	}
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	c.handle = c.fleet.Handle()
	if c.fleet.AnyTopic(registry.OffsetsTopic) != nil && !o.ReadOnly {
		err = metadata.EnsureOffsetsTopic(ctx) // it spreads over brokers that have been added
	}
	if err == nil {
		err = c.openGroups(ctx, o.Coordinator)
	}
	if err != nil {
		return nil, errors.Join(err, c.fleet.Close(), folder.Close())
	}
	c.groups.Offsets.Watch(c.fleet.CommitsMoved)
	c.fleet.UseCommits(c.groups.Offsets.Committed)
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
	return errors.Join(c.fleet.Close(), c.dir.Close())
}

// appendOffsets writes groups' commits. It creates their topic, so that a cluster with no groups never has one.
func (c *Cluster) appendOffsets(ctx context.Context, b record.Batch) error {
	c.fleet.MakeRoomToCommit(ctx)
	if c.fleet.AnyTopic(registry.OffsetsTopic) == nil {
		if err := c.fleet.Registry.EnsureOffsetsTopic(ctx); err != nil {
			return err
		}
	}
	p, err := c.offsetsPartition(ctx)
	if p == nil {
		return cmp.Or(err, ErrClosed)
	}
	_, err = p.Append(ctx, b, partition.Target{})
	return err
}

// offsetsPartition returns the partition that holds the groups' commits, or nil if there is none.
func (c *Cluster) offsetsPartition(context.Context) (*partition.Partition, error) {
	if err := c.fleet.Refresh(); err != nil {
		return nil, err
	}
	if t := c.fleet.AnyTopic(registry.OffsetsTopic); t != nil {
		return t.State().Slots[0].Partition, nil
	}
	return nil, nil
}
