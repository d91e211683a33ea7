package apis

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/kafkaserver/internal/transport"
	"github.com/partlog/partlog/record"
)

// The limits on a request's size. kmsg allocates an array as long as the request claims, up to one element for each
// byte. So the general limit is low, and a produce request is counted through before it is decoded.
const (
	maxLoginBytes   = 8 << 10
	maxRequestBytes = 1 << 20
	maxGroupBytes   = 4 << 20
	maxProduceBytes = record.MaxBatchBytes + 1<<20

	maxProduceEntries = 50_000 // topics, partitions and tags
)

// A session is one connection.
type session struct {
	*Broker
	self        Address
	unreachable error // why there is no address to advertise
	host        string
	phase       loginPhase
}

// A call is one request of a session.
type call struct {
	*session
	ctx      context.Context
	exchange *transport.Exchange
	clientID string

	silent bool  // it gets no response
	hangUp error // the connection ends after it
}

func (s *session) MaxBytes(head []byte) int {
	if !s.LoggedIn() || len(head) < transport.HeadBytes {
		return maxLoginBytes
	}
	switch kmsg.Key(binary.BigEndian.Uint16(head)) {
	case kmsg.Produce:
		return maxProduceBytes
	case kmsg.JoinGroup, kmsg.SyncGroup:
		return maxGroupBytes
	}
	return maxRequestBytes
}

func (s *session) Handle(ctx context.Context, x *transport.Exchange) error {
	if s.unreachable != nil {
		return s.unreachable
	}
	if s.phase == awaitingBareToken {
		return s.bareToken(x)
	}
	in := kbin.Reader{Src: x.Request}
	key, version, correlation := kmsg.Key(in.Int16()), in.Int16(), in.Int32()
	c := &call{session: s, ctx: ctx, exchange: x, clientID: text(in.NullableString())}
	known, ok := s.apis[key]
	switch {
	case !in.Ok():
		return errors.New("a request's header is cut short")
	case key == kmsg.ApiVersions && (version < 0 || version > known.newest):
		respond(x, correlation, s.tooNew())
		return nil
	case !ok || version < known.oldest || version > known.newest:
		return fmt.Errorf("request %d (%s) is not supported in version %d", key, key.Name(), version)
	case !s.LoggedIn() && key != kmsg.ApiVersions && !isSASL(key):
		return fmt.Errorf("%s came before a login", key.Name())
	}
	req := key.Request()
	req.SetVersion(version)
	if err := s.decode(ctx, req, in); err != nil {
		return fmt.Errorf("%s, version %d: %w", key.Name(), version, err)
	}
	resp := req.ResponseKind()
	if known.handle(c, req, resp); ctx.Err() != nil {
		return ctx.Err() // its errors would only tell of the listener's end
	}
	if !c.silent {
		respond(x, correlation, resp)
	}
	return c.hangUp
}

func (b *Broker) decode(ctx context.Context, req kmsg.Request, in kbin.Reader) error {
	if req.IsFlexible() {
		kmsg.SkipTags(&in)
	}
	if err := in.Complete(); err != nil {
		return err
	}
	if produce, ok := req.(*kmsg.ProduceRequest); ok {
		if err := countProduce(produce, in); err != nil {
			return err
		}
		return req.ReadFrom(in.Src)
	}
	weight := int64(min(len(in.Src), maxRequestBytes))
	if err := b.decoding.Acquire(ctx, weight); err != nil {
		return err
	}
	defer b.decoding.Release(weight)
	return req.ReadFrom(in.Src)
}

// countProduce walks a produce request without allocating, and refuses one that is cut short or has too many entries.
func countProduce(req *kmsg.ProduceRequest, in kbin.Reader) error {
	if req.Version < 3 {
		return errors.New("it would hold messages of a format before Kafka 0.11")
	}
	left, flexible := int64(maxProduceEntries), req.IsFlexible()
	length := func(classic int) int64 { // of a string, an array or bytes
		switch {
		case flexible:
			return int64(in.Uvarint()) - 1
		case classic == 2:
			return int64(in.Int16())
		}
		return int64(in.Int32())
	}
	skip := func(bytes int64) { in.Span(int(min(max(bytes, 0), maxProduceBytes))) }
	each := func(count int64, entry func()) {
		for left -= max(count, 0); count > 0 && left >= 0 && in.Ok(); count-- {
			entry()
		}
	}
	tags := func() {
		if flexible {
			each(int64(in.Uvarint()), func() { in.Uvarint(); skip(int64(in.Uvarint())) })
		}
	}
	skip(length(2)) // the transactional id
	skip(2 + 4)     // acks and timeout
	each(length(4), func() {
		skip(length(2)) // the topic
		each(length(4), func() {
			skip(4) // the partition
			skip(length(4))
			tags()
		})
		tags()
	})
	if tags(); left < 0 {
		return fmt.Errorf("it has over %d topics and partitions", maxProduceEntries)
	}
	return in.Complete()
}

func respond(x *transport.Exchange, correlation int32, resp kmsg.Response) {
	x.Response = kbin.AppendInt32(x.Response, correlation)
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() { // whose header never has tags
		x.Response = append(x.Response, 0)
	}
	x.Response = resp.AppendTo(x.Response)
}
