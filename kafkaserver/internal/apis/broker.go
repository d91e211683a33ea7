// Package apis answers Kafka's requests. A handler only translates: the rules are the engine's, the transaction
// coordinator's and the group coordinator's.
package apis

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/partlog/partlog/controller"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/kafkaserver/internal/coordinator"
	"github.com/partlog/partlog/kafkaserver/internal/transport"
)

// nodeID is the one broker that clients see.
const nodeID = 1

// Config is the part of kafkaserver.Config that requests depend on.
type Config struct {
	Advertise  string
	AutoCreate *controller.TopicConfig
	ReadOnly   bool
	Login      func(user, password string) bool
}

// A Broker is a cluster as one listener's clients see it.
type Broker struct {
	Config
	engine       *engine.Engine
	controller   *controller.Controller
	transactions *txn.Coordinator
	groups       *coordinator.Coordinator
	apis         map[kmsg.Key]api

	working, inflating, reading *semaphore.Weighted
	buffers                     sync.Pool // of *[]byte, that fetches read into
}

// Open returns a broker, which must be closed once its sessions have ended.
func Open(e *engine.Engine, c Config) (*Broker, error) {
	b := &Broker{
		Config: c, engine: e, controller: hidden.Shelved[controller.Controller](&e.Above), transactions: txn.Of(e), apis: allAPIs(),
		working: semaphore.NewWeighted(workBytes), inflating: semaphore.NewWeighted(maxInflating), reading: semaphore.NewWeighted(maxReading),
	}
	b.ReadOnly = c.ReadOnly || e.Registry.ReadOnly()
	if c.AutoCreate != nil {
		b.AutoCreate = new(*c.AutoCreate)
		if err := hidden.Of(b.controller).Check(*c.AutoCreate, e.Registry.View().Brokers); err != nil {
			return nil, fmt.Errorf("AutoCreate: %w", err)
		}
	}
	b.groups = coordinator.Open(e)
	return b, nil
}

// Close lets go of the groups.
func (b *Broker) Close() { b.groups.Close() }

// Session begins a connection.
func (b *Broker) Session(local, remote net.Addr) transport.Session {
	s := &session{Broker: b, host: "/" + remote.String()}
	if host, _, err := net.SplitHostPort(remote.String()); err == nil {
		s.host = "/" + host // as Java prints an address
	}
	advertised := b.Advertise
	if advertised == "" {
		advertised = local.String()
	}
	s.self, s.unreachable = ParseAddress(advertised)
	if b.Login == nil {
		s.phase = loggedIn
	}
	return s
}

// An Address is one that clients dial.
type Address struct {
	Host string
	Port int32
}

// ParseAddress refuses a host:port that cannot be dialled.
func ParseAddress(s string) (Address, error) {
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		return Address{}, err
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if ip, _ := netip.ParseAddr(host); err != nil || number == 0 || host == "" || len(host) > 255 || ip.IsUnspecified() {
		return Address{}, fmt.Errorf("clients cannot dial %q: it needs a host that is no wildcard, and a port from 1 to 65535", s)
	}
	return Address{host, int32(number)}, nil
}

// uuid spreads one of the cluster's ids, which count up from a random start, over Kafka's 16 bytes.
func uuid(id int64) (u [16]byte) {
	copy(u[:], "partlog\x00")
	binary.BigEndian.PutUint64(u[8:], uint64(id))
	return u
}

func (b *Broker) clusterID() string {
	id := uuid(b.engine.Registry.View().FirstID)
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// partition finds only what users can see, so no request reaches an internal topic.
func (b *Broker) partition(topic string, number int32) (*engine.Partition, error) {
	t, err := b.engine.Topic(topic)
	if err != nil {
		return nil, err
	}
	if all := t.State().Partitions; number >= 0 && int(number) < len(all) {
		return all[number], nil
	}
	return nil, kerr.UnknownTopicOrPartition
}

// mayWrite refuses with one of Kafka's errors of authorization, which clients do not retry.
func (b *Broker) mayWrite(refusal *kerr.Error) error {
	if b.ReadOnly {
		return fmt.Errorf("%w: this listener is read-only", refusal)
	}
	return nil
}
