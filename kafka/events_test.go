package kafka

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/wake"
)

// poll asks a broker until it agrees, where it offers no event to wait for.
func poll(t testing.TB, what string, done func(context.Context) bool) {
	t.Helper()
	for ctx := patient(t); !done(ctx); {
		require.NoError(t, wake.Sleep(ctx, 20*time.Millisecond), "waiting until %s", what)
	}
}

// A bell rings after each change of something. One goroutine at a time may wait for it.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() { wake.Offer(b) }

func (b bell) await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for late := patient(t).Done(); !done(); {
		select {
		case <-b:
		case <-late:
			require.FailNow(t, "waiting until "+what)
		}
	}
}

// A commitHook rings when a broker has answered a commit.
type commitHook struct{ bell }

func (h commitHook) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.OffsetCommit.Int16() {
		h.ring()
	}
}

// A pollHook rings when a group's member has handed out a fetch, and asks for the next.
type pollHook struct {
	bell
	client atomic.Pointer[kgo.Client]
	polled atomic.Bool
}

func (h *pollHook) OnNewClient(c *kgo.Client) {
	if c.OptValue(kgo.ConsumerGroup) != "" {
		h.client.Store(c)
	}
}

func (h *pollHook) OnPollStart(ctx context.Context) {
	if ctx != nil { // a client that closes polls with none
		h.polled.Store(true)
		h.ring()
	}
}

// member returns the member's client once it has polled: OnNewClient comes before it is ready for calls.
func (h *pollHook) member(t *testing.T) *kgo.Client {
	h.await(t, "the member polls", h.polled.Load)
	return h.client.Load()
}

// A queueHook tells of each record that has joined its partition's queue. BufferedProduceRecords counts it sooner.
type queueHook chan bool

func (h queueHook) OnProduceRecordPartitioned(*kgo.Record, int32) { h <- true }

// A dialHook tells of connections that fail, and drops what nobody waits for.
type dialHook chan struct{}

func (h dialHook) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err != nil {
		wake.Offer(h)
	}
}

// A logText rings at each write.
type logText struct {
	bell
	mu   sync.Mutex
	text strings.Builder
}

func newLogText() *logText { return &logText{bell: newBell()} }

func (l *logText) Write(p []byte) (int, error) {
	defer l.ring()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
