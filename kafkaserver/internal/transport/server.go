// Package transport carries Kafka's frames, each a 4-byte size and that many bytes, and knows nothing of what is in
// them. It bounds the connections, their memory and their time. As on Kafka, a connection has one request at work.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/wake"
)

// Limits are the bounds of one listener.
type Limits struct {
	Connections int64
	Strangers   int64 // of those, how many may be in their TLS handshake or their login

	// A request up to FreeBytes needs no reservation, so heartbeats go on whatever others send. Those over LargeBytes
	// share their own memory, so that they cannot hold up ordinary ones.
	FreeBytes, LargeBytes                      int
	RequestMemory, LargeMemory, ResponseMemory int64

	Login    time.Duration // from the accept
	Idle     time.Duration // between requests, and for a peer to take a response
	Request  time.Duration // for a request to arrive, once it has begun
	Patience time.Duration // for a transfer whose memory others are waiting for
}

// DefaultLimits are those that docs/listener.md gives.
func DefaultLimits() Limits {
	return Limits{
		Connections: 4096, Strangers: 256,
		FreeBytes: 16 << 10, LargeBytes: 2 << 20, RequestMemory: 64 << 20, LargeMemory: 192 << 20, ResponseMemory: 192 << 20,
		Login: 10 * time.Second, Idle: 10 * time.Minute, Request: time.Minute, Patience: 5 * time.Second,
	}
}

// A Session answers one connection's requests.
type Session interface {
	LoggedIn() bool
	// MaxBytes is the limit for a request that begins with head, which has HeadBytes unless the request is shorter.
	MaxBytes(head []byte) int
	// Handle may append a response to the exchange. An error ends the connection, after that response.
	Handle(ctx context.Context, x *Exchange) error
}

// HeadBytes is how much of a request is read before its size is judged.
const HeadBytes = 2

// Config is what Serve needs.
type Config struct {
	Limits
	TLS    *tls.Config
	Open   func(local, remote net.Addr) Session
	Logger *slog.Logger
}

type server struct {
	Config
	requests, large, responses *pool
	buffers                    buffers
	connections, strangers     atomic.Int64
	warnings
}

// Serve returns once ctx has ended or l has failed, and every connection is closed.
func Serve(ctx context.Context, l net.Listener, c Config) error {
	s := &server{Config: c, requests: newPool(c.RequestMemory), large: newPool(c.LargeMemory), responses: newPool(c.ResponseMemory)}
	s.logger = c.Logger
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = l.Close() })
	for failures := 0; ; {
		socket, err := l.Accept()
		switch {
		case err == nil:
			failures = 0
			if c := s.admit(socket); c != nil {
				running.Go(func() { c.run(ctx) })
			}
		case ctx.Err() != nil:
			return nil
		case isTemporary(err):
			s.Logger.Warn("the Kafka listener cannot accept a connection", "error", err)
			_ = wake.Sleep(ctx, wake.Backoff(failures, 5*time.Millisecond, time.Second)) // the next Accept sees ctx's end
			failures++
		default:
			return fmt.Errorf("accept: %w", err)
		}
	}
}

// isTemporary is true when descriptors have run out, for one.
func isTemporary(err error) bool {
	var e interface{ Temporary() bool }
	return errors.As(err, &e) && e.Temporary()
}

func (s *server) admit(socket net.Conn) *connection {
	c := &connection{server: s, socket: socket, stream: socket, session: s.Open(socket.LocalAddr(), socket.RemoteAddr())}
	c.stranger = s.TLS != nil || !c.session.LoggedIn()
	if s.connections.Load() >= s.Connections || c.stranger && s.strangers.Load() >= s.Strangers {
		s.warn("has too many connections, and refused one", socket)
		_ = socket.Close()
		return nil
	}
	if s.connections.Add(1); c.stranger {
		s.strangers.Add(1)
	}
	return c
}
