package clustertest

import (
	"context"
	"sync"

	"github.com/partlog/partlog/replica"
)

// A Switchboard holds the requests and replies of the followers that are unplugged.
type Switchboard struct {
	mu        sync.Mutex
	unplugged map[int]chan struct{}
}

func (s *Switchboard) Set(follower int, unplugged bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unplugged == nil {
		s.unplugged = map[int]chan struct{}{}
	}
	if unplugged {
		s.unplugged[follower] = make(chan struct{})
	} else {
		close(s.unplugged[follower])
		delete(s.unplugged, follower)
	}
}

func (s *Switchboard) pass(ctx context.Context, follower int) error {
	s.mu.Lock()
	plugged := s.unplugged[follower]
	s.mu.Unlock()
	if plugged != nil {
		select {
		case <-plugged:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (s *Switchboard) Fetch(ctx context.Context, leader replica.Source, r replica.FetchRequest) (replica.FetchReply, error) {
	if err := s.pass(ctx, r.Follower); err != nil {
		return replica.FetchReply{}, err
	}
	reply, err := leader.Fetch(ctx, r)
	if err == nil {
		err = s.pass(ctx, r.Follower)
	}
	return reply, err
}
