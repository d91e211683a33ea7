package partlogtest

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/kafkaserver"
)

// Listen serves Kafka's clients on loopback until the test ends, and creates topics by use. It returns the same address
// each time, also after a PowerCut, which drops the connections. A real socket cannot be used inside testing/synctest.
func (c *Cluster) Listen() (addr string) {
	c.t.Helper()
	p := c.port
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.socket == nil {
		socket, err := net.Listen("tcp", "127.0.0.1:0")
		c.must("Listen", err)
		p.socket, p.accepted = socket, make(chan net.Conn)
		var stop context.CancelFunc
		p.ctx, stop = context.WithCancel(context.Background())
		p.running.Go(p.accept)
		c.t.Cleanup(func() {
			stop()
			_ = socket.Close()
			p.running.Wait()
		})
		p.serve(c)
	}
	return p.socket.Addr().String()
}

// A port stays bound from one cluster to the next, so that no other process can take it.
type port struct {
	mu       sync.Mutex
	socket   net.Listener // nil until Listen
	accepted chan net.Conn
	ctx      context.Context // ends with the test
	running  sync.WaitGroup
}

func (p *port) accept() {
	for {
		conn, err := p.socket.Accept()
		if err != nil {
			return
		}
		select {
		case p.accepted <- conn:
		case <-p.ctx.Done():
			_ = conn.Close()
		}
	}
}

func (p *port) moveTo(c *Cluster) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.socket != nil {
		p.serve(c)
	}
}

func (p *port) serve(c *Cluster) {
	ctx, end := context.WithCancel(p.ctx)
	p.running.Go(func() {
		err := kafkaserver.Serve(ctx, c.Cluster, turn{p, ctx.Done(), end}, kafkaserver.Config{AutoCreate: &partlog.TopicConfig{}})
		if err != nil && !errors.Is(err, partlog.ErrClosed) {
			c.t.Errorf("partlogtest: Listen: %v", err)
		}
	})
}

// A turn is one cluster's use of the port.
type turn struct {
	port *port
	over <-chan struct{}
	end  func()
}

func (t turn) Accept() (net.Conn, error) {
	select {
	case conn := <-t.port.accepted:
		return conn, nil
	case <-t.over:
		return nil, net.ErrClosed
	}
}

func (t turn) Close() error {
	t.end()
	return nil
}

func (t turn) Addr() net.Addr { return t.port.socket.Addr() }
