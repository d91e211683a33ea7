package log

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/storage/derived"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
)

// A replicated log keeps its producers' state up to date, from the first batch that has a producer id. The state is
// saved at each roll and at Close, and worked out again from the newest snapshot that fits and the batches after it.

const snapshotKind = "PLPR"

// Seam gives what follows from the log's batches.
func (in inside) Seam() *derived.Seam { return &in.log.derived }

// seamLog is the log as its seam sees it.
type seamLog struct{ *Log }

func (l seamLog) Safe() int64 { return min(l.Synced(), l.highestVisible()) }

func (l *Log) highestVisible() int64 {
	if l.readOnly {
		return l.end.Load()
	}
	return l.Committed()
}

func (l seamLog) InTurn(ctx context.Context, f func(end int64)) error {
	if w := l.turns.join(nil, Target{}); w != nil {
		select {
		case <-w.wake:
		case <-ctx.Done():
			if was, _ := l.turns.leave(w); was != leading {
				return ctx.Err()
			}
		}
	}
	defer l.turns.pass()
	f(l.tailOffset())
	return nil
}

// derivation is the producers' state as far as it has been worked out.
type derivation struct {
	producers.Snapshot
	damage error // batches were passed over, so it must not be saved
}

func hasProducer(batches []byte) bool {
	const atLength, lengthPrefix = 8, 12
	for len(batches) > 0 {
		if record.Batch(batches).ProducerID() >= 0 {
			return true
		}
		batches = batches[lengthPrefix+binary.BigEndian.Uint32(batches[atLength:]):]
	}
	return false
}

// trackProducers comes before a write of batches that have a producer, so that the next Open knows to look for them.
func (l *Log) trackProducers() error {
	w := &l.writer
	if l.derived.Producers() != nil {
		return nil
	}
	// This snapshot spares that Open the older segments.
	w.derived = derivation{Snapshot: producers.Snapshot{State: producers.New()}}
	err := l.saveProducers(logdir.RollSnapshotName, w.active.Base())
	if err == nil {
		err = l.updateState(func(s *logdir.State) { s.Producers = true })
	}
	if err != nil {
		w.derived = derivation{}
	}
	l.derived.SetProducers(w.derived.State)
	return err
}

// apply takes batches that follow those which the state has seen. It comes before readers can see them.
func (d *derivation) apply(batches []byte, written, safe int64) {
	for b := range producers.Each(batches) {
		if b.ProducerID() < 0 || b.Base() < d.Next {
			continue
		}
		if d.State == nil {
			d.State = producers.New()
		}
		d.Apply(b, written, safe)
	}
}

// saveProducers writes a snapshot of the state, which must have seen exactly the batches below next. A full disk only
// makes the next Open slower.
func (l *Log) saveProducers(name string, next int64) error {
	d := l.writer.derived
	if d.State == nil || d.damage != nil {
		return nil
	}
	start := l.view.Load().start
	d.ForgetAborted(func(marker int64) bool { return marker < start })
	d.Expire(time.Now())
	d.Next = next
	d.Epoch, _ = l.epochs.Load().history.At(next - 1)
	return ignoreFull(sidefile.Write(l.fs, filepath.Join(l.dir, name), snapshotKind, d.Encode()))
}

