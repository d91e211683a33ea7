package apis

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

const (
	maxFetchBytes = 15 << 20 // with the headers, a response still fits a buffer of 16 MiB
	// maxFetchWait frees the connection of a client that has gone, which shows only when it is answered.
	maxFetchWait  = 30 * time.Second
	readCommitted = 1
)

// A fetch is one request's reading.
type fetch struct {
	*call
	committedOnly bool
	maxBytes      int
	sources       []source
	headerBytes   int // of the response, at most

	bytes  int  // of the batches in the response
	spent  int  // those, and the ones that were read and did not fit
	failed bool // a partition has an error that waiting does not mend
	full   bool // there is more to read than fits
}

type source struct {
	number, epoch int32
	offset        int64
	maxBytes      int

	partition *engine.Partition // nil if it is missing
	missing   error
	out       *kmsg.FetchResponseTopicPartition
}

func (c *call) fetch(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) {
	if req.SessionEpoch != 0 && req.SessionEpoch != -1 { // the response's id of 0 declines every session
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return
	}
	f := &fetch{call: c, committedOnly: req.IsolationLevel == readCommitted, maxBytes: min(max(int(req.MaxBytes), 0), maxFetchBytes)}
	f.plan(req.Topics, resp)
	if c.hangUp = f.run(int(req.MinBytes), min(millis(req.MaxWaitMillis), maxFetchWait)); c.hangUp == nil {
		c.exchange.Grow(f.headerBytes + f.bytes)
	}
}

// plan lays out the response, with one source for each partition. So a fetch that waits, which has no missing ones, is no
// larger than the cluster.
func (f *fetch) plan(topics []kmsg.FetchRequestTopic, resp *kmsg.FetchResponse) {
	seen, wanted := map[*engine.Partition]bool{}, 0
	f.headerBytes = 64
	for _, t := range topics {
		first := len(f.sources)
		for _, q := range t.Partitions {
			p, err := f.partition(t.Topic, q.Partition)
			if err == nil && seen[p] {
				continue
			}
			if seen[p] = true; err == nil && p.Reader.Config().Poll != nil { // or an offset that the writer has just reached is out of range
				p.Reader.Config().Poll()
			}
			s := source{number: q.Partition, epoch: q.CurrentLeaderEpoch, offset: q.FetchOffset, maxBytes: max(int(q.PartitionMaxBytes), 0), partition: p, missing: err}
			f.sources, wanted = append(f.sources, s), min(wanted+min(s.maxBytes, f.maxBytes), f.maxBytes)
		}
		if outs := make([]kmsg.FetchResponseTopicPartition, len(f.sources)-first); len(outs) > 0 {
			resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: t.Topic, Partitions: outs})
			f.headerBytes += 8 + len(t.Topic) + 64*len(outs)
			for i := range outs {
				f.sources[first+i].out = &outs[i]
			}
		}
	}
	f.maxBytes = wanted
}

// run reads until there is enough to answer with, or the wait is over. While it waits it holds no batches.
func (f *fetch) run(minBytes int, wait time.Duration) error {
	enough := func() bool { return f.bytes >= minBytes || f.failed || f.full || len(f.sources) == 0 }
	if err := f.read(); err != nil || enough() || wait <= 0 {
		return err
	}
	f.beginWait()
	woken := make(chan struct{}, 1)
	for _, s := range f.sources {
		defer s.partition.Reader.Watch(func() { wake.Offer(woken) })()
	}
	waiting, cancel := context.WithTimeout(f.ctx, wait)
	defer cancel()
	for {
		over := waiting.Err() != nil
		if err := f.read(); err != nil || enough() || over {
			return err
		}
		f.drop()
		select {
		case <-woken:
		case <-waiting.Done():
		}
	}
}

func (f *fetch) drop() {
	for _, s := range f.sources {
		s.out.RecordBatches = nil
	}
	f.giveBack()
	f.exchange.Keep(0)
}

// read fills in the response. A first batch that outgrows the reservation is read again under a larger one.
func (f *fetch) read() error {
	for reserved := f.maxBytes; ; reserved = f.bytes {
		f.drop()
		if err := f.exchange.Reserve(f.ctx, f.headerBytes+reserved); err != nil {
			return err
		}
		if err := f.readAll(); err != nil {
			return err
		}
		if f.bytes <= max(reserved, unreservedBytes) {
			f.exchange.Keep(f.headerBytes + f.bytes)
			return nil
		}
	}
}

