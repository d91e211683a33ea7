package log_test

import (
	"context"
	"encoding/json"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

func bases(t *testing.T, batches []byte) (all []int64) {
	for len(batches) > 0 {
		b, rest, err := record.Cut(batches)
		require.NoError(t, err)
		all, batches = append(all, b.Base()), rest
	}
	return all
}

func TestEverySpanMatchesALinearScan(t *testing.T) {
	type placed struct{ base, next, size, segment int64 }
	for _, segmentBytes := range []int64{1, 9000, 1 << 20} {
		f := newFixture(t, log.Config{SegmentBytes: segmentBytes, Sync: log.SyncNever()})
		var all []placed
		for i := range int64(60) {
			base := f.end() + i%7/6*3
			b := batchOf(t, base, 1+int(i*i%23), 1)
			require.NoError(t, f.Copy(log.Chunk{Batches: b}))
			segments := f.Segments()
			all = append(all, placed{base, b.Next(), int64(len(b)), segments[len(segments)-1].Base})
		}
		for _, from := range span(0, f.end()+1) {
			for _, to := range []int64{from, from + 1, from + 30, math.MaxInt64} {
				for _, maxBytes := range []int{0, 700, 6000, math.MaxInt} {
					var want []int64
					var size, segment int64
					next := max(from, min(to, f.end()))
					for _, b := range all {
						if b.next <= from || b.base >= to || from == to {
							continue
						}
						if size += b.size; len(want) > 0 && (size > int64(maxBytes) || b.segment != segment) {
							break
						}
						want, next, segment = append(want, b.base), b.next, b.segment
					}
					s := log.Span{From: from, To: to, MaxBytes: maxBytes}
					c, err := f.ReadBatches(s)
					require.NoError(t, err)
					require.Equal(t, want, bases(t, c.Batches), s)
					require.Equal(t, [2]int64{next, segment}, [2]int64{c.Next, c.Segment}, s)
				}
			}
		}
	}
}

func TestAStrictSpanAsksForMoreRoom(t *testing.T) {
	f := newFixture(t, log.Config{})
	f.add(2)
	c, err := f.ReadBatches(log.Span{From: 1, To: 2, MaxBytes: batchSize - 1, Strict: true})
	require.NoError(t, err)
	require.Equal(t, []int{0, 1, batchSize}, []int{len(c.Batches), int(c.Next), c.Need})
	c, err = f.ReadBatches(log.Span{From: 1, To: 2, MaxBytes: c.Need, Strict: true})
	require.NoError(t, err)
	require.Len(t, c.Batches, batchSize)
}

func TestOffsetsOutsideTheLogAreRefused(t *testing.T) {
	f := newFixture(t, log.Config{})
	f.holds(0, 0)
	_, err := f.Append(t.Context(), recordAt(0), recordAt(1), recordAt(2))
	require.NoError(t, err)
	require.NoError(t, f.DeleteBefore(1))
	f.holds(1, 3)
	for _, offset := range []int64{-1, 0, 4} {
		_, err := f.read(offset)
		require.ErrorIs(t, err, log.ErrOutOfRange)
	}
	require.ErrorIs(t, f.DeleteBefore(4), log.ErrOutOfRange)
	require.ErrorIs(t, f.Truncate(0), log.ErrOutOfRange)
	require.ErrorIs(t, f.SetCleaned(4), log.ErrOutOfRange)
}

func TestEveryTimeMatchesALinearScan(t *testing.T) {
	for _, segmentBytes := range []int64{1, 3000, 1 << 20} {
		f := newFixture(t, log.Config{SegmentBytes: segmentBytes, Sync: log.SyncNever()})
		var times []time.Time
		check := func() {
			for micros := int64(-1000); micros < 60_000; micros += 500 {
				at, want := epoch0.Add(time.Duration(micros)*time.Microsecond), int64(0)
				for want < f.end() && times[want].UnixMilli() < at.UnixMilli() {
					want++
				}
				got, err := f.OffsetAt(at)
				require.NoError(t, err)
				require.Equal(t, want, got)
			}
		}
		check()
		for i := range 200 {
			times = append(times, epoch0.Add(time.Duration(i/4+i*i%7)*time.Millisecond))
			_, err := f.Append(t.Context(), record.Record{Time: times[i]})
			require.NoError(t, err)
		}
		check()
		require.NoError(t, f.Roll())
		f.reopen()
		check()
	}
}

func TestReadEndsAtTheEndAsOfTheCall(t *testing.T) {
	f := newFixture(t, log.Config{})
	f.add(3)
	records, n := f.Read(t.Context(), 0), 0
	for _, err := range records {
		require.NoError(t, err)
		f.add(1)
		n++
	}
	require.Equal(t, 3, n)

	ctx, cancel := context.WithCancel(t.Context())
	var errs []error
	for _, err := range f.Read(ctx, 0) {
		cancel()
		errs = append(errs, err)
	}
	cancel()
	require.Len(t, errs, 2)
	require.ErrorIs(t, errs[1], context.Canceled)
}

func TestWaitEndsWithASyncedRecordOrAReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, log.Config{})
		results := make(chan error, 1)
		wait := func(ctx context.Context, offset int64) {
			go func() { results <- f.Wait(ctx, offset) }()
			synctest.Wait()
		}
		wait(t.Context(), 0)
		resume := f.stall(vfs.OpSync, ".log")
		f.start(0)
		require.Empty(t, results)
		resume()
		require.NoError(t, <-results)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wait(ctx, 1)
		require.ErrorIs(t, <-results, context.DeadlineExceeded)
		wait(t.Context(), 1)
		f.close()
		require.ErrorIs(t, <-results, record.ErrClosed)
	})
}

