//go:build realkafka

package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
)

// A step makes a request with the names that a side has given out.
type step func(*side) kmsg.Request

// A script makes requests, good and bad. It leaves out those for which docs/listener.md lists a difference.
type script struct {
	*rand.Rand
	count     int
	sequences map[string]int32 // the next, by producer and partition
	sending   string           // the key in sequences of the last step, if it sends the next batch
	added     [2]bool          // the partitions in the transaction
	deleted   int              // so a deleted topic's name is not used again, while Kafka still cleans up
}

func oneOf[T any](s *script, choices ...T) T { return choices[s.IntN(len(choices))] }

func same(req kmsg.Request) step { return func(*side) kmsg.Request { return req } }

func (s *script) brief() string { return fmt.Sprint("brief-", s.deleted) }

func (s *script) place() (topic string, partition int32) {
	return oneOf(s, "plain", "plain", "plain", "plain", "keyed", "keyed", s.brief(), "missing"), oneOf[int32](s, 0, 0, 0, 0, 1, 1, 7)
}

func (s *script) next() step {
	opening := []kmsg.Request{
		wire.CreateTopic("plain", 2), wire.CreateTopic("keyed", 2, "cleanup.policy=compact", "max.message.bytes=200"),
		wire.Init(""), wire.Init("txn"), wire.Commit("members", "plain", 0, 0, ""),
	}
	s.sending = ""
	if s.count++; s.count <= len(opening) {
		return same(opening[s.count-1])
	}
	return oneOf(s, s.admin, s.produce, s.read, s.read, s.commits, s.members, s.producers)()
}

func (s *script) learn(req kmsg.Request, resp kmsg.Response) {
	if wire.ErrorOf(resp) != nil {
		return
	}
	switch r := req.(type) {
	case *kmsg.DeleteTopicsRequest:
		s.deleted++
	case *kmsg.AddPartitionsToTxnRequest:
		s.added[r.Topics[0].Partitions[0]] = true
	case *kmsg.EndTxnRequest:
		clear(s.added[:])
	case *kmsg.InitProducerIDRequest:
		clear(s.added[:])
		for partition := range 2 {
			delete(s.sequences, fmt.Sprint(r.TransactionalID != nil, partition))
		}
	case *kmsg.ProduceRequest:
		if s.sending != "" {
			s.sequences[s.sending]++
		}
	}
}

func (s *script) admin() step {
	topic, partition := s.place()
	setting := oneOf(s, "segment.ms=9000000000001", "preallocate=false", "delete.retention.ms=5", "retention.bytes=999999999", "min.cleanable.dirty.ratio=0.9",
		"nonsense=1", "segment.ms=0", "segment.bytes=5", "retention.ms=-2", "cleanup.policy=shred", "compression.type=rar", "preallocate=maybe")
	create := wire.CreateTopic(oneOf(s, s.brief(), s.brief(), "plain", "a/b", ".."), oneOf[int32](s, -1, 1, 2, 2), setting)
	shaped := wire.CreateTopic(s.brief(), oneOf[int32](s, -2, 0, 1))
	shaped.Topics[0].ReplicationFactor, shaped.ValidateOnly = oneOf[int16](s, 0, 1, 1, 2), s.IntN(2) == 0
	return same(oneOf[kmsg.Request](s, create, shaped, wire.DeleteTopic(oneOf(s, s.brief(), "missing")), wire.Grow(oneOf(s, s.brief(), "missing"), s.Int32N(4)),
		wire.Alter(topic, setting), wire.Alter(topic, oneOf(s, "segment.ms", "retention.bytes")), wire.Describe(topic),
		wire.Metadata(oneOf(s, topic, topic, "a b"), false), wire.DeleteRecords(topic, partition, oneOf[int64](s, 0, 1, 2, 9999))))
}

func (s *script) produce() step {
	topic, partition := s.place()
	records := slices.Repeat([]string{oneOf(s, "k=v", "k=v", "key=", "bare")}, oneOf(s, 1, 2, 3, 3, 30))
	for i, r := range records { // no key repeats, since our cleaner cannot be turned off
		records[i] = strings.Replace(r, "=", fmt.Sprint(s.count, ".", i, "="), 1)
	}
	when := s.Int64N(1000)
	later := func(b *kmsg.RecordBatch) {
		b.FirstTimestamp, b.MaxTimestamp = b.FirstTimestamp+when, b.MaxTimestamp+when
	}
	req := wire.Produce(topic, partition, wire.Batch(records, later))
	req.Version = 3 + int16(s.IntN(9))
	if s.IntN(2) == 0 {
		return same(req)
	}
	edited := func(edit func(*kmsg.RecordBatch)) []byte { return wire.Batch([]string{"k=a", "k=b"}, edit) }
	good, damaged := wire.Batch([]string{"k=a"}), wire.Batch([]string{"k=a"})
	damaged[len(damaged)-2] ^= 1
	req = wire.Produce("plain", 0, oneOf(s, good, damaged, slices.Concat(good, good), wire.Batch(nil),
		edited(func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }), edited(func(b *kmsg.RecordBatch) { b.PartitionLeaderEpoch = 99 }),
		edited(func(b *kmsg.RecordBatch) { b.NumRecords = 3 }), edited(func(b *kmsg.RecordBatch) { b.FirstOffset = 4 }),
		edited(func(b *kmsg.RecordBatch) { b.Attributes = 1 << 5 }), edited(func(b *kmsg.RecordBatch) { b.FirstTimestamp *= 9 })))
	if slices.Equal(req.Topics[0].Partitions[0].Records, good) {
		req.Acks = oneOf[int16](s, 1, 2)
	}
	return same(req)
}

