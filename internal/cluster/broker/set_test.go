package broker

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/registry"
)

// Credit that a write took between the two steps would outlast the change, and not count the new settings or replicas.
func TestApplyShowsNewMetadataBeforeItRevokesTheBudgetsCredit(t *testing.T) {
	viewAt := func(version int32) *registry.View {
		topic := &registry.Topic{Name: "a", ID: 1, Partitions: []*election.Partition{{Version: version}}}
		return &registry.View{Topics: map[string]*registry.Topic{"a": topic}}
	}
	entered, leave := make(chan struct{}), make(chan struct{})
	snapshot := func() budget.Snapshot {
		close(entered)
		<-leave
		return budget.Snapshot{}
	}
	s := &Set{Config: Config{Budget: budget.New(1<<30, snapshot, func() int64 { return 0 })}}
	s.OnApply = func(map[string][]*Partition) {}
	s.topics.Store(&map[string][]*Partition{})
	s.Apply(viewAt(1))

	var calls sync.WaitGroup
	defer calls.Wait()
	defer close(leave)
	calls.Go(func() { s.Budget.RoomToClean() }) // while it takes a Snapshot, nothing can revoke
	<-entered
	calls.Go(func() { s.Apply(viewAt(2)) })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for s.Partitions("a")[0].State().Version != 2 {
		if ctx.Err() != nil {
			t.Fatal("Apply waits to revoke the credit, and a Snapshot would still see the old metadata")
		}
		runtime.Gosched()
	}
}

// Clean-up must know which groups a partition waits for before its first run, or it could miss their last commit.
func TestOnApplyComesBeforeAnyBrokerIsTold(t *testing.T) {
	s := &Set{running: make([]atomic.Pointer[Broker], 1)}
	s.topics.Store(&map[string][]*Partition{})
	b := newBroker(s, 0)
	b.cancel() // so that it starts no worker
	s.running[0].Store(b)
	partitions, folders := -1, -1
	s.OnApply = func(topics map[string][]*Partition) { partitions, folders = len(topics["a"]), len(b.folders) }

	topic := &registry.Topic{Name: "a", ID: 1, Partitions: []*election.Partition{{Replicas: []int{0}}}}
	s.Apply(&registry.View{Topics: map[string]*registry.Topic{"a": topic}})
	require.Equal(t, 1, partitions)
	require.Zero(t, folders)
	require.Len(t, b.folders, 1)
}
