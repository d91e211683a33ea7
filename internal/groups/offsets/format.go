// Package offsets keeps what each consumer group has committed. A [Table] has the commits in memory, and writes each
// change to a group.OffsetStore first. It knows nothing of members: its caller decides who may commit.
//
// [Store] is the default OffsetStore: one partition of a compacted topic. Each commit is a record, and a tombstone
// deletes one. Only this store also keeps which later records are finished, as package unfinished describes them: the
// frontier in the commit's value, and each page in a record of its own. Integers are big-endian:
//
//	commit's key     │ 1 │ topic id 8 │ partition 4 │ group … │
//	its value        │ 1 │ offset 8 │ epoch 4 │ topic … │
//	with a frontier  │ 2 │ offset 8 │ epoch 4 │ frontier's offset 8 │ its epoch 4 │ pages' checksum 8 │ topic … │
//
//	page's key       │ 2 │ topic id 8 │ partition 4 │ page number 8 │ group … │
//	its value        │ 2 │ page … │
//
// A Kafka client's commit may have metadata, which follows the topic after a zero byte, in a folder of format 2.
//
// The first byte is a version. A higher one is refused with [errors.ErrUnsupported]: skipping it would make a group
// read its records again.
package offsets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/record"
)

const (
	plainVersion    = 1
	frontierVersion = 2 // it needs a folder of format 2

	fixedSize    = 1 + 8 + 4
	pageKeySize  = 8
	frontierSize = 8 + 4 + 8

	noPage = -1
)

// A commitKey names one group's commit in one partition. It has no topic name, since a tombstone has none.
type commitKey struct {
	group     string
	topicID   int64
	partition int
}

func keyOf(group string, at topicpart.Key) commitKey {
	return commitKey{group, at.TopicID, at.Partition}
}

// An entry is one record of the offsets topic: a commit, a page, or the tombstone of either.
type entry struct {
	commitKey
	number int64 // of the page; noPage for a commit

	page     unfinished.Page
	next     record.Position // with no Topic in a tombstone
	frontier record.Position
	checksum uint64
	metadata string
}

func (e *entry) isTombstone() bool { return e.page == "" && e.next.Topic == "" }

func (e *entry) needsFormat2() bool {
	return e.number != noPage || e.frontier.Offset > 0 || e.metadata != ""
}

func (e *entry) appendKey(b []byte) []byte {
	if e.number == noPage {
		return append(appendFixed(b, plainVersion, e.topicID, int32(e.partition)), e.group...)
	}
	b = appendFixed(b, frontierVersion, e.topicID, int32(e.partition))
	return append(binary.BigEndian.AppendUint64(b, uint64(e.number)), e.group...)
}

// appendValue gives nil for a tombstone.
func (e *entry) appendValue(b []byte) []byte {
	switch {
	case e.isTombstone():
		return nil
	case e.number != noPage:
		return append(append(b, frontierVersion), e.page...)
	case e.metadata != "": // such a commit forgets the frontier
		return append(appendFixed(b, plainVersion, e.next.Offset, e.next.Epoch), e.next.Topic+"\x00"+e.metadata...)
	case e.frontier.Offset == 0:
		return append(appendFixed(b, plainVersion, e.next.Offset, e.next.Epoch), e.next.Topic...)
	}
	b = appendFixed(b, frontierVersion, e.next.Offset, e.next.Epoch)
	b = binary.BigEndian.AppendUint64(b, uint64(e.frontier.Offset))
	b = binary.BigEndian.AppendUint32(b, uint32(e.frontier.Epoch))
	return append(binary.BigEndian.AppendUint64(b, e.checksum), e.next.Topic...)
}

func appendFixed(b []byte, version byte, long int64, short int32) []byte {
	b = binary.BigEndian.AppendUint64(append(b, version), uint64(long))
	return binary.BigEndian.AppendUint32(b, uint32(short))
}

// decode reads a record. What a page holds is left for unfinished.Load to check.
func decode(key, value []byte) (e entry, err error) {
	if err := e.parseKey(key); err != nil {
		return entry{}, fmt.Errorf("key: %w", err)
	}
	if err := e.parseValue(value); err != nil {
		return entry{}, fmt.Errorf("value: %w", err)
	}
	return e, nil
}

func (e *entry) parseKey(b []byte) error {
	f, err := parseField(b, pageKeySize)
	if err != nil {
		return err
	}
	e.commitKey, e.number = commitKey{f.name, f.long, int(f.short)}, noPage
	if f.extra != nil {
		e.number = int64(binary.BigEndian.Uint64(f.extra))
	}
	if e.partition < 0 || f.extra != nil && e.number < 0 {
		return fmt.Errorf("%w: partition %d, page %d", record.ErrCorrupt, e.partition, e.number)
	}
	return nil
}

func (e *entry) parseValue(b []byte) error {
	if b == nil {
		return nil
	}
	if e.number != noPage {
		if len(b) > 1 && b[0] == frontierVersion {
			e.page = unfinished.Page(b[1:])
			return nil
		}
		return unreadable(b)
	}
	f, err := parseField(b, frontierSize)
	if err != nil {
		return err
	}
	if topic, metadata, _ := strings.Cut(f.name, "\x00"); topic != "" && metadata != "" && f.extra == nil {
		f.name, e.metadata = topic, metadata
	}
	at := topicpart.Key{Topic: f.name, TopicID: e.topicID, Partition: e.partition}
	e.next = at.At(f.long, f.short)
	if f.extra != nil {
		e.frontier = at.At(int64(binary.BigEndian.Uint64(f.extra)), int32(binary.BigEndian.Uint32(f.extra[8:])))
		e.checksum = binary.BigEndian.Uint64(f.extra[12:])
	}
	if e.next.Offset < 0 || f.extra != nil && e.frontier.Offset <= e.next.Offset {
		return fmt.Errorf("%w: offset %d, frontier %d", record.ErrCorrupt, e.next.Offset, e.frontier.Offset)
	}
	return nil
}

// A field is a key, or a commit's value.
type field struct {
	long  int64
	short int32
	extra []byte // nil in version 1
	name  string
}

func parseField(b []byte, extraSize int) (f field, err error) {
	switch {
	case len(b) > fixedSize && b[0] == plainVersion:
	case len(b) > fixedSize+extraSize && b[0] == frontierVersion:
		f.extra = b[fixedSize : fixedSize+extraSize]
	default:
		return f, unreadable(b)
	}
	f.long, f.short = int64(binary.BigEndian.Uint64(b[1:])), int32(binary.BigEndian.Uint32(b[9:]))
	f.name = string(b[fixedSize+len(f.extra):])
	return f, nil
}

func unreadable(b []byte) error {
	if len(b) > 0 && b[0] > frontierVersion {
		return fmt.Errorf("%w: version %d is newer than this library's %d", errors.ErrUnsupported, b[0], frontierVersion)
	}
	return fmt.Errorf("%w: %.32q is not part of a commit", record.ErrCorrupt, b)
}
