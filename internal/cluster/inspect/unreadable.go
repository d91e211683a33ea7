package inspect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/storage/diskwatch"
	"github.com/partlog/partlog/record"
)

// errBadDisk is damage that only the disk's owner can mend.
var errBadDisk = fmt.Errorf("%w: the replica's disk does not work", record.ErrCorrupt)

func onBadDisk(d Damage) bool { return errors.Is(d.Err, errBadDisk) }

// aroundBadDisks runs call on the brokers whose disks work. If one turns out not to, it runs it again without that
// one. It returns those that it left out as damage.
func aroundBadDisks[T any](ctx context.Context, in *Inspector, p *broker.Partition, call func(without []int) (T, error)) (result T, bad []Damage, err error) {
	var without []int
	leaveOut := func(id int, cause error) {
		without = append(slices.Clip(without), id)
		bad = append(bad, badDisk(p, id, cause))
	}
	for {
		var usable []int
		for _, id := range p.State().Replicas {
			if slices.Contains(without, id) {
				continue
			} else if cause := in.brokers.Unreachable(id); cause != nil {
				leaveOut(id, cause)
			} else {
				usable = append(usable, id)
			}
		}
		left := without
		result, err = broker.Try(ctx, in.brokers, func() (T, error) { return call(left) }, usable...)
		if i := slices.IndexFunc(usable, func(id int) bool { return failedIn(p.Dir(id), err) }); i >= 0 {
			leaveOut(usable[i], err)
		} else if !errors.Is(err, broker.ErrHung) {
			return result, bad, err
		}
	}
}

// failedIn reports whether err is the failure of a disk call in dir.
func failedIn(dir string, err error) bool {
	call, ok := errors.AsType[*fs.PathError](err)
	return ok && diskwatch.Failure(call) && !errors.Is(call, record.ErrCorrupt) &&
		(call.Path == dir || strings.HasPrefix(call.Path, dir+string(filepath.Separator)))
}

// unwritable returns the replicas whose disks can be read, but take no writes.
func (in *Inspector) unwritable(p *broker.Partition, known []Damage) (bad []Damage) {
	for _, b := range in.brokers.Running() {
		listed := slices.ContainsFunc(known, func(d Damage) bool { return d.Broker == b.ID })
		if cause := b.DiskFailure(); cause != nil && !listed && slices.Contains(p.State().Replicas, b.ID) {
			bad = append(bad, badDisk(p, b.ID, cause))
		}
	}
	return bad
}

func badDisk(p *broker.Partition, id int, cause error) Damage {
	return Damage{p.Key.Topic, p.Key.Partition, id, p.Dir(id), 0, -1, fmt.Errorf("%s: %w: %w", p.Dir(id), errBadDisk, cause)}
}
