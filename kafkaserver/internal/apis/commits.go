package apis

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/kafkaserver/internal/coordinator"
)

// maxMetadataBytes is Kafka's offset.metadata.max.bytes.
const maxMetadataBytes = 4096

// A commitSet collects a request's commits, which are stored together, and where each one's error goes.
type commitSet struct {
	*call
	commits []offsets.WireCommit
	codes   []*int16
}

func (s *commitSet) add(topic string, number int32, offset int64, epoch int32, metadata *string, code *int16) {
	p, err := s.partition(topic, number)
	if *code = readCode(cmp.Or(s.mayUseGroups(), err)); *code != 0 {
		return
	}
	if s.codes = append(s.codes, code); len(text(metadata)) > maxMetadataBytes {
		*code = kerr.OffsetMetadataTooLarge.Code
		return
	}
	// After a seek, clients commit the leader's epoch. Ours is that of the record before the offset, or 0 if unknown.
	known := int32(0)
	if l, err := currentLeader(p); err == nil && offset > 0 && offset <= l.HighWatermark {
		known = lineage.EpochAt(l.Epochs(), offset-1)
	}
	s.commits = append(s.commits, offsets.WireCommit{Next: p.Key.At(offset, min(max(epoch, 0), known)), Metadata: text(metadata)})
}

func (s *commitSet) store(group string, who coordinator.Committer, in *offsets.WireTransaction) {
	if len(s.codes) == 0 {
		return
	}
	err := s.groups.Commit(s.ctx, group, who, offsets.WireWrite{Commits: s.commits, Transaction: in})
	for _, code := range s.codes {
		*code = cmp.Or(coordinatorCode(err), *code)
	}
}

func (c *call) offsetCommit(req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) {
	defer c.limit(leaderWait)()
	set := commitSet{call: c}
	for _, t := range req.Topics {
		outs := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: outs})
		for i, q := range t.Partitions {
			outs[i].Partition = q.Partition
			set.add(t.Topic, q.Partition, q.Offset, q.LeaderEpoch, q.Metadata, &outs[i].ErrorCode)
		}
	}
	set.store(req.Group, coordinator.Committer{Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation}, nil)
}

func (c *call) offsetFetch(req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	defer c.limit(leaderWait)()
	stale := c.groups.Refresh(c.ctx)
	if !c.takeTurn() {
		return
	}
	if req.Version < 8 {
		resp.Topics, resp.ErrorCode = c.commitsOf(req.Group, req.Topics, req.RequireStable, stale)
		return
	}
	groups, _ := distinct(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	for _, g := range groups {
		var asked []kmsg.OffsetFetchRequestTopic
		if g.Topics != nil {
			asked = []kmsg.OffsetFetchRequestTopic{}
		}
		for _, t := range g.Topics {
			asked = append(asked, kmsg.OffsetFetchRequestTopic{Topic: t.Topic, Partitions: t.Partitions})
		}
		topics, code := c.commitsOf(g.Group, asked, req.RequireStable, stale)
		out := kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: code}
		for _, t := range topics {
			outs := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				outs.Partitions = append(outs.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(p))
			}
			out.Topics = append(out.Topics, outs)
		}
		resp.Groups = append(resp.Groups, out)
	}
}

// commitsOf lists all that a group has if asked is nil. An error is also given for each partition, for version 1.
func (c *call) commitsOf(group string, asked []kmsg.OffsetFetchRequestTopic, stable bool, err error) (topics []kmsg.OffsetFetchResponseTopic, code int16) {
	var view offsets.WireView
	if err == nil {
		view, err = c.groups.Commits(c.ctx, group)
	}
	if asked == nil {
		asked = byTopic(slices.SortedFunc(maps.Keys(view.Commits), topicpart.Key.Compare))
	}
	answered := map[topicpart.Key]bool{}
	for _, t := range asked {
		outs := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, number := range t.Partitions {
			out := kmsg.OffsetFetchResponseTopicPartition{Partition: number, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: coordinatorCode(err)}
			if p, missing := c.partition(t.Topic, number); missing == nil {
				if answered[p.Key] {
					continue
				}
				answered[p.Key] = true
				if commit, ok := view.Commits[p.Key]; stable && view.Pending[p.Key] {
					out.ErrorCode = kerr.UnstableOffsetCommit.Code
				} else if ok {
					out.Offset, out.LeaderEpoch, out.Metadata = commit.Next.Offset, cmp.Or(commit.Next.Epoch, -1), &commit.Metadata
				}
			}
			outs.Partitions = append(outs.Partitions, out)
		}
		topics = append(topics, outs)
	}
	return topics, coordinatorCode(err)
}

func byTopic(sorted []topicpart.Key) (topics []kmsg.OffsetFetchRequestTopic) {
	for _, key := range sorted {
		if len(topics) == 0 || topics[len(topics)-1].Topic != key.Topic {
			topics = append(topics, kmsg.OffsetFetchRequestTopic{Topic: key.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, int32(key.Partition))
	}
	return topics
}

func (c *call) offsetDelete(req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse) {
	defer c.limit(leaderWait)()
	err := c.mayUseGroups()
	if err == nil {
		err = c.groups.Uncommit(c.ctx, req.Group, func(subscribed func(topic string) bool) (gone []offsets.WireCommit) {
			for _, t := range req.Topics {
				outs := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
				for _, q := range t.Partitions {
					p, err := c.partition(t.Topic, q.Partition)
					if err == nil && subscribed(t.Topic) {
						err = kerr.GroupSubscribedToTopic
					} else if err == nil {
						gone = append(gone, offsets.WireCommit{Next: p.Key.At(-1, 0)})
					}
					outs.Partitions = append(outs.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: q.Partition, ErrorCode: readCode(err)})
				}
				resp.Topics = append(resp.Topics, outs)
			}
			return gone
		})
	}
	if resp.ErrorCode = coordinatorCode(err); err != nil {
		resp.Topics = nil
	}
}
