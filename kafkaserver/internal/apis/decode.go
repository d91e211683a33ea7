package apis

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/kafkaserver/internal/transport"
	"github.com/partlog/partlog/record"
)

// The limits on a request's size. Its decoded form may be thirty times as large. So the general limit is low, and a
// produce request is counted through before it is decoded.
const (
	maxLoginBytes   = 8 << 10
	maxRequestBytes = 1 << 20
	maxGroupBytes   = 4 << 20
	maxProduceBytes = record.MaxBatchBytes + 1<<20

	maxProduceEntries = 50_000 // topics, partitions and tags
	produceEntryBytes = 8      // a partition's, without its batch
)

func (s *session) MaxBytes(head []byte) int {
	if !s.LoggedIn() || len(head) < transport.HeadBytes {
		return maxLoginBytes
	}
	switch kmsg.Key(binary.BigEndian.Uint16(head)) {
	case kmsg.Produce:
		return maxProduceBytes
	case kmsg.JoinGroup, kmsg.SyncGroup:
		return maxGroupBytes
	}
	return maxRequestBytes
}

func (c *call) decode(req kmsg.Request, in kbin.Reader) error {
	if req.IsFlexible() {
		kmsg.SkipTags(&in)
	}
	if err := in.Complete(); err != nil {
		return err
	}
	bytes := len(in.Src)
	if produce, ok := req.(*kmsg.ProduceRequest); ok {
		entries, err := countProduce(produce, in)
		if err != nil {
			return err
		}
		bytes = entries * produceEntryBytes // batches are not decoded here
	}
	if err := c.beginWork(bytes); err != nil {
		return err
	}
	return req.ReadFrom(in.Src)
}

// countProduce walks a produce request without allocating, and refuses one that is cut short or has too many entries.
func countProduce(req *kmsg.ProduceRequest, in kbin.Reader) (entries int, err error) {
	if req.Version < 3 {
		return 0, errors.New("it would hold messages of a format before Kafka 0.11")
	}
	left, flexible := int64(maxProduceEntries), req.IsFlexible()
	length := func(classic int) int64 { // of a string, an array or bytes
		switch {
		case flexible:
			return int64(in.Uvarint()) - 1
		case classic == 2:
			return int64(in.Int16())
		}
		return int64(in.Int32())
	}
	skip := func(bytes int64) { in.Span(int(min(max(bytes, 0), maxProduceBytes))) }
	each := func(count int64, entry func()) {
		for left -= max(count, 0); count > 0 && left >= 0 && in.Ok(); count-- {
			entry()
		}
	}
	tags := func() {
		if flexible {
			each(int64(in.Uvarint()), func() { in.Uvarint(); skip(int64(in.Uvarint())) })
		}
	}
	skip(length(2)) // the transactional id
	skip(2 + 4)     // acks and timeout
	each(length(4), func() {
		skip(length(2)) // the topic
		each(length(4), func() {
			skip(4) // the partition
			skip(length(4))
			tags()
		})
		tags()
	})
	if tags(); left < 0 {
		return 0, fmt.Errorf("it has over %d topics and partitions", maxProduceEntries)
	}
	return maxProduceEntries - int(left), in.Complete()
}
