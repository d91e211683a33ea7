// Package wiretest is a bare Kafka client for tests: it sends exactly the request that it is given, good or bad.
package wiretest

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Client is one connection.
type Client struct {
	net.Conn
	T testing.TB
}

// On returns a client that the test's end closes.
func On(t testing.TB, conn net.Conn) *Client {
	t.Cleanup(func() { _ = conn.Close() })
	return &Client{conn, t}
}

// Dial connects over TCP.
func Dial(t testing.TB, addr string) *Client {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	return On(t, conn)
}

// Frame encodes a request, with its size and header.
func Frame(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, 7)
}

// ReadFrame returns the next response, less its size.
func (c *Client) ReadFrame() ([]byte, error) {
	var size [4]byte
	if _, err := io.ReadFull(c, size[:]); err != nil {
		return nil, err
	}
	frame := make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err := io.ReadFull(c, frame)
	return frame, err
}

// Parse decodes the response to a request from its frame.
func Parse(req kmsg.Request, frame []byte) (kmsg.Response, error) {
	in, resp := kbin.Reader{Src: frame}, req.ResponseKind()
	if in.Int32(); resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&in)
	}
	return resp, resp.ReadFrom(in.Src)
}

// Try gives an error if the broker hangs up.
func (c *Client) Try(req kmsg.Request) (kmsg.Response, error) {
	if _, err := c.Write(Frame(req)); err != nil {
		return nil, err
	}
	frame, err := c.ReadFrame()
	if err != nil {
		return nil, err
	}
	return Parse(req, frame)
}

// Do sends a request that must be answered.
func Do[R kmsg.Response](c *Client, req kmsg.Request) R {
	c.T.Helper()
	resp, err := c.Try(req)
	require.NoError(c.T, err, "%T", req)
	return resp.(R)
}

// Pipes is a listener in memory, for testing/synctest.
type Pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
	At     net.Addr
}

// NewPipes returns a listener that says that it is on loopback.
func NewPipes() *Pipes {
	p := &Pipes{conns: make(chan net.Conn), closed: make(chan struct{}), At: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1234}}
	p.close = sync.OnceFunc(func() { close(p.closed) })
	return p
}

// Dial connects to the listener.
func (p *Pipes) Dial(t testing.TB) *Client {
	ours, theirs := net.Pipe()
	select {
	case p.conns <- pipe{theirs, p.At}:
	case <-p.closed:
		_ = theirs.Close()
	}
	return On(t, ours)
}

// Accept implements net.Listener.
func (p *Pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (p *Pipes) Close() error {
	p.close()
	return nil
}

// Addr implements net.Listener.
func (p *Pipes) Addr() net.Addr { return p.At }

type pipe struct {
	net.Conn
	local net.Addr
}

func (p pipe) LocalAddr() net.Addr { return p.local }