func TestAPausedReaderGetsRightDataOrATypedError(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpOpen, vfs.OpMap, vfs.OpRead} {
		for name, c := range map[string]struct {
			disturb func(*fixture) error
			want    error
		}{
			"retention":      {func(f *fixture) error { return f.DeleteBefore(200) }, log.ErrOutOfRange},
			"compaction":     {func(f *fixture) error { return f.compact(0, 200, even) }, nil},
			"truncation":     {func(f *fixture) error { return f.Truncate(20) }, log.ErrOutOfRange},
			"a reset":        {func(f *fixture) error { return f.Reset(0) }, log.ErrOutOfRange},
			"close":          {func(f *fixture) error { return f.Close() }, record.ErrClosed},
			"another reader": {func(f *fixture) error { _, err := f.get(70); return err }, nil},
		} {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, log.Config{SegmentBytes: 100 * batchSize, Sync: log.SyncNever()})
				f.add(210)
				f.reopen()
				resume := f.stall(op, "")
				var b record.Batch
				result := make(chan error)
				go func() {
					var err error
					b, err = f.get(60)
					result <- err
				}()
				synctest.Wait()
				f.disk.Intercept(nil)
				disturbed := make(chan error)
				go func() { disturbed <- c.disturb(f) }()
				synctest.Wait()
				resume()
				require.NoError(t, <-disturbed)
				if err := <-result; err != nil {
					require.ErrorIs(t, err, c.want, name)
				} else {
					require.Equal(t, batchOf(t, 60, 1, 1), b, name)
				}
				require.NoError(t, f.Health().Damage)
				f.close()
				f.noHandles()
			})
		}
	}
}

func TestAChunkSurvivesJSON(t *testing.T) {
	f := newFixture(t, log.Config{})
	f.add(2)
	c, err := f.ReadBatches(log.Span{To: 2, MaxBytes: 1000})
	require.NoError(t, err)
	text, err := json.Marshal(c)
	require.NoError(t, err)
	var carried log.Chunk
	require.NoError(t, json.Unmarshal(text, &carried))
	follower := newFixture(t, log.Config{Replicated: true})
	require.NoError(t, follower.Copy(carried))
	require.Equal(t, f.Segments(), follower.Segments())
}
