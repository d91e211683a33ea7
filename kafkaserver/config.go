package kafkaserver

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/kafkaserver/internal/apis"
)

func (cfg Config) check(listening net.Addr) error {
	host, _, err := net.SplitHostPort(listening.String())
	hasPort := err == nil && listening.Network() != "unix"
	switch t := cfg.TLS; {
	case hasPort && !isLoopback(host) && !cfg.Insecure && (t == nil || cfg.Login == nil):
		return fmt.Errorf("%w: %s is beyond loopback, so it needs both TLS and Login, or else Insecure", partlog.ErrInvalid, listening)
	case t != nil && len(t.Certificates) == 0 && t.GetCertificate == nil && t.GetConfigForClient == nil:
		return fmt.Errorf("%w: TLS has no certificate", partlog.ErrInvalid)
	case cfg.Advertise == "" && !hasPort:
		return fmt.Errorf("%w: %s is no host:port, so Advertise must give one", partlog.ErrInvalid, listening)
	case cfg.Advertise == "":
		return nil
	}
	if _, err := apis.ParseAddress(cfg.Advertise); err != nil {
		return fmt.Errorf("%w: Advertise: %w", partlog.ErrInvalid, err)
	}
	return nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}
