package log

import (
	"cmp"
	"errors"
	"slices"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/segment"
)

// swap puts a sealed output in the place of its inputs. It takes the turn only to write the state.
func (l *Log) swap(r *rewrite) error {
	if err := l.fs.SyncDir(l.dir); err != nil {
		return err
	}
	var before, pending logdir.State
	if err := l.inSwapTurn(func() error {
		before = l.writer.state
		err := l.commitSwap(r)
		pending = l.writer.state
		return err
	}); err != nil {
		return err
	}
	defer l.notify()
	_ = closeAll(r.inputs) // on Windows our own handles would be in the way
	refusal := logdir.Finish(l.fs, l.dir, pending)
	if errors.Is(refusal, logdir.ErrNotSwapped) {
		return cmp.Or(l.undoSwap(r, before), refusal)
	}
	if err := l.putOffIfInUse(refusal); err != nil {
		return l.stop(err)
	}
	// Opened again under its own name, the segment leaves its indexes on the disk.
	c := l.segmentConfig()
	c.Next = r.next
	final, err := segment.Open(l.segmentPath(r.output.Base()), c)
	if err != nil {
		return l.stop(err)
	}
	err = l.inSwapTurn(func() error {
		l.replace([]*segment.Segment{r.output}, final)
		if final = r.output; refusal != nil {
			return nil
		}
		return l.updateState(clearPending)
	})
	if err != nil {
		err = l.stop(err)
	}
	return errors.Join(err, final.Close())
}

// inSwapTurn is inTurn, but goes on beside Close. That waits for the layout lock, so a swap can always end.
func (l *Log) inSwapTurn(f func() error) error {
	l.turns.take()
	defer l.turns.pass()
	if err := l.checkRunning(); err != nil {
		return err
	}
	return f()
}

func (l *Log) commitSwap(r *rewrite) error {
	if err := cmp.Or(l.begin(), l.syncDir(), l.syncJournaled()); err != nil {
		return err
	}
	// The commit point: from here on, Open finishes the swap, and needs the output for it.
	l.rewrite = nil
	err := l.updateState(func(s *logdir.State) {
		s.Pending, s.SwapBase, s.SwapNext = logdir.Swap, r.output.Base(), r.next
		s.Rewritten, s.Rewrites, s.Cleaned = true, s.Rewrites+1, min(s.Cleaned, r.dirty)
	})
	if err != nil {
		return errors.Join(err, r.output.Close())
	}
	l.cleaned.Store(l.writer.state.Cleaned)
	l.replace(r.inputs, r.output)
	return nil
}

func (l *Log) replace(old []*segment.Segment, with ...*segment.Segment) {
	v := l.view.Load()
	i := v.find(with[0].Base())
	l.view.Store(&view{slices.Concat(v.segments[:i], with, v.segments[i+len(old):]), v.start})
	for _, s := range with {
		l.bytes.Add(s.Mark().Bytes)
	}
	for _, s := range old {
		l.bytes.Add(-s.Mark().Bytes)
	}
}

// undoSwap brings the inputs back after a swap was refused. Before is the state as it was with them.
func (l *Log) undoSwap(r *rewrite, before logdir.State) error {
	inputs, err := l.reopenInputs(r, !before.Gaps && !before.Rewritten)
	if err == nil {
		err = l.inSwapTurn(func() error {
			l.replace([]*segment.Segment{r.output}, inputs...)
			inputs, l.rewrite = nil, r
			if err := l.syncJournaled(); err != nil {
				return err
			}
			return l.updateState(func(s *logdir.State) {
				cancelSwap(s)
				s.Rewritten = before.Rewritten
			})
		})
	}
	if err != nil { // the swap may still be pending on the disk, so its output stays there
		if l.rewrite == r {
			l.rewrite, inputs = nil, []*segment.Segment{r.output}
		}
		return errors.Join(l.stop(err), closeAll(inputs))
	}
	l.abortRewrite(ErrConflict)
	return nil
}

// cancelSwap counts as a rewrite, so that readers in other processes look again.
func cancelSwap(s *logdir.State) {
	clearPending(s)
	s.Rewrites++
}

// reopenInputs also rebuilds the side files that the swap had removed from the first.
func (l *Log) reopenInputs(r *rewrite, dense bool) (inputs []*segment.Segment, err error) {
	for i, closed := range r.inputs {
		c := l.segmentConfig()
		c.Next, c.Dense, c.Unindexed = closed.Info().Next, dense, i == 0
		s, err := segment.Open(l.segmentPath(closed.Base()), c)
		if err != nil {
			return inputs, err
		}
		inputs = append(inputs, s)
	}
	if first := inputs[0]; len(first.Holes()) == 0 {
		_ = first.Seal(first.Info().Next) // it serves without, and the next Open tries again
	}
	return inputs, l.fs.SyncDir(l.dir)
}

// finishSwap finishes a swap whose last steps were put off. It needs the layout lock.
func (l *Log) finishSwap() error {
	l.turns.take()
	s := l.writer.state
	l.turns.pass()
	if s.Pending != logdir.Swap {
		return nil
	}
	if err := l.checkRunning(); err != nil {
		return err
	}
	switch err := logdir.Finish(l.fs, l.dir, s); {
	case logdir.InUse(err):
		l.retryLater(err)
		return err
	case err != nil:
		return l.stop(err)
	}
	return l.inSwapTurn(func() error { return l.updateState(clearPending) })
}
