package sim

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
)

const (
	pipelineRecords = 200
	pipelineKeys    = 12
	poisonEvery     = 37
)

// A pipeline copies the topic "in" to "out" with Emit, while its members and brokers come and go.
type pipeline struct {
	*partlogtest.Cluster
	dice    dice
	began   time.Time
	members sync.WaitGroup
}

func TestPipelineWritesEachOutputOnceAndEachKeyInOrder(t *testing.T) {
	for n := range uint64(max(*seedCount/3, 1)) {
		seed := startingSeed() + n
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := &pipeline{Cluster: partlogtest.New(t, partlog.Options{Brokers: 3}), dice: newDice(seed, 3), began: time.Now()}
				p.fill(t)
				for range 25 {
					p.join(t, p.dice.between(time.Millisecond, 20*time.Second))
					p.disturb()
				}
				p.members.Wait()
				p.join(t, time.Hour)
				p.members.Wait()
				p.check(t)
			})
		})
	}
}

func (p *pipeline) fill(t *testing.T) {
	lazyOrNot := pick(p.dice, partlog.SyncAlways(), partlog.SyncNever())
	clustertest.EnsureTopic(t, p, "out", partlog.TopicConfig{Partitions: 2, Replicas: 3, Sync: lazyOrNot})
	records := make([]partlog.Record, pipelineRecords)
	for id := range records {
		records[id] = partlog.Record{Key: fmt.Append(nil, id%pipelineKeys), Value: fmt.Append(nil, id)}
	}
	_, err := clustertest.EnsureTopic(t, p, "in", partlog.TopicConfig{Partitions: 3, Replicas: 3}).Produce(t.Context(), records...)
	require.NoError(t, err)
}

func (p *pipeline) join(t *testing.T, stay time.Duration) {
	c, g := p.Cluster, partlog.GroupConfig{
		Name: "copier", Topics: []string{"in"}, Workers: pick(p.dice, 1, 4), DeadLetter: "dead",
		DurableRetries: p.dice.oneIn(2), Drain: pick(p.dice, 300*time.Millisecond, 5*time.Second),
	}
	p.members.Go(func() {
		ctx, cancel := context.WithTimeout(t.Context(), stay)
		defer cancel()
		if err := c.Consume(ctx, g, p.handle); stay == time.Hour { // the faults explain any other member's error
			assert.NoError(t, err)
		}
	})
}

func (p *pipeline) handle(ctx context.Context, r partlog.Record) error {
	id, err := strconv.Atoi(string(r.Value))
	if err == nil {
		err = partlog.Emit(ctx, "out", partlog.Record{Key: r.Key, Value: r.Value})
	}
	nap(ctx, time.Duration(id%7)*100*time.Millisecond)
	switch due := p.began.Add(time.Duration(id) * time.Second / 3); {
	case err != nil:
		return err
	case id%poisonEvery == 0:
		return partlog.Permanent(errHandler)
	case id%5 == 0 && time.Now().Before(due):
		return partlog.Later(due)
	case id%11 == 0 && partlog.Attempt(ctx) == 1:
		return errHandler
	}
	return nil
}

func (p *pipeline) disturb() {
	pause := func() { time.Sleep(p.dice.between(time.Millisecond, 4*time.Second)) }
	pause()
	switch broker := p.dice.IntN(3); p.dice.IntN(5) {
	case 0:
		p.Crash(broker)
		pause()
		p.Restart(broker)
	case 1:
		resume := p.Stall(broker)
		pause()
		resume()
	case 2: // with transactions half written
		p.Stall(broker)
		pause()
		p.Cluster = p.PowerCut()
	case 3:
		p.Cluster = p.PowerCut()
	default:
		p.LoseNextAck("out")
	}
}

func (p *pipeline) check(t *testing.T) {
	want, got := map[string][]string{}, map[string][]string{}
	for id := range pipelineRecords {
		queue := fmt.Sprint(map[bool]string{false: "out ", true: "dead "}[id%poisonEvery == 0], id%pipelineKeys)
		want[queue] = append(want[queue], strconv.Itoa(id))
	}
	for _, topic := range []string{"out", "dead"} {
		records, err := collect(clustertest.Must(p.Topic(topic)).Read(t.Context(), partlog.Earliest()))
		require.NoError(t, err)
		for _, r := range records {
			queue := topic + " " + string(r.Key)
			got[queue] = append(got[queue], string(r.Value))
		}
	}
	require.Equal(t, want, got)
}
