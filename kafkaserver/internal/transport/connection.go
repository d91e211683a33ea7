package transport

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"time"
)

const sizeBytes = 4

// errGone marks an end that is the peer's doing, and no news.
var errGone = errors.New("the peer has gone")

type connection struct {
	*server
	socket   net.Conn
	stream   net.Conn // the socket, or TLS on it
	in       *bufio.Reader
	session  Session
	stranger bool // it still has the one deadline for its handshake and login
}

func (c *connection) run(ctx context.Context) {
	defer c.socket.Close()
	defer c.connections.Add(-1)
	defer c.welcome()
	defer context.AfterFunc(ctx, func() { _ = c.socket.Close() })()
	defer func() {
		if p := recover(); p != nil {
			c.Logger.Error("a Kafka request panicked", "client", c.socket.RemoteAddr(), "panic", p, "stack", string(debug.Stack()))
		}
	}()
	if err := c.converse(ctx); ctx.Err() == nil && !errors.Is(err, errGone) && !errors.Is(err, io.EOF) {
		c.warn("closed a connection", c.socket, "error", err)
	}
}

func (c *connection) welcome() {
	if c.stranger {
		c.stranger = false
		c.strangers.Add(-1)
	}
}

func (c *connection) converse(ctx context.Context) error {
	_ = c.socket.SetDeadline(time.Now().Add(c.Login)) // it fails only on a closed socket, as the next read will
	if c.TLS != nil {
		secured := tls.Server(c.socket, c.TLS)
		if err := secured.HandshakeContext(ctx); err != nil {
			return err
		}
		c.stream = secured
	}
	c.in = bufio.NewReaderSize(c.stream, c.FreeBytes)
	for {
		if c.session.LoggedIn() {
			c.welcome()
		}
		if err := c.exchange(ctx); err != nil {
			return err
		}
	}
}

func (c *connection) allow(d time.Duration) {
	if !c.stranger {
		_ = c.socket.SetDeadline(time.Now().Add(d))
	}
}

func (c *connection) exchange(ctx context.Context) error {
	x := Exchange{Response: c.buffers.take(512)[:sizeBytes], server: c.server}
	defer x.Keep(0)
	err := c.handleNext(ctx, &x)
	if len(x.Response) > sizeBytes || x.AnswerEmpty {
		if failed := c.send(ctx, &x); err == nil {
			err = failed
		}
	}
	c.buffers.keep(x.Response)
	return err
}

func (c *connection) handleNext(ctx context.Context, x *Exchange) error {
	size, err := c.nextSize()
	if err != nil {
		return err
	}
	defer x.ReleaseRequest()
	if size > c.FreeBytes {
		from := c.requests
		if size > c.LargeBytes {
			from = c.large
		}
		if x.held, err = from.reserve(ctx, size); err != nil {
			return err
		}
		c.allow(c.Request)
	}
	x.Request = c.buffers.take(size)
	if err := c.transfer(x.held, func() (int, error) { return io.ReadFull(c.in, x.Request) }); err != nil {
		return err
	}
	return c.session.Handle(ctx, x)
}

// nextSize also waits for the request's first FreeBytes, so that a size alone reserves nothing.
func (c *connection) nextSize() (int, error) {
	c.allow(c.Idle)
	if _, err := c.in.Peek(1); err != nil {
		return 0, errGone
	}
	c.allow(c.Request)
	prefix, err := c.in.Peek(sizeBytes)
	if err != nil {
		return 0, err
	}
	size := int(int32(binary.BigEndian.Uint32(prefix)))
	_, _ = c.in.Discard(sizeBytes) // they are buffered
	head, err := c.in.Peek(min(max(size, 0), HeadBytes))
	if err != nil {
		return 0, err
	}
	if limit := c.session.MaxBytes(head); size < 0 || size > limit {
		return 0, fmt.Errorf("a request of %d bytes, where the limit is %d; does the client speak Kafka's protocol, and agree about TLS?", size, limit)
	}
	_, err = c.in.Peek(min(size, c.FreeBytes))
	return size, err
}

func (c *connection) send(ctx context.Context, x *Exchange) error {
	if err := x.CoverResponse(ctx); err != nil {
		return err
	}
	binary.BigEndian.PutUint32(x.Response, uint32(len(x.Response)-sizeBytes))
	c.allow(c.Idle)
	if err := c.transfer(x.reserved, func() (int, error) { return c.stream.Write(x.Response) }); err != nil {
		return errors.Join(errGone, err)
	}
	return nil
}

// transfer cuts off a slow peer only if others wait for its memory. Some clients rightly read a response as slowly as
// their application takes the records.
func (c *connection) transfer(held reservation, move func() (int, error)) error {
	if held.bytes > 0 {
		done := make(chan struct{})
		defer close(done)
		defer time.AfterFunc(c.Patience, func() { c.cutOffIfWanted(held.pool, done) }).Stop()
	}
	_, err := move()
	return err
}

func (c *connection) cutOffIfWanted(p *pool, done <-chan struct{}) {
	for p.waiting.Load() == 0 {
		select {
		case <-done:
			return
		case <-time.After(c.Patience):
		}
	}
	c.warn("cut off a slow client, whose memory others need", c.socket)
	_ = c.socket.Close()
}
