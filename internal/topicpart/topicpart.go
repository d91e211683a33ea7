// Package topicpart has the one key by which the project names a partition.
package topicpart

import (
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

// String gives the name of the partition's folders, such as "orders-0".
func (k Key) String() string { return k.Topic + "-" + strconv.Itoa(k.Partition) }

// Unwritten returns the location of a record that was meant for the partition and is not known to be in it.
func (k Key) Unwritten() record.Location {
	return record.Location{Topic: k.Topic, TopicID: k.TopicID, Partition: k.Partition, Offset: -1}
}
