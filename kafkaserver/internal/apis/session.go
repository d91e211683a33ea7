package apis

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/kafkaserver/internal/transport"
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
	api      api

	share    int64 // of the broker's work
	hasTurn  bool
	borrowed []*[]byte           // the broker's buffers that the response points into
	names    map[[16]byte]string // of the topics, by id; nil until needed

	silent bool  // it gets no response
	hangUp error // the connection ends after it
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
	known, ok := s.apis[key]
	c := &call{session: s, ctx: ctx, exchange: x, clientID: text(in.NullableString()), api: known}
	defer c.endWork()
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
	if err := c.decode(req, in); err != nil {
		return fmt.Errorf("%s, version %d: %w", key.Name(), version, err)
	}
	resp := req.ResponseKind()
	if known.handle(c, req, resp); ctx.Err() != nil {
		return ctx.Err() // its errors would only tell of the listener's end
	}
	if !c.silent {
		respond(x, correlation, resp)
	}
	return cmp.Or(x.CoverResponse(ctx), c.hangUp)
}

func respond(x *transport.Exchange, correlation int32, resp kmsg.Response) {
	x.Response = kbin.AppendInt32(x.Response, correlation)
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() { // whose header never has tags
		x.Response = append(x.Response, 0)
	}
	x.Response = resp.AppendTo(x.Response)
}
