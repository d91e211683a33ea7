// Package offsets keeps what each consumer group has committed. A [Table] has the commits in memory, and writes each
// change to a group.OffsetStore first. It knows nothing of members: its caller decides who may commit.
//
// [Store] is the default OffsetStore: one partition of a compacted topic. Each commit is a record, and a tombstone
// deletes one. Integers are big-endian:
//
//	key    │ version = 1 │ topic id │ partition │ group … │
//	       │      1      │    8     │     4     │  rest   │
//
//	value  │ version = 1 │  offset  │   epoch   │ topic … │
//	       │      1      │    8     │     4     │  rest   │
//
// A higher version is refused with [errors.ErrUnsupported]: skipping it would
// make a group read its records again.
package offsets

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/record"
)

const (
	version   = 1
	fixedSize = 1 + 8 + 4
)

func appendKey(b []byte, group string, at topicpart.Key) []byte {
	return appendField(b, at.TopicID, int32(at.Partition), group)
}

func appendValue(b []byte, next record.Position) []byte {
	return appendField(b, next.Offset, next.Epoch, next.Topic)
}

func appendField(b []byte, long int64, short int32, name string) []byte {
	b = append(b, version)
	b = binary.BigEndian.AppendUint64(b, uint64(long))
	b = binary.BigEndian.AppendUint32(b, uint32(short))
	return append(b, name...)
}

// decode reads a record. A tombstone gives a position with no Topic.
func decode(key, value []byte) (group string, next record.Position, err error) {
	var partition int32
	if next.TopicID, partition, group, err = parseField(key); err == nil && partition < 0 {
		err = fmt.Errorf("%w: partition %d", record.ErrCorrupt, partition)
	}
	if err != nil {
		return "", record.Position{}, fmt.Errorf("key: %w", err)
	}
	next.Partition = int(partition)
	if value == nil {
		return group, next, nil
	}
	if next.Offset, next.Epoch, next.Topic, err = parseField(value); err == nil && next.Offset < 0 {
		err = fmt.Errorf("%w: offset %d", record.ErrCorrupt, next.Offset)
	}
	if err != nil {
		return "", record.Position{}, fmt.Errorf("value: %w", err)
	}
	return group, next, nil
}

func parseField(b []byte) (long int64, short int32, name string, err error) {
	if len(b) > 0 && b[0] > version {
		return 0, 0, "", fmt.Errorf("%w: version %d is newer than this library's %d", errors.ErrUnsupported, b[0], version)
	}
	if len(b) <= fixedSize || b[0] != version {
		return 0, 0, "", fmt.Errorf("%w: %.32q is not part of a commit", record.ErrCorrupt, b)
	}
	return int64(binary.BigEndian.Uint64(b[1:])), int32(binary.BigEndian.Uint32(b[9:])), string(b[fixedSize:]), nil
}
