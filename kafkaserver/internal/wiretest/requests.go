package wiretest

import (
	"encoding/binary"
	"hash/crc32"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// BaseTime is the time of a batch's first record. Each next one is a millisecond later. It is before a synctest bubble's start.
const BaseTime = 946_684_000_000

// Batch has a record for each "value" or "key=value". The edits come before its length and checksum are set.
func Batch(records []string, edits ...func(*kmsg.RecordBatch)) []byte {
	n := int32(len(records))
	b := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, LastOffsetDelta: n - 1, NumRecords: n,
		FirstTimestamp: BaseTime, MaxTimestamp: BaseTime + int64(n) - 1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	for i, text := range records {
		r := kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: int64(i), Value: []byte(text)}
		if key, value, ok := strings.Cut(text, "="); ok {
			r.Key, r.Value = []byte(key), []byte(value)
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	for _, edit := range edits {
		edit(&b)
	}
	encoded := b.AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[8:], uint32(len(encoded)-12))
	binary.BigEndian.PutUint32(encoded[17:], crc32.Checksum(encoded[21:], crc32.MakeTable(crc32.Castagnoli)))
	return encoded
}

// A Producer has been given its id. Its Name is its transactional id, if it has one.
type Producer struct {
	Name  string
	ID    int64
	Epoch int16
}

// Signs is an edit for Batch.
func (p Producer) Signs(sequence int32) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) {
		if b.ProducerID, b.ProducerEpoch, b.FirstSequence = p.ID, p.Epoch, sequence; p.Name != "" {
			b.Attributes |= 1 << 4
		}
	}
}

// The requests below are for one partition, in the newest version that the listener has.

// Produce has acks=all.
func Produce(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 11, Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}

// Fetch does not wait.
func Fetch(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	req, p := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<20
	req.Version, req.MinBytes, req.Topics = 12, 1, []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

// ListOffsets reads uncommitted.
func ListOffsets(topic string, partition int32, time int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: time}}},
	}}
}

// Metadata asks for one topic.
func Metadata(topic string, create bool) *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: create, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
}

// CreateTopic takes each setting as "name=value".
func CreateTopic(topic string, partitions int32, settings ...string) *kmsg.CreateTopicsRequest {
	t := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: partitions, ReplicationFactor: -1}
	for _, s := range settings {
		name, value, _ := strings.Cut(s, "=")
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 10_000, Topics: []kmsg.CreateTopicsRequestTopic{t}}
}

// DeleteTopic goes by name.
func DeleteTopic(topic string) *kmsg.DeleteTopicsRequest {
	return &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 10_000, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}}}
}

// Grow is CreatePartitions.
func Grow(topic string, count int32) *kmsg.CreatePartitionsRequest {
	return &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: 10_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: count}}}
}

// DeleteRecords deletes those before an offset.
func DeleteRecords(topic string, partition int32, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 10_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}}},
	}}
}

// Alter sets each "name=value", and deletes each "name".
func Alter(topic string, changes ...string) *kmsg.IncrementalAlterConfigsRequest {
	r := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, s := range changes {
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: s, Op: kmsg.IncrementalAlterConfigOpDelete}
		if name, value, ok := strings.Cut(s, "="); ok {
			change = kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value}
		}
		r.Configs = append(r.Configs, change)
	}
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{r}}
}

// Describe is DescribeConfigs.
func Describe(topic string, names ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Version: 4, IncludeDocumentation: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: names},
	}}
}

// Join is in version 3, the last that needs no second request.
func Join(group, member string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 3, Group: group, MemberID: member, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: new(kmsg.ConsumerMemberMetadata).AppendTo(nil)}},
	}
}

// Commit is from no member.
func Commit(group, topic string, partition int32, offset int64, metadata string) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1, Metadata: &metadata}}},
	}}
}

// Committed is OffsetFetch, in version 7.
func Committed(group, topic string, partition int32) *kmsg.OffsetFetchRequest {
	return &kmsg.OffsetFetchRequest{Version: 7, Group: group, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{partition}}}}
}

// Uncommit is OffsetDelete.
func Uncommit(group, topic string, partition int32) *kmsg.OffsetDeleteRequest {
	return &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}}},
	}}
}

// Init is InitProducerId.
func Init(name string) *kmsg.InitProducerIDRequest {
	req := &kmsg.InitProducerIDRequest{Version: 4, TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}
	if name != "" {
		req.TransactionalID = &name
	}
	return req
}

// Produce sends a batch that it signs.
func (p Producer) Produce(topic string, partition, sequence int32, records ...string) *kmsg.ProduceRequest {
	req := Produce(topic, partition, Batch(records, p.Signs(sequence)))
	if p.Name != "" {
		req.TransactionID = &p.Name
	}
	return req
}

// Add is AddPartitionsToTxn.
func (p Producer) Add(topic string, partition int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: p.Name, ProducerID: p.ID, ProducerEpoch: p.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{partition}}}}
}

// AddGroup is AddOffsetsToTxn.
func (p Producer) AddGroup(group string) *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: p.Name, ProducerID: p.ID, ProducerEpoch: p.Epoch, Group: group}
}

// Commit is TxnOffsetCommit, from no member.
func (p Producer) Commit(group, topic string, partition int32, offset int64, metadata string) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{Version: 3, TransactionalID: p.Name, ProducerID: p.ID, ProducerEpoch: p.Epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1, Metadata: &metadata}}},
		}}
}

// End is EndTxn.
func (p Producer) End(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: 3, TransactionalID: p.Name, ProducerID: p.ID, ProducerEpoch: p.Epoch, Commit: commit}
}

// OneOfEach has a request for each call that needs a login, about partition 0 of a topic.
func OneOfEach(topic, group string) []kmsg.Request {
	p := Producer{Name: "txn", ID: 1}
	return []kmsg.Request{
		Metadata(topic, true), &kmsg.DescribeClusterRequest{Version: 1, EndpointType: 1}, &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: []string{group}},
		Produce(topic, 0, Batch([]string{"k=v"})), Fetch(topic, 0, 0), ListOffsets(topic, 0, -3),
		&kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{LeaderEpoch: 1}}},
		}},
		Commit(group, topic, 0, 1, "m"), Committed(group, topic, 0), Uncommit(group, topic, 0), &kmsg.ListGroupsRequest{Version: 5},
		&kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{group}}, &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{group}},
		Join(group, ""), &kmsg.SyncGroupRequest{Version: 5, Group: group, MemberID: "m"}, &kmsg.HeartbeatRequest{Version: 4, Group: group, MemberID: "m"},
		&kmsg.LeaveGroupRequest{Version: 5, Group: group, Members: []kmsg.LeaveGroupRequestMember{{MemberID: "m"}}},
		Init(p.Name), p.Add(topic, 0), p.AddGroup(group), p.Commit(group, topic, 0, 1, ""), p.End(true),
		CreateTopic(topic+"2", 1, "retention.ms=1000"), Grow(topic, 2), DeleteRecords(topic, 0, 1), Describe(topic), Alter(topic, "retention.ms=1000"),
		&kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}}},
		DeleteTopic(topic),
	}
}
