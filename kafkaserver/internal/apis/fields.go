package apis

import (
	"context"
	"slices"
	"time"
)

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

// distinct drops repeats in place, and says which keys had them. A short request that names one thing many times must
// not cause a huge response.
func distinct[T any, K comparable](items []T, key func(T) K) (kept []T, repeated map[K]bool) {
	repeated = map[K]bool{}
	return slices.DeleteFunc(items, func(item T) bool {
		_, seen := repeated[key(item)]
		repeated[key(item)] = seen
		return seen
	}), repeated
}

func itself[T any](v T) T { return v }

// leaderWait is how long a request that has no timeout of its own waits for partitions' leaders.
const leaderWait = 10 * time.Second

// limit bounds the rest of a call.
func (c *call) limit(d time.Duration) (release context.CancelFunc) {
	c.ctx, release = context.WithTimeout(c.ctx, d)
	return release
}

// within is limit for a request's own timeout. Some clients send 0, to say that they need not wait.
func (c *call) within(timeout int32) (release context.CancelFunc) {
	return c.limit(min(max(millis(timeout), leaderWait), 5*time.Minute))
}
