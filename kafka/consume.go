package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/internal/topicpart"
)

const (
	defaultDrain = 30 * time.Second
	// rebalanceMargin is the time that a member has to rejoin after it has drained.
	rebalanceMargin = 30 * time.Second
	leaveTimeout    = 5 * time.Second
)

// Consume is [partlog.Cluster.Consume] in one of Kafka's groups, with the same workers, retries, dead letters and
// draining. It sees only committed transactions, and rides out brokers that are down. Kafka stores only the commit, so
// waiting records stay in memory, no record runs more than 10,000 past one, and DurableRetries is errors.ErrUnsupported.
//
// When ctx ends, Consume stops fetching, lets handlers finish, commits and returns nil.
func (c *Client) Consume(ctx context.Context, g partlog.GroupConfig, h partlog.Handler) error {
	run := runner.Config{
		Name: g.Name, Topics: g.Topics, Workers: g.Workers, MaxAttempts: g.MaxAttempts, Backoff: g.Backoff,
		DeadLetter: g.DeadLetter, Drain: g.Drain, Closed: c.life.Done(), Logger: c.logger, DurableRetries: g.DurableRetries,
	}
	if err := errors.Join(run.Validate(runner.Handler(h)), checkNames(g)); err != nil {
		return err
	}
	_, end, err := c.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	m := &member{client: c, group: g, logger: run.Logger, claims: map[topicpart.Key]*claim{}, byLease: map[int64]*claim{}}
	defer m.leave()
	return runner.Run(ctx, run, m, runner.Handler(h))
}

func checkNames(g partlog.GroupConfig) error {
	for _, topic := range g.Topics {
		if err := registry.CheckName(topic); err != nil {
			return fmt.Errorf("group %q: %w: %w", g.Name, partlog.ErrNotFound, err)
		}
	}
	if err := registry.CheckName(g.DeadLetter); err != nil && g.DeadLetter != "" {
		return fmt.Errorf("group %q: DeadLetter: %w", g.Name, err)
	}
	return nil
}

// Fetch implements [runner.Source].
func (m *member) Fetch(ctx context.Context, r *runner.Runner) error {
	m.runner = r
	err := persist(ctx, m.warn, func() (err error) {
		if err = m.client.reach(ctx, m.warn); err == nil {
			m.starts, err = m.client.prepare(ctx, m.group)
		}
		return err
	})
	if err == nil {
		err = m.join()
	}
	if err == nil {
		ctx, cancel := context.WithCancel(ctx)
		var refiller sync.WaitGroup
		refiller.Go(func() { m.refill(ctx) })
		for err == nil && ctx.Err() == nil {
			err = m.poll(ctx)
		}
		cancel()
		refiller.Wait()
	}
	if err != nil {
		return fmt.Errorf("group %q: %w", m.group.Name, err)
	}
	return nil
}

func (m *member) warn(err error) {
	m.logger.Warn("Kafka failed, and will be tried again", "group", m.group.Name, "error", err)
}

func (m *member) join() (err error) {
	// The connections outlive the call's context, for the last commit.
	var life context.Context
	life, m.hangUp = context.WithCancel(context.Background())
	rebalance, _ := m.client.shared.OptValue(kgo.RebalanceTimeout).(time.Duration)
	m.session, m.endSession = context.WithCancel(life)
	m.mu.Lock() // the callbacks must see the client
	defer m.mu.Unlock()
	m.kafka, err = m.client.connect(
		kgo.WithContext(life), kgo.ConsumerGroup(m.group.Name), kgo.ConsumeTopics(m.group.Topics...),
		kgo.RebalanceTimeout(max(rebalance, min(cmp.Or(m.group.Drain, defaultDrain), 24*time.Hour)+rebalanceMargin)),
		kgo.DisableAutoCommit(), kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		// The markers are kept so that a commit can pass the end of a transaction.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.OnOffsetsFetched(allFetched), kgo.AdjustFetchOffsetsFn(m.assigned),
		kgo.OnPartitionsRevoked(m.revoked), kgo.OnPartitionsLost(m.lost),
	)
	if err != nil {
		return fmt.Errorf("%w: %w", partlog.ErrInvalid, err)
	}
	return nil
}

// leave hands the partitions on at once. If Kafka cannot be told, they move when the session times out.
func (m *member) leave() {
	if m.hangUp == nil {
		return
	}
	if m.kafka != nil {
		defer m.kafka.Close()
		ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
		defer cancel()
		if err := m.kafka.LeaveGroupContext(ctx); err != nil {
			m.logger.Warn("could not leave the group", "group", m.group.Name, "error", err)
		}
	}
	m.hangUp()
}

// poll hands one fetch to the claims.
func (m *member) poll(ctx context.Context) error {
	waiting, interrupt := context.WithCancel(ctx)
	defer interrupt()
	this := &activePoll{interrupt, make(chan struct{})}
	m.lastPoll.Store(this)
	fetches := m.kafka.PollFetches(waiting)

	// Errors are tied to their claims now, but handled after the poll is done, so that OnGap holds up no rebalance.
	type failure struct {
		claim *claim
		kgo.FetchError
	}
	var failures []failure
	m.mu.Lock()
	for _, f := range fetches.Errors() {
		c := m.claims[keyOf(f.Topic, f.Partition)]
		if _, lost := errors.AsType[*kgo.ErrDataLoss](f.Err); lost && c != nil {
			c.diverged = true
		}
		if !errors.Is(f.Err, context.Canceled) {
			failures = append(failures, failure{c, f})
		}
	}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if c := m.claims[keyOf(p.Topic, p.Partition)]; c != nil && !c.diverged && len(p.Records) > 0 {
			m.receive(c, p.Records)
		}
	})
	m.mu.Unlock()
	close(this.done)

	for _, f := range failures {
		if err := m.fetchFailed(ctx, f.claim, f.FetchError); err != nil {
			return err
		}
	}
	return nil
}

// DeadLetter implements [runner.Source].
func (m *member) DeadLetter(ctx context.Context, letter partlog.Record) error {
	_, err := m.client.Produce(ctx, m.group.DeadLetter, letter)
	if errors.Is(err, partlog.ErrNotFound) {
		if err = m.client.ensureDeadLetter(ctx, m.group.DeadLetter); err == nil {
			return errors.New("its topic had been deleted, and has been created again")
		}
	}
	if lasting(err) {
		return runner.Permanent(err)
	}
	return err
}
