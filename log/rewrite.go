package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// Cleaned gives the offset below which the log has been compacted, or 0 if that
// is unknown. It takes no lock.
func (l *Log) Cleaned() int64 { return l.cleaned.Load() }

// SetCleaned durably stores the offset below which the log has been compacted.
func (l *Log) SetCleaned(offset int64) error {
	return l.inTurn(func() error {
		if end := l.tailOffset(); offset < 0 || offset > end {
			return l.fail(ErrOutOfRange, "cleaned offset %d is outside [0, %d]", offset, end)
		}
		if offset == l.Cleaned() {
			return nil
		}
		if err := l.updateState(func(s *logdir.State) { s.Cleaned = offset }); err != nil {
			return err
		}
		l.cleaned.Store(offset)
		return nil
	})
}

// Rewrite replaces the sealed, committed segments from base to next with one that
// holds the batches which fill writes, in rising order. It may write none, and
// may reuse a batch's memory. The segments' append times carry over. Writers and
// readers go on meanwhile, and a crash leaves either the old segments or the new one.
//
// If base and next are not the bounds of such segments, or those change meanwhile,
// or another Rewrite is running, the error is [ErrConflict]. After a failure the
// output is gone and the input kept, unless the log has stopped: then Open decides.
// On Windows that includes a file that another program keeps open. Try again later.
func (l *Log) Rewrite(ctx context.Context, base, next int64, fill func(write func(record.Batch) error) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r, err := l.startRewrite(base, next)
	if err != nil {
		return err
	}
	// Each call to the disk holds the layout lock, so that Close can take the output away without waiting for fill.
	step := func(f func() error) error {
		l.layout.Lock()
		defer l.layout.Unlock()
		if r.aborted != nil {
			return r.aborted
		}
		if err := cmp.Or(l.checkWritable(), ctx.Err()); err != nil {
			return err
		}
		return f()
	}
	defer func() {
		l.layout.Lock()
		defer l.layout.Unlock()
		if l.rewrite == r {
			l.abortRewrite(ErrConflict)
		}
	}()
	var failed error // sticks, in case fill overlooks it
	err = fill(func(b record.Batch) error {
		if failed == nil {
			failed = cmp.Or(ctx.Err(), r.add(b))
		}
		if failed == nil && len(r.buffer) >= rewriteBuffer {
			failed = step(r.flush)
		}
		return failed
	})
	if err == nil {
		err = failed
	}
	if err != nil {
		// If the segments were taken away, that explains whatever fill met.
		if cause := step(func() error { return nil }); cause != nil && !errors.Is(err, cause) {
			return errors.Join(cause, err)
		}
		return err
	}
	return step(func() error {
		if err := r.seal(); err != nil {
			return err
		}
		return l.swap(r)
	})
}

const rewriteBuffer = 256 << 10

// rewrite is a segment that is being written under a staged name.
type rewrite struct {
	inputs      []*segment.Segment
	output      *segment.Segment
	end, next   int64 // of the last batch, and of the inputs
	first, last int64 // append times
	dirty       int64 // from here on the output may be less compacted than the inputs
	buffer      []byte
	aborted     error
}

func (l *Log) startRewrite(base, next int64) (*rewrite, error) {
	l.layout.Lock()
	defer l.layout.Unlock()
	if err := l.inTurn(l.begin); err != nil {
		return nil, err
	}
	if next <= base {
		return nil, l.fail(record.ErrInvalid, "no offsets from %d to %d", base, next)
	}
	v := l.view.Load()
	i, j := v.find(base), v.find(next)
	switch {
	case l.rewrite != nil:
		return nil, l.fail(ErrConflict, "another rewrite is running")
	case v.segments[i].Base() != base && base != v.start || v.segments[j].Base() != next || i == j:
		return nil, l.fail(ErrConflict, "offsets %d and %d are not the bounds of sealed segments", base, next)
	case next > l.Committed():
		return nil, l.fail(ErrConflict, "offset %d is past the commit point", next)
	}
	return l.stage(v.segments[i:j:j], next)
}

func (l *Log) stage(inputs []*segment.Segment, next int64) (*rewrite, error) {
	if err := l.finishSwap(); err != nil { // or it would take this output for its own
		return nil, err
	}
	base := inputs[0].Base()
	output, err := segment.New(l.segmentPath(base)+logdir.Staged, l.segmentConfig())
	if err != nil {
		return nil, err
	}
	r := &rewrite{inputs: inputs, output: output, end: base, next: next, dirty: math.MaxInt64}
	for _, s := range inputs {
		if m := s.Mark(); m.FirstAppend != 0 {
			if r.last = max(r.last, m.LastAppend); r.first == 0 || m.FirstAppend < r.first {
				r.first = m.FirstAppend
			}
		}
	}
	if r.first == 0 {
		r.first = time.Now().UnixNano()
		r.last = r.first
	}
	if err := logdir.RemoveSegment(l.fs, l.dir, base, true); err != nil {
		return nil, err
	}
	l.rewrite = r
	if err := output.Prepare(); err != nil {
		l.abortRewrite(ErrConflict)
		return nil, err
	}
	return r, nil
}

func (r *rewrite) add(b record.Batch) error {
	if err := b.Check(); err != nil {
		return fmt.Errorf("%w: bad batch: %s", record.ErrInvalid, err.Error())
	}
	if b.Base() < r.end || b.Next() > r.next {
		return invalid("a batch with offsets %d to %d is outside [%d, %d)", b.Base(), b.Next()-1, r.end, r.next)
	}
	r.buffer, r.end = append(r.buffer, b...), b.Next()
	return nil
}

func (r *rewrite) flush() error {
	if len(r.buffer) == 0 {
		return nil
	}
	_, err := r.output.Append(r.buffer, r.first, r.last, 0)
	r.buffer = r.buffer[:0]
	return err
}

func (r *rewrite) seal() error {
	if err := r.flush(); err != nil {
		return err
	}
	if err := r.output.Sync(); err != nil {
		return err
	}
	return r.output.Seal(r.next)
}

// abortRewrite removes the output of a running rewrite, which will fail with cause.
func (l *Log) abortRewrite(cause error) {
	r := l.rewrite
	if r == nil {
		return
	}
	l.rewrite, r.aborted = nil, l.fail(cause, "the segments to rewrite are gone")
	err := errors.Join(r.output.Close(), logdir.RemoveSegment(l.fs, l.dir, r.output.Base(), true))
	if logdir.InUse(err) {
		l.retryLater(err)
	} else if err != nil {
		l.logger.Warn("cannot remove the output of a rewrite until the next open", "dir", l.dir, "cause", err)
	}
}
