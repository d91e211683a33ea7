package budget

// letterBytes is the most that a dead letter adds to its record: its headers, with the error's text.
const letterBytes = 5 << 10

// ExpectDraining says that a group must write to a topic to get past its records. From now on more is kept back for
// such writes, and the topic can be created even on a full budget.
func (b *Budget) ExpectDraining(topic string) {
	if b == nil {
		return
	}
	if !b.drainsInto(topic) { // each Emit comes here
		b.drainTopics.Store(topic, struct{}{})
	}
	if !b.draining.Load() && !b.draining.Swap(true) {
		b.revoke()
	}
}

func (b *Budget) drainsInto(topic string) bool {
	_, ok := b.drainTopics.Load(topic)
	return ok
}

// forDraining is the room for a dead-letter topic and what is written to it before space returns, which is by whole
// segments. While no group has said that it writes, it is only enough for one that starts after the budget has filled.
func (s Snapshot) forDraining(limit int64) int64 {
	var segments, largest int64 // one of each partition, and the largest record as far as is known
	for _, p := range s.Partitions {
		if p.Internal || !p.Queue && !s.Draining {
			continue
		}
		segments += p.SegmentBytes
		if !p.Queue {
			continue
		}
		if s.Draining {
			largest = max(largest, p.SegmentBytes)
		}
		for _, r := range p.Replicas {
			for _, info := range r.Segments {
				largest = max(largest, info.Bytes/max(info.Next-info.Base, 1))
			}
		}
	}
	if segments == 0 {
		return 0
	}
	share, replicas := limit/32, int64(min(s.Brokers, 3)) // as a topic has by default
	if s.Draining {
		share = limit / SegmentsPerLimit
	}
	var topic tally
	if topic.addUnopened(replicas, 0); limit >= smallLimit {
		topic.owed += topic.files * blockBytes
	}
	oneLetter := replicas * (largest + largest/indexShare + letterBytes)
	return min(topic.owed+max(min(replicas*segments, share), oneLetter), limit/4)
}
