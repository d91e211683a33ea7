package inspect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
	"github.com/partlog/partlog/vfs"
)

// Damage is a fault in one file.
type Damage struct {
	Topic             string
	Partition, Broker int
	File              string
	Position, Offset  int64
	Err               error
}

// errVanished is damage that an open descriptor hides until the replica is opened again.
var errVanished = fmt.Errorf("%w: the file was removed while it was in use", record.ErrCorrupt)

// Verify checks the metadata and every replica, and the in-sync replicas against one another.
func (in *Inspector) Verify(ctx context.Context) (all []Damage, err error) {
	if err := errors.Join(in.engine.Err(), ctx.Err(), in.registry.Refresh()); err != nil {
		return nil, err
	}
	damaged, err := in.registry.DamagedCopies()
	for _, d := range damaged {
		all = append(all, Damage{Partition: -1, Broker: -1, File: d.File, Offset: -1, Err: d.Err})
	}
	if err != nil {
		return all, err
	}
	for _, p := range in.brokers.Partitions("") {
		if found, err := in.verify(ctx, p); !p.Deleted() {
			if all = append(all, found...); err != nil {
				return all, err
			}
		}
	}
	return all, nil
}

func (in *Inspector) verify(ctx context.Context, p *broker.Partition) (found []Damage, err error) {
	err = in.retry(p, 3, func() error {
		var bad []Damage
		found, bad, err = aroundBadDisks(ctx, in, p, func(without []int) ([]Damage, error) { return in.verifyOnce(ctx, p, without) })
		found = slices.Concat(found, refusers(p), bad, in.unwritable(p, bad))
		return err
	})
	return found, err
}

func (in *Inspector) verifyOnce(ctx context.Context, p *broker.Partition, without []int) (found []Damage, err error) {
	state, disk := p.State(), in.engine.FS
	logs, missing, err := in.openLogs(p, without)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, closeLogs(logs)) }()
	report := func(id int, d log.Damage) {
		found = append(found, Damage{p.Key.Topic, p.Key.Partition, id, d.File, d.Position, d.Offset, d.Err})
	}
	// A replica outside the ISR may not have been made yet, or may have diverged.
	inSync := func(id int) bool {
		return state.Epoch > 0 && slices.Contains(state.ISR, id) && slices.Contains(p.State().ISR, id)
	}
	for _, id := range missing {
		if err := in.registry.Refresh(); err != nil {
			return nil, err
		}
		if inSync(id) {
			report(id, log.Damage{File: p.Dir(id), Err: fmt.Errorf("%s: %w", p.Dir(id), broker.ErrWiped)})
		}
	}
	var reference *replicaLog
	for _, l := range logs {
		damage, err := l.verify(ctx, disk)
		if err != nil {
			return nil, err
		}
		if m, err := datadir.ReadMarker(disk, p.Dir(l.broker)); err != nil {
			return nil, err
		} else if path := filepath.Join(p.Dir(l.broker), datadir.MarkerFile); m == nil && inSync(l.broker) {
			damage = append(damage, log.Damage{File: path, Offset: -1, Err: fmt.Errorf("%s: %w: it is missing or fails its checksum", path, record.ErrCorrupt)})
		}
		if t := p.Topic(); l.Health().Damage == nil && inSync(l.broker) {
			if reference == nil {
				reference = &l
			} else if d, err := compareLogs(ctx, reference.Log, l.Log, t.Settings.Compact || t.WasCompacted, &in.engine.Codecs); err != nil {
				return nil, err
			} else if d == nil || !inSync(l.broker) || !inSync(reference.broker) {
				// They agree, or need not.
			} else if filepath.Dir(d.File) == p.Dir(l.broker) {
				damage = append(damage, *d)
			} else if !slices.ContainsFunc(found, func(known Damage) bool { return known.File == d.File && known.Offset == d.Offset }) {
				report(reference.broker, *d)
			}
		}
		for _, d := range damage {
			report(l.broker, d)
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	// A replica that was moved away meanwhile was being removed as it was read.
	err = in.registry.Refresh()
	now := p.State()
	return slices.DeleteFunc(found, func(d Damage) bool {
		return !slices.Contains(now.Replicas, d.Broker) || now.Since[d.Broker] != state.Since[d.Broker]
	}), err
}

// verify is the log's own Verify, and also finds the segments of a running log whose files have been removed.
func (l replicaLog) verify(ctx context.Context, disk vfs.FS) ([]log.Damage, error) {
	vanished := func(s segment.Info) bool {
		mayComeLater := !s.Sealed && s.Bytes == 0 // with the first append, if there was no room for it before
		return absent(disk, s.Path) && (!mayComeLater || absent(disk, filepath.Join(filepath.Dir(s.Path), datadir.MarkerFile)))
	}
	var suspects []segment.Info
	if l.running {
		suspects = l.Segments()
	}
	suspects = slices.DeleteFunc(suspects, func(s segment.Info) bool { return !vanished(s) })
	damage, err := l.Verify(ctx) // it waits for any clean-up or truncation that was removing them
	if err != nil || len(suspects) == 0 {
		return damage, err
	}
	for _, s := range l.Segments() {
		if slices.ContainsFunc(suspects, func(was segment.Info) bool { return was.Path == s.Path }) && vanished(s) {
			damage = slices.DeleteFunc(damage, func(d log.Damage) bool { return d.File == s.Path })
			damage = append(damage, log.Damage{File: s.Path, Offset: s.Base, Err: fmt.Errorf("%s: %w", s.Path, errVanished)})
		}
	}
	return damage, nil
}

func absent(disk vfs.FS, path string) bool {
	_, err := disk.Size(path)
	return errors.Is(err, fs.ErrNotExist)
}
