package kafka

import (
	"bufio"
	"errors"
	"io"
	"math"
	"time"

	"github.com/partlog/partlog/index"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	exportSegmentBytes = 256 << 20
	indexIntervalBytes = 4096 // Kafka's default
	fileBufferBytes    = 256 << 10
)

// A folderWriter writes a partition's folder as a broker leaves it: trimmed segments, their indexes and nothing else.
type folderWriter struct {
	fs           vfs.FS
	dir          string
	segmentBytes int64
	next         int64 // follows the last batch
	open         *openSegment
}

type openSegment struct {
	name      logdir.Name
	file      vfs.File
	out       *bufio.Writer
	size      int64
	indexedAt int64
	offsets   index.Offsets
	times     index.Times

	maxTime, maxTimeAt, indexedTime int64
}

func (w *folderWriter) begin(base int64) error {
	name := logdir.Name{Base: base, Ending: logdir.Log}
	file, err := w.fs.Open(name.In(w.dir), vfs.Create)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(io.NewOffsetWriter(file, 0), fileBufferBytes)
	w.open, w.next = &openSegment{name: name, file: file, out: out, maxTime: -1, indexedTime: -1}, base
	return nil
}

// add writes a batch under epoch 0. A broker would serve a higher epoch than its controller's, but consumers that
// commit it would stall, and new followers would never catch up.
func (w *folderWriter) add(b record.Batch) error {
	if s := w.open; s.size > 0 && s.size+int64(len(b)) > w.segmentBytes || b.Next()-1-s.name.Base > math.MaxInt32 {
		if err := w.seal(); err != nil {
			return err
		}
		if err := w.begin(b.Base()); err != nil {
			return err
		}
	}
	b.Stamp(b.Base(), 0)
	w.next = b.Next()
	return w.open.add(b)
}

func (s *openSegment) add(b record.Batch) error {
	last := b.Next() - 1 - s.name.Base
	if b.Count() > 0 && b.MaxTime() > s.maxTime {
		s.maxTime, s.maxTimeAt = b.MaxTime(), last
	}
	if s.size-s.indexedAt > indexIntervalBytes {
		s.offsets, s.indexedAt = s.offsets.Append(last, s.size), s.size
		s.indexTime()
	}
	s.size += int64(len(b))
	_, err := s.out.Write(b)
	return err
}

func (s *openSegment) indexTime() {
	if s.maxTime > s.indexedTime {
		s.times, s.indexedTime = s.times.Append(s.maxTime, s.maxTimeAt), s.maxTime
	}
}

func (w *folderWriter) seal() error {
	s := w.open
	w.open = nil
	s.indexTime()
	if err := errors.Join(s.out.Flush(), s.file.Sync(), s.file.Close()); err != nil {
		return err
	}
	if err := vfs.WriteFile(w.fs, s.name.With(logdir.Index).In(w.dir), s.offsets); err != nil {
		return err
	}
	return vfs.WriteFile(w.fs, s.name.With(logdir.TimeIndex).In(w.dir), s.times)
}

// finish makes the folder durable, with end as the offset of the next record.
func (w *folderWriter) finish(end int64) error {
	if w.next < end {
		b, err := emptyBatch(end - 1)
		if err == nil {
			err = w.add(b)
		}
		if err != nil {
			return err
		}
	}
	return w.seal()
}

func (w *folderWriter) abort() {
	if w.open != nil {
		_ = w.open.file.Close() // the file is about to be removed
	}
}

// emptyBatch takes up one offset and holds no record. It keeps a log's end where the last records have gone.
func emptyBatch(offset int64) (record.Batch, error) {
	var builder record.Builder
	if err := builder.Add(new(record.Record), time.Now(), record.MaxBatchBytes); err != nil {
		return nil, err
	}
	b, err := builder.Finish(record.None, nil)
	if err != nil {
		return nil, err
	}
	b.Stamp(offset, 0)
	return record.Filter(b, nil, time.Time{}, func(*record.Record) bool { return false })
}
