package transport

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/partlog/partlog/kafkaserver/internal/wiretest"
)

// echo answers with the request, once that has been "login".
type echo struct{ in bool }

func (e *echo) LoggedIn() bool    { return e.in }
func (*echo) MaxBytes([]byte) int { return 1000 }

func (e *echo) Handle(_ context.Context, x *Exchange) error {
	if string(x.Request) == "panic" {
		panic("as asked")
	}
	e.in = e.in || string(x.Request) == "login"
	x.Response = append(x.Response, x.Request...)
	return nil
}

type rig struct {
	*testing.T
	pipes *wiretest.Pipes
}

func run(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		limits, pipes := DefaultLimits(), wiretest.NewPipes()
		limits.Connections, limits.Strangers, limits.FreeBytes, limits.LargeBytes = 4, 2, 16, 100
		limits.RequestMemory, limits.LargeMemory, limits.ResponseMemory = 100, 1000, 1000
		go func() {
			open := func(_, _ net.Addr) Session { return new(echo) }
			if err := Serve(t.Context(), pipes, Config{Limits: limits, Open: open, Logger: slog.New(slog.DiscardHandler)}); err != nil {
				t.Error(err)
			}
		}()
		test(rig{t, pipes})
	})
}

func frame(s string) []byte { return kbin.AppendBytes(nil, []byte(s)) }

func answers(c *wiretest.Client, s string) bool {
	_, _ = c.Write(frame(s)) // the read fails too
	got, _ := c.ReadFrame()
	return string(got) == s
}

func (r rig) member() *wiretest.Client {
	c := r.pipes.Dial(r)
	require.True(r, answers(c, "login"))
	synctest.Wait()
	return c
}

func took(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

func TestConnectionsAreBounded(t *testing.T) {
	run(t, func(r rig) {
		first, _ := r.member(), r.member()
		require.True(r, answers(r.pipes.Dial(r), "hello"))
		require.True(r, answers(r.pipes.Dial(r), "hello"))
		require.False(r, answers(first, "panic"))
		synctest.Wait()
		require.False(r, answers(r.pipes.Dial(r), "hello"), "a third stranger")
		time.Sleep(11 * time.Second)
		r.member()
		r.member()
		r.member()
		require.False(r, answers(r.pipes.Dial(r), "login"), "a fifth connection")
	})
}

func TestIdleAndSlowPeersAreDropped(t *testing.T) {
	run(t, func(r rig) {
		stranger := r.pipes.Dial(r)
		require.Equal(r, 12*time.Second, took(func() {
			for answers(stranger, "hello") {
				time.Sleep(3 * time.Second)
			}
		}))
		idle := r.member()
		require.Equal(r, 10*time.Minute, took(func() { _, _ = idle.ReadFrame() }))
		slow := r.member()
		_, _ = slow.Write(frame("hello")[:6])
		require.Equal(r, time.Minute, took(func() { _, _ = slow.ReadFrame() }))
	})
}

func TestMemoryIsSharedAndAStalledPeerLosesItsPart(t *testing.T) {
	large, ordinary := strings.Repeat("x", 900), strings.Repeat("x", 90)
	run(t, func(r rig) {
		claims, stalls, works := r.member(), r.member(), r.member()
		_, _ = claims.Write(frame(large)[:8])
		require.Zero(r, took(func() { require.True(r, answers(works, large)) }), "a size alone holds nothing")
		_, _ = stalls.Write(frame(large)[:500])
		require.Zero(r, took(func() { require.True(r, answers(works, ordinary)) }))
		require.Equal(r, 5*time.Second, took(func() { require.True(r, answers(works, large)) }))
		require.False(r, answers(stalls, "hello"))
	})
	run(t, func(r rig) {
		lazy, works := r.member(), r.member()
		_, _ = lazy.Write(frame(large))
		time.Sleep(time.Minute)
		got, err := lazy.ReadFrame()
		require.NoError(r, err, "nobody wanted its memory")
		require.Equal(r, large, string(got))
		_, _ = lazy.Write(frame(large))
		synctest.Wait()
		require.Equal(r, 5*time.Second, took(func() { require.True(r, answers(works, large)) }))
		require.False(r, answers(lazy, "hello"))
	})
}
