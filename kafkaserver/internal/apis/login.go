package apis

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/kafkaserver/internal/transport"
)

const mechanism = "PLAIN"

type loginPhase int

const (
	awaitingHandshake loginPhase = iota
	awaitingToken
	awaitingBareToken // after version 0 of the handshake, the token comes in a frame with no header
	loggedIn
)

func (s *session) LoggedIn() bool { return s.phase == loggedIn }

func (c *call) saslHandshake(req *kmsg.SASLHandshakeRequest, resp *kmsg.SASLHandshakeResponse) {
	if c.Login != nil {
		resp.SupportedMechanisms = []string{mechanism}
	}
	switch {
	case c.phase != awaitingHandshake:
		resp.ErrorCode = c.outOfTurn()
	case req.Mechanism != mechanism:
		resp.ErrorCode, c.hangUp = kerr.UnsupportedSaslMechanism.Code, fmt.Errorf("SASL mechanism %.40q is not supported", req.Mechanism)
	case req.Version == 0:
		c.phase = awaitingBareToken
	default:
		c.phase = awaitingToken
	}
}

func (c *call) saslAuthenticate(req *kmsg.SASLAuthenticateRequest, resp *kmsg.SASLAuthenticateResponse) {
	if c.phase != awaitingToken {
		resp.ErrorCode = c.outOfTurn()
	} else if c.hangUp = c.logIn(req.SASLAuthBytes); c.hangUp != nil {
		resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Authentication failed: Invalid username or password")
	}
}

func (c *call) outOfTurn() int16 {
	if !c.LoggedIn() {
		c.hangUp = errors.New("a SASL request came out of turn")
	}
	return kerr.IllegalSaslState.Code
}

func (s *session) bareToken(x *transport.Exchange) error {
	err := s.logIn(x.Request)
	x.AnswerEmpty = err == nil
	return err
}

// logIn checks a token of RFC 4616: whom to act as, the user and the password, with NULs between them.
func (s *session) logIn(token []byte) error {
	parts := strings.Split(string(token), "\x00")
	if len(parts) != 3 || parts[0] != "" && parts[0] != parts[1] || parts[1] == "" || parts[2] == "" {
		return errors.New("a login's token is malformed")
	}
	if !s.Login(parts[1], parts[2]) {
		return fmt.Errorf("the login of %.100q was refused", parts[1])
	}
	s.phase = loggedIn
	return nil
}