func (f *fetch) readAll() error {
	if err := f.reading.Acquire(f.ctx, 1); err != nil {
		return err
	}
	defer f.reading.Release(1)
	f.bytes, f.spent, f.failed, f.full = 0, 0, false, false
	for i := range f.sources {
		f.readOne(&f.sources[i])
	}
	return nil
}

// unreservedBytes is too little to read twice for.
const unreservedBytes = 16 << 10

func (f *fetch) readOne(s *source) {
	out := s.out
	*out = kmsg.NewFetchResponseTopicPartition()
	out.Partition, out.HighWatermark, out.RecordBatches = s.number, -1, []byte{} // librdkafka cannot take null
	err := s.missing
	if err == nil {
		err = checkEpoch(s.partition, s.epoch)
	}
	if err == nil {
		buffer := f.borrow()
		err = f.readBatches(s, buffer)
		f.hold(out, buffer)
	}
	// Metadata names a leader even while there is none, so a client that was told at once would ask again at once.
	out.ErrorCode = readCode(err)
	f.failed = f.failed || s.missing != nil || err != nil && out.ErrorCode != kerr.NotLeaderForPartition.Code
	f.bytes += len(out.RecordBatches)
}

// hold keeps a partition's batches in their buffer only if they fill half of it, since the rest is not counted.
func (f *fetch) hold(out *kmsg.FetchResponseTopicPartition, buffer *[]byte) {
	if n := len(out.RecordBatches); n > 0 && 2*n >= max(cap(*buffer), cap(out.RecordBatches)) {
		f.borrowed = append(f.borrowed, buffer)
		return
	}
	out.RecordBatches = append([]byte{}, out.RecordBatches...)
	f.buffers.Put(buffer)
}

func (f *fetch) readBatches(s *source, buffer *[]byte) error {
	room := min(s.maxBytes, f.maxBytes-f.spent)
	for from := s.offset; ; {
		to := int64(math.MaxInt64)
		if room < record.HeaderSize && f.bytes > 0 {
			to = from // only the watermarks
		}
		got, err := fetchStored(s.partition, buffer, from, to, max(room, 1), f.committedOnly)
		if err != nil {
			return err
		}
		s.out.HighWatermark, s.out.LastStableOffset, s.out.LogStartOffset = got.HighWatermark, got.Stable, got.First
		end := got.HighWatermark
		if f.committedOnly {
			end, s.out.AbortedTransactions = got.Stable, []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
		}
		// Some clients stall on a response with no record at or after their offset, as compaction may leave.
		batches := f.skipSpent(got.Batches, s.offset, got.Next >= end)
		if len(batches) == 0 && got.Next > from && got.Next < end {
			from = got.Next
			continue
		}
		got.Batches = wholeBatches(batches, room, f.bytes == 0)
		f.spent += len(batches)
		f.full = f.full || got.Next < end || len(got.Batches) < len(batches)
		if len(got.Batches) == 0 {
			return nil
		}
		if s.out.RecordBatches = got.Batches; f.committedOnly {
			for _, a := range got.Aborted() {
				s.out.AbortedTransactions = append(s.out.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.Producer, FirstOffset: a.First})
			}
		}
		return nil
	}
}

// skipSpent drops the leading batches that have no record at or after an offset. At the end of the log it keeps the last
// one, from which clients learn where to go on.
func (f *fetch) skipSpent(batches []byte, offset int64, atEnd bool) []byte {
	for {
		b, rest, err := record.Cut(batches)
		if err != nil || atEnd && len(rest) == 0 {
			return batches
		}
		if b.Count() > 0 && (b.Base() >= offset || int64(b.Count()) == b.Next()-b.Base()) {
			return batches
		}
		if _, found := f.firstFrom(b, offset); found {
			return batches
		}
		batches = rest
	}
}

// wholeBatches returns those that fit the room. A response's first is sent whatever its size, so that its client gets on.
func wholeBatches(batches []byte, room int, first bool) []byte {
	size := 0
	for {
		b, _, err := record.Cut(batches[size:])
		if err != nil || size+len(b) > room && (size > 0 || !first) {
			return batches[:size]
		}
		if size += len(b); size == len(batches) {
			return batches
		}
	}
}
