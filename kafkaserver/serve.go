// Package kafkaserver lets Kafka's clients and tools attach to a cluster. They see one broker, with id 1, and share
// topics, transactions and commits with the Go API. docs/listener.md lists the calls and every difference from Kafka.
package kafkaserver

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/kafkaserver/internal/apis"
	"github.com/partlog/partlog/kafkaserver/internal/transport"
)

// Config says how to serve. The zero value suits a listener on loopback.
type Config struct {
	Advertise  string               // the host:port that clients dial again. "": the one that the connection came in on
	AutoCreate *partlog.TopicConfig // for topics that clients ask to have created by use. nil: none are
	ReadOnly   bool                 // change nothing, not even a commit. A read-only cluster implies it
	TLS        *tls.Config
	Login      func(user, password string) bool // SASL/PLAIN, called from many goroutines. nil: no login
	Insecure   bool                             // without it, a listener beyond loopback needs both TLS and Login
}

// Serve answers Kafka's clients on l until ctx ends, which gives nil, or c closes, which gives ErrClosed. However it
// ends, it first closes l and every connection. Several calls may share a cluster.
func Serve(ctx context.Context, c *partlog.Cluster, l net.Listener, cfg Config) error {
	if l == nil {
		return fmt.Errorf("kafkaserver: %w: the listener is nil", partlog.ErrInvalid)
	}
	defer l.Close()
	if c == nil {
		return fmt.Errorf("kafkaserver: %w: the cluster is nil", partlog.ErrInvalid)
	}
	if err := serve(ctx, c, l, cfg); err != nil {
		return fmt.Errorf("kafkaserver: %w", err)
	}
	return nil
}

func serve(ctx context.Context, c *partlog.Cluster, l net.Listener, cfg Config) error {
	if err := cfg.check(l.Addr()); err != nil {
		return err
	}
	e := *hidden.Of(c)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer e.Watch(func() {
		if e.Err() != nil {
			cancel()
		}
	})()
	if err := e.Err(); err != nil {
		return err
	}
	broker, err := apis.Open(e, apis.Config{Advertise: cfg.Advertise, AutoCreate: cfg.AutoCreate, ReadOnly: cfg.ReadOnly, Login: cfg.Login})
	if err != nil {
		return err
	}
	defer broker.Close()
	err = transport.Serve(ctx, l, transport.Config{Limits: transport.DefaultLimits(), TLS: cfg.TLS, Open: broker.Session, Logger: e.Logger})
	if err != nil {
		return err
	}
	return e.Err()
}
