package apis

import (
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
)

// batchRules are what a topic asks of a client's batch.
type batchRules struct {
	maxBytes  int
	needsKeys bool
	latest    time.Time // zero: any time will do
}

func invalidRecord(why string) error { return fmt.Errorf("%w: %s", kerr.InvalidRecord, why) }

// oneBatch checks the framing of what a request has for one partition.
func oneBatch(records []byte) (record.Batch, error) {
	b, rest, err := record.Cut(records)
	switch {
	case errors.Is(err, record.ErrTooLarge) && len(records) > record.MaxBatchBytes:
		return nil, fmt.Errorf("%w: %s", kerr.MessageTooLarge, err.Error())
	case err != nil:
		return nil, invalidRecord(err.Error())
	case len(rest) > 0:
		return nil, invalidRecord("there must be exactly one batch for a partition")
	}
	return b, nil
}

// check reads every record, since readers trust what is stored. It changes only the batch's greatest time, which some
// clients leave unset.
func (rules batchRules) check(b record.Batch, codecs *record.Codecs) error {
	b.Stamp(b.Base(), 0) // the client's leader epoch means nothing
	_, hasHorizon := b.DeleteHorizon()
	switch {
	case b.Base() != 0:
		return invalidRecord("the base offset must be 0")
	case len(b) > rules.maxBytes:
		return rules.tooLarge()
	case !producers.ChecksumHolds(b):
		return fmt.Errorf("%w: the batch fails its checksum", kerr.CorruptMessage)
	case b.Count() < 1 || int64(b.Count()) != b.Next():
		return invalidRecord("the count of records must be positive, and match the last offset")
	case b.IsControl() || hasHorizon:
		return invalidRecord("clients may write no control batch, and no delete horizon")
	case producers.HasAppendTime(b):
		return fmt.Errorf("%w: clients may not set LogAppendTime", kerr.InvalidTimestamp)
	}
	newest, err := rules.checkRecords(b, codecs)
	if err == nil && newest != b.MaxTime() {
		producers.SetMaxTime(b, newest)
	}
	return err
}

func (rules batchRules) checkRecords(b record.Batch, codecs *record.Codecs) (newest int64, err error) {
	var d record.Decoder
	if err := d.Reset(b, codecs); errors.Is(err, record.ErrTooLarge) {
		return 0, rules.tooLarge()
	}
	const leastOverhead = 7 // a byte for each of a record's fields
	var r record.Record
	var checked time.Time
	newest, size := -1, record.HeaderSize
	for d.Next(&r) {
		size += leastOverhead + len(r.Key) + len(r.Value)
		for _, h := range r.Headers {
			if size += 2 + len(h.Key) + len(h.Value); !utf8.ValidString(h.Key) {
				return 0, invalidRecord("a header's key is not UTF-8")
			}
		}
		switch {
		case size > rules.maxBytes:
			return 0, rules.tooLarge()
		case r.Key == nil && rules.needsKeys:
			return 0, invalidRecord("a compacted topic takes no record without a key")
		case r.Time.Equal(checked) || r.Time.IsZero():
		case r.Time.UnixMilli() < 0 || !rules.latest.IsZero() && r.Time.After(rules.latest):
			return 0, fmt.Errorf("%w: %d is before 1970, or past message.timestamp.after.max.ms", kerr.InvalidTimestamp, r.Time.UnixMilli())
		default:
			newest, checked = max(newest, r.Time.UnixMilli()), r.Time
		}
	}
	if err := d.Err(); err != nil {
		return 0, invalidRecord(err.Error())
	}
	return newest, nil
}

func (rules batchRules) tooLarge() error {
	return fmt.Errorf("%w: the batch has over %d bytes when uncompressed, which is the topic's max.message.bytes", kerr.MessageTooLarge, rules.maxBytes)
}
