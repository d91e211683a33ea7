package main

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/kafkaserver"
)

// passwordVariable stands in for a flag, which every user of the machine could read.
const passwordVariable = "PARTLOG_PASSWORD"

type serveCommand struct {
	clusterArg
	Listen       string `default:"127.0.0.1:9092" placeholder:"HOST:PORT" help:"Where to listen (default ${default}). Port 0 takes any that is free."`
	Advertise    string `placeholder:"HOST:PORT" help:"The address that clients dial again. Default: the one that they came in on."`
	ReadOnly     bool   `help:"Change nothing, not even a commit. This works beside the running application."`
	NoAutoCreate bool   `help:"Do not create the topics that clients ask for by use."`
	Partitions   int    `default:"1" placeholder:"N" help:"How many partitions a topic that is created by use has (default ${default})."`
	TLSCert      string `name:"tls-cert" and:"tls" placeholder:"FILE" help:"The certificate chain for TLS, as PEM."`
	TLSKey       string `name:"tls-key" and:"tls" placeholder:"FILE" help:"Its private key, as PEM."`
	User         string `placeholder:"NAME" help:"Require a SASL/PLAIN login as this user. The password is in --password-file, or else in the variable PARTLOG_PASSWORD."`
	PasswordFile string `placeholder:"FILE" help:"A file with the user's password."`
	Insecure     bool   `help:"Listen beyond loopback without both TLS and a login."`
}

type listening struct {
	Address string `json:"address"`
}

func (l listening) text() string { return "listening on " + l.Address }

func (s *serveCommand) Run(ctx context.Context, c *console) error {
	cfg, err := s.config()
	if err != nil {
		return err
	}
	address, err := net.ResolveTCPAddr("tcp", s.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	if err := checkExposure(address, cfg); err != nil {
		return err
	}
	socket, err := net.ListenTCP("tcp", address)
	if err != nil {
		return err
	}
	defer socket.Close()
	serve := func(cluster *partlog.Cluster) error {
		return kafkaserver.Serve(ctx, cluster, &announcer{Listener: socket, console: c}, cfg)
	}
	if s.ReadOnly {
		return s.use(c, serving, serve)
	}
	err = s.useOrCreate(c, serve)
	if errors.Is(err, partlog.ErrLocked) {
		return fmt.Errorf("%w; stop the application, or serve beside it with --read-only", errors.Unwrap(err))
	}
	return err
}

// checkExposure says in the command's words what Serve would, before anything is bound.
func checkExposure(address *net.TCPAddr, cfg kafkaserver.Config) error {
	if address.IP.IsLoopback() || cfg.Insecure || cfg.TLS != nil && cfg.Login != nil {
		return nil
	}
	return fmt.Errorf("%s is beyond loopback, so it needs --tls-cert, --tls-key and --user, or else --insecure", address)
}

// An announcer prints its address when it is first asked for a connection, since by then nothing can refuse the start.
type announcer struct {
	net.Listener
	console   *console
	announced bool
}

func (a *announcer) Accept() (net.Conn, error) {
	if !a.announced {
		a.announced = true
		if err := errors.Join(a.console.print(listening{a.Addr().String()}), a.console.out.Flush()); err != nil {
			return nil, err
		}
	}
	return a.Listener.Accept()
}

func (s *serveCommand) config() (cfg kafkaserver.Config, err error) {
	cfg = kafkaserver.Config{Advertise: s.Advertise, ReadOnly: s.ReadOnly, Insecure: s.Insecure}
	if s.Partitions < 1 {
		return cfg, fmt.Errorf("--partitions is %d, but must be at least 1", s.Partitions)
	}
	if !s.NoAutoCreate {
		cfg.AutoCreate = &partlog.TopicConfig{Partitions: s.Partitions}
	}
	if s.TLSCert != "" || s.TLSKey != "" {
		certificate, err := tls.LoadX509KeyPair(s.TLSCert, s.TLSKey)
		if err != nil {
			return cfg, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		cfg.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	cfg.Login, err = s.login()
	return cfg, err
}

func (s *serveCommand) login() (func(user, password string) bool, error) {
	password := os.Getenv(passwordVariable)
	if s.PasswordFile != "" {
		content, err := os.ReadFile(s.PasswordFile)
		if err != nil {
			return nil, fmt.Errorf("--password-file: %w", err)
		}
		password = strings.TrimRight(string(content), "\r\n")
	}
	switch {
	case s.User == "" && (password != "" || s.PasswordFile != ""):
		return nil, errors.New("a password was given, but without --user no login would be required")
	case s.User == "":
		return nil, nil
	case password == "":
		return nil, fmt.Errorf("--user needs a password, in --password-file or in the variable %s", passwordVariable)
	}
	digest := func(user, password string) []byte { // so that the comparison's time tells nothing, not even a length
		sum := sha256.Sum256([]byte(user + "\x00" + password))
		return sum[:]
	}
	want := digest(s.User, password)
	return func(user, password string) bool { return subtle.ConstantTimeCompare(digest(user, password), want) == 1 }, nil
}

// throughListener says how Kafka's tools do a command's work while the application runs. It is "" if they cannot.
func throughListener(command string) string {
	const at = " --bootstrap-server HOST:PORT"
	return map[string]string{
		"produce": "kcat -P -b HOST:PORT -t TOPIC -X partitioner=murmur2_random",
		"seek":    "kafka-consumer-groups.sh" + at + " --group GROUP --topic TOPIC --reset-offsets --to-earliest --execute (or another --to-...)",
		"alter":   "kafka-configs.sh" + at + " --topic TOPIC --alter --add-config retention.ms=N, or kafka-topics.sh" + at + " --topic TOPIC --alter --partitions N",
		"delete":  "kafka-topics.sh" + at + " --delete --topic TOPIC, or kafka-consumer-groups.sh" + at + " --delete --group GROUP",
	}[command]
}
