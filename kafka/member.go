package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/internal/topicpart"
)

const (
	// backlogBytes is how much may wait for room in the lanes before partitions are paused. A pause makes franz-go
	// drop what it has fetched, so it is kept for handlers that really are behind.
	backlogBytes = 32 << 20
	pushRecords  = 512 // one push holds the runner's lock
)

// A member is one call of Consume in a Kafka group: the source of a runner's records.
type member struct {
	client *Client
	group  partlog.GroupConfig
	logger *slog.Logger

	// These are set before the member joins.
	runner *runner.Runner
	starts map[topicpart.Key]int64
	kafka  *kgo.Client
	hangUp context.CancelFunc

	lastPoll   atomic.Pointer[activePoll]
	lastCommit time.Time // used only by Commit

	mu         sync.Mutex
	claims     map[topicpart.Key]*claim
	byLease    map[int64]*claim
	leases     int64
	backlog    int64           // bytes, over all claims
	session    context.Context // ends when the member is thrown out of the group
	endSession context.CancelFunc
}

// An activePoll is one call of PollFetches, until its records have reached the claims.
type activePoll struct {
	interrupt context.CancelFunc
	done      chan struct{}
}

// A claim is a partition that the member owns. Going back over a gap replaces it with a new one.
type claim struct {
	topicpart.Key
	lease   int64
	lane    *runner.Lane
	backlog []partlog.Record
	next    partlog.Position // the position after all that has been fetched
	paused  bool
	revoked bool
	// diverged is set when franz-go has found the log truncated. It resets its own position and fetches on, so the
	// claim drops its records from then on.
	diverged bool
}

// allFetched has the member join again if a partition's commit could not be fetched. franz-go would go on without
// that partition, and nobody would read it.
func allFetched(_ context.Context, _ *kgo.Client, reply *kmsg.OffsetFetchResponse) error {
	for _, g := range reply.Groups {
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return fmt.Errorf("%s: %w", keyOf(t.Topic, p.Partition), err)
				}
			}
		}
	}
	return nil
}

// assigned opens the partitions that the member has gained, before franz-go fetches from them.
func (m *member) assigned(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	// A poll that is under way may hold records from an earlier ownership, which must not reach the new claims.
	if r := m.lastPoll.Load(); r != nil {
		r.interrupt()
		<-r.done
	}
	for topic, partitions := range offsets {
		var firsts map[topicpart.Key]int64
		for n, offset := range partitions {
			p, commit := keyOf(topic, n), offset.EpochOffset()
			from := partlog.Position{Topic: topic, Partition: int(n), Offset: commit.Offset, Epoch: commit.Epoch}
			if start, ok := m.starts[p]; ok && commit.Offset < 0 {
				from = p.At(start, noEpoch)
			} else if commit.Offset < 0 { // the partition is newer than the group
				if firsts == nil {
					var err error
					if firsts, err = listed(m.client.admin.ListStartOffsets(ctx, topic)); err != nil {
						return nil, err
					}
				}
				from = p.At(firsts[p], noEpoch)
			}
			m.mu.Lock()
			if c := m.claims[p]; c != nil { // franz-go was interrupted, and asks again
				from = c.next
			} else {
				m.open(from, commit.Offset < 0)
			}
			m.mu.Unlock()
			partitions[n] = kgo.NewOffset().At(from.Offset).WithEpoch(from.Epoch)
		}
	}
	return offsets, nil
}

// open makes a claim. With store set, its position is committed even if no record follows.
func (m *member) open(from partlog.Position, store bool) {
	m.leases++
	c := &claim{Key: topicpart.Of(from), lease: m.leases, next: from}
	if store {
		from.Offset = -1
	}
	c.lane = m.runner.Open(c.lease, from)
	c.lane.Skip(c.next)
	m.claims[c.Key], m.byLease[c.lease] = c, c
}

// revoked holds the rebalance until the partitions' handlers have finished and their work is committed.
func (m *member) revoked(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	var leaving []*claim
	m.mu.Lock()
	for topic, numbers := range partitions {
		for _, n := range numbers {
			if c := m.claims[keyOf(topic, n)]; c != nil {
				c.revoked, leaving = true, append(leaving, c)
				c.lane.Revoke()
			}
		}
	}
	m.mu.Unlock()
	for _, c := range leaving {
		<-c.lane.Done()
		m.mu.Lock()
		m.drop(c)
		m.mu.Unlock()
	}
}

// lost gives up every partition. A commit that is under way must not go out under the next membership.
func (m *member) lost(ctx context.Context, _ *kgo.Client, _ map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.endSession()
	m.session, m.endSession = context.WithCancel(ctx)
	for _, c := range m.claims {
		m.drop(c)
	}
}

func (m *member) drop(c *claim) {
	c.lane.Abandon()
	m.consumed(c, len(c.backlog))
	m.pause(c, false)
	delete(m.claims, c.Key)
	delete(m.byLease, c.lease)
}

func (m *member) receive(c *claim, records []*kgo.Record) {
	c.backlog = slices.Grow(c.backlog, len(records))
	for _, in := range records {
		if !in.Attrs.IsControl() {
			c.backlog = append(c.backlog, fromKafka(in))
			m.backlog += weight(&c.backlog[len(c.backlog)-1])
		}
		c.next.Offset, c.next.Epoch = in.Offset+1, in.LeaderEpoch
	}
	m.push(c)
}

// push moves a claim's backlog into its lane, as far as there is room.
func (m *member) push(c *claim) {
	for len(c.backlog) > 0 {
		room := min(c.lane.Room(), len(c.backlog), pushRecords)
		if room == 0 {
			m.pause(c, m.backlog > backlogBytes || c.paused && m.backlog > backlogBytes/2)
			return
		}
		m.consumed(c, c.lane.Push(c.backlog[:room]))
	}
	c.lane.Skip(c.next)
	m.pause(c, false)
}

// consumed takes records off the front of a backlog.
func (m *member) consumed(c *claim, count int) {
	for i := range count {
		m.backlog -= weight(&c.backlog[i])
	}
	clear(c.backlog[:count])
	if c.backlog = c.backlog[count:]; len(c.backlog) == 0 {
		c.backlog = nil
	}
}

func (m *member) pause(c *claim, paused bool) {
	if c.paused == paused {
		return
	}
	c.paused = paused
	if partition := map[string][]int32{c.Topic: {int32(c.Partition)}}; paused {
		m.kafka.PauseFetchPartitions(partition)
	} else {
		m.kafka.ResumeFetchPartitions(partition)
	}
}

// refill pushes the backlogs whenever the lanes have made room.
func (m *member) refill(ctx context.Context) {
	for {
		select {
		case <-m.runner.Wake():
		case <-ctx.Done():
			return
		}
		m.mu.Lock()
		for _, c := range m.claims {
			if len(c.backlog) > 0 {
				m.push(c)
			}
		}
		m.mu.Unlock()
	}
}
