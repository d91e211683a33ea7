package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/topicpart"
)

// silence is how long Kafka may leave records unanswered between two warnings.
const silence = 30 * time.Second

// A run is one poll's records from one partition.
type run struct {
	topicpart.Key
	records []partlog.Record
	done    int   // how many are on Kafka, or dead-lettered
	refusal error // why the next one never will be on Kafka

	// These are for one send.
	sent, acknowledged int
	failure            error
}

func (r *run) unfinished() bool { return r.done < len(r.records) }

func runsOf(records []partlog.Record) []*run {
	pieces := map[topicpart.Key][][]partlog.Record{}
	for len(records) > 0 {
		first, n := &records[0], 1
		for n < len(records) && records[n].Partition == first.Partition && records[n].Topic == first.Topic {
			n++
		}
		p := keyOf(first.Topic, first.Partition)
		pieces[p], records = append(pieces[p], records[:n]), records[n:]
	}
	var runs []*run
	for p, all := range pieces {
		r := &run{Key: p, records: all[0]}
		if len(all) > 1 {
			r.records = slices.Concat(all...)
		}
		runs = append(runs, r)
	}
	return runs
}

// A route leads from a local topic to one on Kafka.
type route struct {
	from *engine.Topic
	to   string
	// windows says how many records of each partition go in one send. 0 is before the first answer, when it is one:
	// until franz-go knows a partition, it can fail a record and still write the next.
	windows   []int
	retention retention
}

// A sender writes runs to Kafka. It has a producer of its own, which sends only when flushed. So a partition's records
// are all buffered before any can fail, and franz-go then fails all that follow, which keeps the order.
type sender struct {
	client   *Client
	logger   *slog.Logger
	routes   map[string]*route
	drain    time.Duration
	producer *kgo.Client
	screen   screen
}

func (s *sender) warn(err error) {
	s.logger.Warn("forwarding to Kafka failed, and will be tried again", "error", err)
}

// connect makes sure that Kafka has each partition.
func (s *sender) connect(ctx context.Context) (err error) {
	s.disconnect()
	if err := s.client.reach(ctx, s.warn); err != nil {
		return err
	}
	for name, r := range s.routes {
		state := r.from.State()
		want := len(state.Partitions)
		have, err := s.client.ensureTopic(ctx, r.to, want, state.Settings)
		switch {
		case err != nil:
			return err
		case have < want:
			return fmt.Errorf("%w: %q has %d partitions, but %q on Kafka has %d", partlog.ErrConfigMismatch, name, want, r.to, have)
		case have > want:
			s.logger.Warn("Kafka's topic has more partitions, so its other producers will place keys elsewhere", "topic", r.to)
		}
		r.windows, r.retention = make([]int, want), s.client.checkSettings(ctx, r.to, state.Settings, s.logger)
	}
	s.producer, err = s.client.newProducer(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing())
	return err
}

func (s *sender) disconnect() {
	if s.producer != nil {
		s.producer.Close()
		s.producer = nil
	}
}

// send moves each run on by what Kafka acknowledges, and finds the records that it refuses.
func (s *sender) send(ctx context.Context, runs []*run) error {
	grown := func(r *run) bool { return r.Partition >= len(s.routes[r.Topic].windows) }
	if s.producer == nil || slices.ContainsFunc(runs, grown) {
		if err := s.connect(ctx); err != nil {
			return err
		}
	}
	var answers sync.WaitGroup
	s.screen.now = time.Now()
	for _, r := range runs {
		s.buffer(r, &answers)
	}
	s.flush(ctx)
	answers.Wait()

	var failure error
	for _, r := range runs {
		if err := s.settle(r); err != nil && !lasting(failure) {
			failure = fmt.Errorf("%s: %w", r.Key, err)
		}
	}
	if failure != nil {
		s.disconnect() // the topic may have been deleted or recreated
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return failure
}

func (s *sender) buffer(r *run, answers *sync.WaitGroup) {
	route := s.routes[r.Topic]
	r.sent, r.acknowledged, r.failure = 0, 0, nil
	if r.refusal != nil {
		return
	}
	waiting := r.records[r.done:]
	waiting = waiting[:min(len(waiting), max(route.windows[r.Partition], 1))]
	limit := s.client.batchBytes(route.to)
	for ; r.sent < len(waiting); r.sent++ {
		if err := s.screen.check(&waiting[r.sent], limit); err != nil {
			if r.sent == 0 {
				r.refusal = err
			}
			break
		}
	}
	route.retention.warnOnce(waiting[:r.sent], s.screen.now)
	answers.Add(r.sent)
	answer := func(_ *kgo.Record, err error) { // franz-go answers one at a time, and in order within a partition
		if r.failure == nil {
			if r.failure = err; err == nil {
				r.acknowledged++
			}
		}
		answers.Done()
	}
	out := make([]kgo.Record, r.sent)
	for i := range out {
		toKafka(&out[i], route.to, &waiting[i])
		out[i].Partition = int32(r.Partition)
		s.producer.Produce(context.Background(), &out[i], answer)
	}
}

// flush returns once each record has its answer. When time is up, closing the producer answers those that are left.
func (s *sender) flush(ctx context.Context) {
	ctx, cancel := outlive(ctx, s.drain)
	defer cancel()
	ctx, release := until(ctx, s.client.life)
	defer release()
	for ctx.Err() == nil {
		while, stop := context.WithTimeout(ctx, silence)
		err := s.producer.Flush(while)
		stop()
		if err == nil {
			return
		}
		s.logger.Warn("Kafka has not answered for forwarded records", "records", s.producer.BufferedProduceRecords())
	}
	s.disconnect()
}

// settle takes in a run's answers. A broker refuses whole batches, so the record to blame is found by halving.
func (s *sender) settle(r *run) error {
	window := &s.routes[r.Topic].windows[r.Partition]
	r.done += r.acknowledged
	switch failed := r.sent - r.acknowledged; {
	case r.sent == 0:
	case failed == 0 && *window == 0:
		*window = pollRecords
	case failed == 0:
		*window = min(2**window, pollRecords)
	case errors.Is(r.failure, kgo.ErrClientClosed):
		return errors.New("no answer came in time")
	case !blamesRecord(r.failure):
		return r.failure
	case r.sent == 1:
		r.refusal = translate(r.failure)
	default:
		*window = max(failed/2, 1)
	}
	return nil
}
