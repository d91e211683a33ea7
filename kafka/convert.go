package kafka

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/record"
)

const (
	// recordOverhead is about what a record costs in memory beside its bytes.
	recordOverhead = 256
	// batchPrefix is the length before a batch, which franz-go counts towards its limit.
	batchPrefix = 4
	// franz-go counts time in 64 bits of nanoseconds, which end here.
	lastMilli = math.MaxInt64 / 1_000_000
)

func weight(r *partlog.Record) int64 { return recordOverhead + int64(runner.Size(r)) }

// A screen finds the records that cannot be sent. franz-go would fail one of those alone, and write the ones after it.
type screen struct {
	builder record.Builder
	now     time.Time
}

func (s *screen) check(r *partlog.Record, batchBytes int32) error {
	if !r.Time.Before(time.UnixMilli(lastMilli + 1)) {
		return fmt.Errorf("%w: record time %v is after April 2262, the last that franz-go can send", partlog.ErrInvalid, r.Time)
	}
	s.builder.Reset()
	return s.builder.Add(r, s.now, int(batchBytes)-batchPrefix)
}

// toKafka fills out, which shares r's bytes.
func toKafka(out *kgo.Record, topic string, r *partlog.Record) {
	*out = kgo.Record{Topic: topic, Key: r.Key, Value: r.Value, Timestamp: r.Time}
	if len(r.Headers) > 0 {
		out.Headers = make([]kgo.RecordHeader, len(r.Headers))
		for i, h := range r.Headers {
			out.Headers[i] = kgo.RecordHeader(h)
		}
	}
}

// detach gives a record its own bytes, since franz-go may send it again after Produce has returned.
func detach(r *kgo.Record, size int) {
	memory := make([]byte, 0, size)
	move := func(b *[]byte) {
		if *b != nil {
			from := len(memory)
			memory = append(memory, *b...)
			*b = memory[from:]
		}
	}
	move(&r.Key)
	move(&r.Value)
	for i := range r.Headers {
		move(&r.Headers[i].Value)
	}
}

// storedMillis undoes franz-go's multiplication by a million, also where that has overflowed and put 2300 in 1715.
// A million is 64 times 15,625, and multiplying by an odd number can be undone in spite of an overflow.
func storedMillis(fetched time.Time) int64 {
	const inverse = 0x790fb65668c26139 // of 15,625, modulo 2^64
	return fetched.UnixNano() * inverse >> 6
}

func fromKafka(in *kgo.Record) partlog.Record {
	r := partlog.Record{
		Key: slices.Clip(in.Key), Value: slices.Clip(in.Value),
		Location: partlog.Location{Topic: in.Topic, Partition: int(in.Partition), Offset: in.Offset, Epoch: in.LeaderEpoch},
	}
	if millis := storedMillis(in.Timestamp); millis != -1 { // Kafka's "no time"
		r.Time = time.UnixMilli(millis)
	}
	if len(in.Headers) > 0 {
		r.Headers = make([]partlog.Header, len(in.Headers))
		for i, h := range in.Headers {
			r.Headers[i] = partlog.Header{Key: h.Key, Value: slices.Clip(h.Value)}
		}
	}
	return r
}