func (l *Log) readSnapshot(name string) (producers.Snapshot, error) {
	path := filepath.Join(l.dir, name)
	payload, err := sidefile.Read(l.fs, path, snapshotKind)
	if err != nil {
		return producers.Snapshot{}, err
	}
	s, err := producers.Decode(payload)
	if err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// derive works out the state of the log that a view shows.
func (l *Log) derive(v *view, history logdir.History, committed int64) (derivation, error) {
	d, end := derivation{Snapshot: producers.Snapshot{Next: v.segments[0].Base()}}, v.active().Mark().Next
	for _, name := range logdir.SnapshotNames {
		s, err := l.readSnapshot(name)
		if errors.Is(err, fs.ErrNotExist) || isCorrupt(err) {
			continue
		} else if err != nil {
			return d, err
		}
		// The same epoch at the same offset means the same batches before it.
		if epoch, known := history.At(s.Next - 1); known && epoch == s.Epoch && d.Next <= s.Next && s.Next <= end {
			d.Snapshot = s
		}
	}
	err := d.catchUp(v, committed)
	return d, err
}

// catchUp reads the batches that the state has not seen.
func (d *derivation) catchUp(v *view, committed int64) error {
	for _, s := range v.segments[v.find(d.Next):] {
		for end := s.Mark().Next; d.Next < end; {
			batches, next, _, err := s.Batches(max(d.Next, s.Base()), end, rewriteBuffer, false)
			if isCorrupt(err) {
				next, d.damage = end, err
				for _, h := range slices.Backward(s.Holes()) {
					if h.To > d.Next {
						next = h.To
					}
				}
			} else if err != nil {
				return err
			}
			d.apply(batches, s.Mark().LastAppend, committed)
			d.Next = max(next, d.Next+1)
		}
	}
	return nil
}

// deriveFound adds the state to a folder that has just been inspected. A read-only log goes on from what it has.
func (l *Log) deriveFound(f *folder) (err error) {
	lostState := !f.known && f.unclean
	if !l.replicated || !f.state.Producers && !lostState {
		return nil
	}
	v, d := &view{f.segments, f.state.Start}, &l.writer.derived
	if f.continues && d.damage == nil && max(1, v.segments[0].Base()) <= d.Next && d.Next <= v.active().Mark().Next {
		err = d.catchUp(v, f.state.Committed)
		f.derived = *d
	} else {
		f.derived, err = l.derive(v, cover(f.history, f.segments), f.state.Committed)
	}
	f.damage = cmp.Or(f.damage, f.derived.damage)
	return err
}

// deriveAppended is for a read-only log whose active segment has grown. It reports false if that cannot be read.
func (l *Log) deriveAppended() bool {
	d := &l.writer.derived
	if !l.replicated || !l.writer.state.Producers {
		return true
	}
	err := d.catchUp(l.view.Load(), l.Committed())
	l.derived.SetProducers(d.State)
	return err == nil && d.damage == nil
}

// useDerived needs the turn.
func (l *Log) useDerived(d derivation) {
	w := &l.writer
	if w.derived = d; !l.readOnly {
		w.derived.Next = 0 // from here on it is given each batch once, as that is written
	}
	l.derived.SetProducers(d.State)
}

// deriveCut gives the state that the log will have after a truncation.
func (l *Log) deriveCut(v *view) (derivation, error) {
	if l.derived.Producers() == nil {
		return derivation{}, nil
	}
	return l.derive(v, l.epochs.Load().history, l.Committed())
}

// checkSnapshots returns the faults in the snapshots. A missing one is none.
func (l *Log) checkSnapshots() (found []Damage, err error) {
	if !l.writer.state.Producers {
		return nil, nil
	}
	for _, name := range logdir.SnapshotNames {
		if _, err := l.readSnapshot(name); isCorrupt(err) {
			found = append(found, Damage{File: filepath.Join(l.dir, name), Offset: -1, Err: err})
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return found, nil
}

// repairProducers follows a repair of the segments: it reads what had been passed over, and replaces bad snapshots.
func (l *Log) repairProducers() error {
	if l.writer.derived.damage != nil {
		d, err := l.derive(l.view.Load(), l.epochs.Load().history, l.Committed())
		if err != nil {
			return err
		}
		l.useDerived(d)
	}
	faults, err := l.checkSnapshots()
	for _, fault := range faults {
		if err == nil {
			err = l.fs.Remove(fault.File)
		}
	}
	if err != nil || len(faults) == 0 {
		return err
	}
	return errors.Join(l.fs.SyncDir(l.dir), l.saveProducers(logdir.CloseSnapshotName, l.tailOffset()))
}

// restoreAborts writes again the abort markers that lay in offsets which a repair has lost. A replica that copies the
// log knows only by them which records to hide. They have epoch 0, and so fence nobody.
func (p *patcher) restoreAborts(lost Range) error {
	for _, a := range p.outcomes.EndedIn(lost.From, lost.To) {
		b := producers.Marker{Producer: producers.Producer{ID: a.Producer}}.Batch(time.Now(), time.Time{})
		epoch, _ := p.history.At(a.Last)
		b.Stamp(a.Last, epoch)
		if err := p.out.add(b); err != nil {
			return err
		}
	}
	return nil
}
