// Package inspect verifies and repairs a cluster's files, beside its writers.
package inspect

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/readonly"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// An Inspector is safe for concurrent use.
type Inspector struct {
	engine    *engine.Engine
	brokers   *broker.Set
	registry  *registry.Registry
	repairing wake.Lock // keeps two repairs from writing one file
}

// New returns a cluster's Inspector.
func New(e *engine.Engine) *Inspector {
	return &Inspector{engine: e, brokers: e.Brokers, registry: e.Registry, repairing: wake.NewLock()}
}

// retry repeats a call that a change of the replicas has overtaken: always if one was closed under it, and up to tries
// times in all if files were missing or bad, since they may have been half removed.
func (in *Inspector) retry(p *broker.Partition, tries int, call func() error) error {
	for {
		err := call()
		if errors.Is(err, record.ErrClosed) && !p.Deleted() && in.engine.Err() == nil {
			continue
		}
		if tries--; tries == 0 || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, record.ErrCorrupt) {
			return err
		}
		if err := in.registry.Refresh(); err != nil {
			return err
		}
	}
}

// A replicaLog is one replica's log: the running one, or one opened read-only for a moment.
type replicaLog struct {
	*log.Log
	broker  int
	running bool
	close   func() error
}

// openLogs returns the replicas that have a log, and the brokers that have none. It skips the brokers in without.
func (in *Inspector) openLogs(p *broker.Partition, without []int) (logs []replicaLog, missing []int, err error) {
	state := p.State()
	for _, id := range state.Replicas {
		if slices.Contains(without, id) {
			continue
		}
		if r := p.Replica(id); r != nil {
			logs = append(logs, replicaLog{r.Log(), id, true, func() error { return nil }})
			continue
		}
		var r *replica.Replica
		err := in.checkAssignment(p, state, id)
		if err == nil {
			r, err = readonly.Open(in.brokers, p, id)
		}
		if errors.Is(err, log.ErrNotFound) {
			missing = append(missing, id)
		} else if err != nil {
			return nil, nil, errors.Join(err, closeLogs(logs))
		} else {
			logs = append(logs, replicaLog{r.Log(), id, false, r.Close})
		}
	}
	return logs, missing, nil
}

// checkAssignment gives [log.ErrNotFound] for a folder from before the replica was moved away and back, which may be
// half removed.
func (in *Inspector) checkAssignment(p *broker.Partition, state *election.Partition, id int) error {
	if state.ReliesOn(id) { // it has caught up since, whatever its marker says
		return nil
	}
	m, err := datadir.ReadMarker(in.engine.FS, p.Dir(id))
	if m != nil && m.Since < state.Since[id] {
		return log.ErrNotFound
	}
	return err
}

func closeLogs(logs []replicaLog) (err error) {
	for _, l := range logs {
		err = errors.Join(err, l.close())
	}
	return err
}
