package runner

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/record"
)

func TestDefaultBackoffDoublesToAMinute(t *testing.T) {
	for attempt, most := range map[int]time.Duration{1: 100 * time.Millisecond, 4: 800 * time.Millisecond, 11: time.Minute, 1 << 30: time.Minute} {
		require.InDelta(t, most*9/10, backoff(attempt), float64(most/10))
	}
}

func TestEveryKindOfFailureIsRetriedAndThenBuried(t *testing.T) {
	for want, fail := range map[string]func() error{
		"bad record":      func() error { return errBad },
		"panic: boom":     func() error { panic("boom") },
		errGoexit.Error(): func() error { runtime.Goexit(); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &fakeSource{lengths: []int{3}, key: keysModulo(3), value: []byte("v")}
			c := Config{MaxAttempts: 3, DeadLetter: "dead", Backoff: func(attempt int, _ error) time.Duration { return time.Duration(attempt) * time.Second }}
			var tries []string
			began := time.Now()
			stop := start(t, c, s, func(ctx context.Context, r record.Record) error {
				tries = append(tries, fmt.Sprint(r.Offset, "#", Attempt(ctx), "@", time.Since(began)))
				if r.Offset == 1 {
					return fail()
				}
				return nil
			})
			time.Sleep(time.Minute)
			require.NoError(t, stop())
			require.Equal(t, []string{"0#1@0s", "1#1@0s", "1#2@1s", "1#3@3s", "2#1@3s"}, tries)
			require.Equal(t, 3, s.commit(0))
			require.Equal(t, []record.Record{{Key: []byte("1"), Value: []byte("v"), Headers: []record.Header{
				{Key: "partlog-topic", Value: []byte("t")},
				{Key: "partlog-partition", Value: []byte("0")},
				{Key: "partlog-offset", Value: []byte("1")},
				{Key: "partlog-attempts", Value: []byte("3")},
				{Key: "partlog-error", Value: []byte(want)},
			}}}, s.letters)
		})
	}
}

func TestRecordThatCannotBeSetAsideEndsTheRunUncommitted(t *testing.T) {
	for want, c := range map[string]Config{
		"offset 4 failed on attempt 2: bad record": {MaxAttempts: 2},
		`"dead" refused it`:                        {MaxAttempts: 1, DeadLetter: "dead"},
		"Backoff":                                  {Backoff: func(int, error) time.Duration { panic("bug") }},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &fakeSource{lengths: []int{9}, onLetter: func() error { return Permanent(record.ErrTooLarge) }}
			require.ErrorContains(t, Run(t.Context(), named(c), s, failAt(4, new(atomic.Int64))), want)
			require.Equal(t, 4, s.commit(0))
		})
	}
}

func TestPassingFaultsOfTheSourceAreRiddenOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healed := time.Now().Add(time.Hour)
		fault := func() error {
			if time.Now().Before(healed) {
				return errors.New("down")
			}
			return nil
		}
		s := &fakeSource{lengths: []int{2}, onLetter: fault, onCommit: func(context.Context) error { return fault() }}
		stop := start(t, Config{DeadLetter: "dead"}, s, func(_ context.Context, r record.Record) error {
			if r.Offset == 1 {
				return fmt.Errorf("wrapped: %w", Permanent(errBad))
			}
			return nil
		})
		time.Sleep(2 * time.Hour)
		require.Equal(t, 2, s.commit(0))
		require.Len(t, s.letters, 1)
		require.NoError(t, stop())
	})
}

func TestLastCommitThatFailsOrHangsIsAnError(t *testing.T) {
	for want, commit := range map[error]func(context.Context) error{
		errBad:                   func(context.Context) error { return errBad },
		context.DeadlineExceeded: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &fakeSource{lengths: []int{1}, onCommit: commit}
			require.ErrorIs(t, start(t, Config{}, s, succeed)(), want)
			require.True(t, isDone(s.lanes[0]))
		})
	}
}

func TestBadConfigIsRefused(t *testing.T) {
	for want, c := range map[string]Config{
		"Name": {}, "Topics": {Name: "g"}, "Workers": named(Config{Workers: -1}), "MaxAttempts": named(Config{MaxAttempts: -1}),
		"Drain": named(Config{Drain: -1}), "DeadLetter": named(Config{DeadLetter: "t"}),
	} {
		err := Run(t.Context(), c, nil, succeed)
		require.ErrorIs(t, err, record.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
	require.ErrorContains(t, Run(t.Context(), named(Config{}), nil, nil), "handler")
}
