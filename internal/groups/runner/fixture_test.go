package runner

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/partlog/partlog/record"
)

// fakeSource has partitions numbered from 0, and each one's lease is its number.
type fakeSource struct {
	lengths []int
	key     func(offset int) []byte // nil: nil keys
	value   []byte

	mu        sync.Mutex
	lanes     []*Lane
	pushed    int
	committed map[int64]int64
	letters   []record.Record
	onCommit  func(context.Context) error
	onLetter  func() error
}

func keysModulo(n int) func(int) []byte {
	keys := make([][]byte, n)
	for i := range keys {
		keys[i] = []byte(strconv.Itoa(i))
	}
	return func(offset int) []byte { return keys[offset%n] }
}

func (s *fakeSource) Fetch(ctx context.Context, r *Runner) error {
	s.mu.Lock()
	s.committed = map[int64]int64{}
	for n := range s.lengths {
		s.lanes = append(s.lanes, r.Open(int64(n), record.Position{Topic: "t", Partition: n}))
	}
	s.mu.Unlock()
	next := make([]int, len(s.lengths))
	records := make([]record.Record, 0, 256)
	for ctx.Err() == nil {
		pushed := 0
		for n, lane := range s.lanes {
			records = records[:min(lane.Room(), s.lengths[n]-next[n], max(1, 256>>(len(s.value)>>10)))]
			for i := range records {
				records[i] = record.Record{Value: s.value, Location: record.Location{Topic: "t", Partition: n, Offset: int64(next[n])}}
				if s.key != nil {
					records[i].Key = s.key(next[n])
				}
				next[n]++
			}
			pushed += lane.Push(records)
		}
		s.mu.Lock()
		s.pushed += pushed
		s.mu.Unlock()
		if pushed == 0 {
			select {
			case <-r.Wake():
			case <-ctx.Done():
			}
		}
	}
	return nil
}

func (s *fakeSource) Commit(ctx context.Context, progress []Progress) error {
	if s.onCommit != nil {
		if err := s.onCommit(ctx); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range progress {
		s.committed[p.Lease] = p.Next.Offset
	}
	return nil
}

func (s *fakeSource) DeadLetter(_ context.Context, letter record.Record) error {
	if s.onLetter != nil {
		if err := s.onLetter(); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.letters = append(s.letters, letter)
	return nil
}

// commit is a partition's commit once everything has come to rest.
func (s *fakeSource) commit(partition int64) int {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return int(s.committed[partition])
}

func named(c Config) Config {
	c.Name, c.Topics = "g", []string{"t"}
	return c
}

// start runs until everything has come to rest. stop ends the run and gives its result.
func start(t *testing.T, c Config, s *fakeSource, h Handler) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- Run(ctx, named(c), s, h) }()
	synctest.Wait()
	return func() error {
		cancel()
		return <-result
	}
}

func isDone(l *Lane) bool {
	synctest.Wait()
	select {
	case <-l.Done():
		return true
	default:
		return false
	}
}