func (s *script) read() step {
	topic, partition := s.place()
	isolation := int8(s.IntN(2))
	if s.IntN(2) == 0 {
		req := wire.ListOffsets(topic, partition, oneOf[int64](s, -1, -2))
		if topic != "plain" && s.IntN(4) > 0 { // which has no markers
			req.Topics[0].Partitions[0].Timestamp = oneOf(s, -3, wire.BaseTime+s.Int64N(1100))
		}
		req.IsolationLevel = isolation
		return same(req)
	}
	req := wire.Fetch(topic, partition, oneOf(s, 0, s.Int64N(10), s.Int64N(int64(s.count)/4+1), -1, 99999))
	req.Version, req.IsolationLevel = oneOf[int16](s, 5, 11, 12), isolation
	req.Topics[0].Partitions[0].PartitionMaxBytes = oneOf[int32](s, 1, 300, 1000)
	if topic == "keyed" { // on both sides a fetch ends with its segment, and our cleaner rolls when it likes
		req.Topics[0].Partitions[0].PartitionMaxBytes = 1
	}
	if s.IntN(20) == 0 {
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = 99
	}
	return same(req)
}

func (s *script) commits() step {
	topic, partition := s.place()
	if topic == s.brief() { // whose commits would decide whether a group exists
		topic = "plain"
	}
	group := oneOf(s, "alone", "members")
	commit := wire.Commit(group, topic, partition, s.Int64N(100), oneOf(s, "", "note"))
	if s.IntN(5) == 0 {
		commit = wire.Commit("members", topic, partition, 1, string(make([]byte, 5000)))
	}
	return same(oneOf[kmsg.Request](s, commit, commit, wire.Committed(group, topic, partition), wire.Committed(oneOf(s, group, "nobody"), topic, partition),
		wire.Uncommit(oneOf(s, "members", "nobody"), "keyed", partition), &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{oneOf(s, "alone", "nobody")}},
		&kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{oneOf(s, group, "nobody")}}))
}

// members has one member at most, so that no request waits for another.
func (s *script) members() step {
	call, stranger, stale, odd := s.IntN(9), s.IntN(6) == 0, s.IntN(5) == 0, s.IntN(10)
	return func(side *side) kmsg.Request {
		member, generation := side.member, side.generation
		if stranger {
			member = "stranger"
		} else if stale {
			generation += 5
		}
		switch call {
		case 0, 1:
			req := wire.Join("members", member)
			req.SessionTimeoutMillis, req.RebalanceTimeoutMillis = 1_000_000, 1_000_000
			switch odd {
			case 0:
				req.SessionTimeoutMillis = 5
			case 1:
				req.Group = ""
			case 2:
				req.Protocols = nil
			}
			return req
		case 2, 3:
			return &kmsg.SyncGroupRequest{Version: 5, Group: "members", MemberID: member, Generation: generation, ProtocolType: new("consumer"), Protocol: new("range"),
				GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: member, MemberAssignment: []byte("all")}}}
		case 4, 5:
			return &kmsg.HeartbeatRequest{Version: 4, Group: "members", MemberID: member, Generation: generation}
		case 6, 7:
			req := wire.Commit("members", "plain", 0, int64(odd), "")
			req.MemberID, req.Generation = member, generation
			return req
		}
		return &kmsg.LeaveGroupRequest{Version: 2, Group: "members", MemberID: member}
	}
}

func (s *script) producers() step {
	call, transactional, partition, commit := s.IntN(16), s.IntN(3) > 0, s.Int32N(2), s.IntN(2) == 0
	key, slip := fmt.Sprint(transactional, partition), oneOf[int32](s, 0, 0, 0, -1, 2)
	if s.sequences[key] == 0 { // an unknown producer may start anywhere
		slip = 0
	}
	if transactional && !s.added[partition] { // after refusing such a repeat, Kafka refuses the rightful next batch too
		slip = max(slip, 0)
	}
	if call < 6 && slip == 0 {
		s.sending = key
	}
	sequence, stranger := s.sequences[key]+slip, s.IntN(12) == 0
	return func(side *side) kmsg.Request {
		p := side.producers["txn"]
		if call < 6 && !transactional {
			p = side.producers[""]
		} else if call >= 6 && stranger {
			p.ID++
		}
		switch call {
		case 0, 1, 2, 3, 4, 5:
			return p.Produce("plain", partition, sequence, "k=v")
		case 6, 7, 8:
			return p.Add("plain", partition)
		case 9:
			return p.Add("missing", 0)
		case 10:
			return p.AddGroup("pipeline")
		case 11:
			return p.Commit("pipeline", "plain", 0, int64(sequence), "")
		case 12:
			return wire.Committed("pipeline", "plain", 0)
		case 13, 14:
			return p.End(commit)
		}
		req := wire.Init("txn")
		if stranger {
			req.TransactionTimeoutMillis = 1_000_000
		}
		return req
	}
}
