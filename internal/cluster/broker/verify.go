package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/internal/cluster/compare"
	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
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

// A copyOf is one replica's log: the running one, or one opened read-only for a moment.
type copyOf struct {
	*log.Log
	broker int
	hosted *hosted // nil unless it runs
	close  func() error
}

// copies returns the replicas that have a log, and the brokers that have none.
func (s *Slot) copies() (copies []copyOf, missing []int, err error) {
	f := s.topic.fleet
	p := s.state.Load()
	for _, broker := range p.Replicas {
		var h *hosted
		f.mu.Lock()
		if site := s.siteOn(broker); site != nil {
			h = site.hosted.Load()
		}
		f.mu.Unlock()
		if h != nil && h.slot == s {
			copies = append(copies, copyOf{h.Log(), broker, h, func() error { return nil }})
			continue
		}
		var r *replica.Replica
		err := s.checkStay(p, broker)
		if err == nil {
			r, err = s.peek(broker)
		}
		if errors.Is(err, log.ErrNotFound) {
			missing = append(missing, broker)
		} else if err != nil {
			return nil, nil, errors.Join(err, closeCopies(copies))
		} else {
			copies = append(copies, copyOf{r.Log(), broker, nil, r.Close})
		}
	}
	return copies, missing, nil
}

// checkStay gives [log.ErrNotFound] for a folder that an earlier stay has left, and that may be half removed.
func (s *Slot) checkStay(p *election.Partition, broker int) error {
	if slices.Contains(p.ISR, broker) || slices.Contains(p.Eligible, broker) { // it has proved itself, whatever its marker says
		return nil
	}
	m, err := readMarker(s.topic.fleet.FS, s.dirOn(broker))
	if m != nil && m.Since < p.Since[broker] {
		return log.ErrNotFound
	}
	return err
}

// errVanished is damage that an open descriptor hides until the replica is opened again.
var errVanished = fmt.Errorf("%w: the file was removed while it was in use", record.ErrCorrupt)

func (c copyOf) verify(ctx context.Context, disk vfs.FS) ([]log.Damage, error) {
	vanished := func(s segment.Info) bool {
		mayComeLater := !s.Sealed && s.Bytes == 0 // with the first append, if there was no room for it before
		return absent(disk, s.Path) && (!mayComeLater || absent(disk, filepath.Join(filepath.Dir(s.Path), markerFile)))
	}
	var suspects []segment.Info
	if c.hosted != nil {
		suspects = c.Segments()
	}
	suspects = slices.DeleteFunc(suspects, func(s segment.Info) bool { return !vanished(s) })
	damage, err := c.Verify(ctx) // it waits for any clean-up or truncation that was removing them
	if err != nil || len(suspects) == 0 {
		return damage, err
	}
	for _, s := range c.Segments() {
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

func closeCopies(copies []copyOf) (err error) {
	for _, c := range copies {
		err = errors.Join(err, c.close())
	}
	return err
}

func (f *Fleet) sortedSlots() []*Slot {
	slots := f.slots("")
	slices.SortStableFunc(slots, func(a, b *Slot) int { return cmp.Compare(a.key.Topic, b.key.Topic) })
	return slots
}

// Verify checks the metadata and every replica, and the in-sync replicas against one another.
func (f *Fleet) Verify(ctx context.Context) ([]Damage, error) {
	if err := errors.Join(f.Err(), ctx.Err(), f.Refresh()); err != nil {
		return nil, err
	}
	var all []Damage
	faults, err := f.Registry.DamagedCopies()
	for _, fault := range faults {
		all = append(all, Damage{Partition: -1, Broker: -1, File: fault.File, Offset: -1, Err: fault.Err})
	}
	slots := f.sortedSlots()
	for i := 0; i < len(slots) && err == nil; i++ {
		var found []Damage
		found, err = slots[i].verify(ctx)
		for slots[i].closedUnder(err) {
			found, err = slots[i].verify(ctx)
		}
		if slots[i].topic.deleted.Load() {
			found, err = nil, nil
		}
		all = append(all, found...)
	}
	return all, err
}

// closedUnder reports whether a call failed only because a replica was stopped or moved as it was read.
func (s *Slot) closedUnder(err error) bool {
	return errors.Is(err, record.ErrClosed) && s.topic.Err() == nil
}

// verify looks again at a folder that changed as it was read: it then finds it whole, damaged or gone.
func (s *Slot) verify(ctx context.Context) ([]Damage, error) {
	const mostLooks = 3
	for looks := 1; ; looks++ {
		found, err := s.verifyOnce(ctx)
		if looks == mostLooks || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, record.ErrCorrupt) {
			return found, err
		}
		if err := s.topic.fleet.Refresh(); err != nil {
			return nil, err
		}
	}
}

func (s *Slot) verifyOnce(ctx context.Context) (found []Damage, err error) {
	p := s.state.Load()
	copies, missing, err := s.copies()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, closeCopies(copies)) }()
	report := func(broker int, d log.Damage) {
		found = append(found, Damage{s.key.Topic, s.key.Number, broker, d.File, d.Position, d.Offset, d.Err})
	}
	// A replica outside the ISR may not have been made yet, or may have diverged.
	inSync := func(broker int) bool {
		return p.Epoch > 0 && slices.Contains(p.ISR, broker) && slices.Contains(s.state.Load().ISR, broker)
	}
	for _, broker := range missing {
		if err := s.topic.fleet.Refresh(); err != nil {
			return nil, err
		}
		if inSync(broker) {
			report(broker, log.Damage{File: s.dirOn(broker), Err: fmt.Errorf("%s: %w", s.dirOn(broker), errWiped)})
		}
	}
	var reference *copyOf
	for _, c := range copies {
		damage, err := c.verify(ctx, s.topic.fleet.FS)
		if err != nil {
			return nil, err
		}
		dir := s.dirOn(c.broker)
		if m, err := readMarker(s.topic.fleet.FS, dir); err != nil {
			return nil, err
		} else if path := filepath.Join(dir, markerFile); m == nil && inSync(c.broker) {
			damage = append(damage, log.Damage{File: path, Offset: -1, Err: fmt.Errorf("%s: %w: it is missing or fails its checksum", path, record.ErrCorrupt)})
		}
		if c.Health().Damage == nil && inSync(c.broker) {
			if reference == nil {
				reference = &c
			} else if d, err := compare.Logs(ctx, reference.Log, c.Log, s.cleaned(), &s.topic.fleet.Codecs); err != nil {
				return nil, err
			} else if d != nil && inSync(c.broker) && inSync(reference.broker) {
				damage = append(damage, *d)
			}
		}
		for _, d := range damage {
			report(c.broker, d)
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	// A replica that was moved away meanwhile was being removed as it was read.
	err = s.topic.fleet.Refresh()
	return slices.DeleteFunc(found, func(d Damage) bool { return !sameStay(p, s.state.Load(), d.Broker) }), err
}

// cleaned reports whether the cleaner may have worked on the replicas, each in its own time.
func (s *Slot) cleaned() bool {
	t := s.topic.State()
	return t.Settings.Compact || t.WasCompacted
}

func sameStay(before, now *election.Partition, broker int) bool {
	return slices.Contains(now.Replicas, broker) && now.Since[broker] == before.Since[broker]
}
