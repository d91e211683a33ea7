// Package topicpart has the one key by which the project names a partition.
package topicpart

import (
	"cmp"
	"strconv"

	"github.com/partlog/partlog/record"
)

// A Key is Kafka's TopicIdPartition. With the id it names a partition for ever, even if its topic is deleted and made
// again. The id is 0 where only names are known, as on a Kafka cluster.
type Key struct {
	Topic     string
	TopicID   int64
	Partition int
}

// Of returns the partition that a position is in.
func Of(at record.Position) Key { return Key{at.Topic, at.TopicID, at.Partition} }

// Compare orders keys by topic name, partition and topic id.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Topic, other.Topic), cmp.Compare(k.Partition, other.Partition), cmp.Compare(k.TopicID, other.TopicID))
}

// At returns the position of an offset in the partition.
func (k Key) At(offset int64, epoch int32) record.Position {
	return record.Position{Topic: k.Topic, TopicID: k.TopicID, Partition: k.Partition, Offset: offset, Epoch: epoch}
}

// String gives the name of the partition's folders, such as "orders-0".
func (k Key) String() string { return k.Topic + "-" + strconv.Itoa(k.Partition) }

// Unwritten returns the location of a record that was meant for the partition and is not known to be in it.
func (k Key) Unwritten() record.Location {
	return record.Location{Topic: k.Topic, TopicID: k.TopicID, Partition: k.Partition, Offset: -1}
}
