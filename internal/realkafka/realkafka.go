// Package realkafka runs Apache Kafka's broker and tools, for tests and benchmarks. need_kafka in .ci/tools installs them.
package realkafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// JarsVariable names the folder with Kafka's jars.
const JarsVariable = "PARTLOG_KAFKA_JARS"

// Frugal are Java's options for a short run on a small machine.
func Frugal() []string {
	return []string{"-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"}
}

// Java returns a command with Kafka's jars on its class path.
func Java(ctx context.Context, options []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "java", slices.Concat(options, []string{"-cp", filepath.Join(os.Getenv(JarsVariable), "*")}, args)...)
	if os.Getenv(JarsVariable) == "" {
		cmd.Err = errors.New(JarsVariable + " is not set: run need_kafka from .ci/tools")
	}
	DieWithParent(cmd)
	return cmd
}

// oneNode is Kafka's defaults, but for what a single broker needs.
const oneNode = `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
advertised.listeners=PLAINTEXT://%[1]s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[2]s
log.dirs=%[3]s
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
`

// A Broker is one Kafka node on loopback.
type Broker struct {
	Address, LogDir string
	Process         *os.Process // nil while it is stopped

	home    string
	options []string
	exited  chan struct{}
}

// New formats a broker in an empty folder. It gets more settings as lines of a properties file, and Java's options.
func New(home, settings string, options []string, address, controller string) (*Broker, error) {
	b := &Broker{Address: address, LogDir: filepath.Join(home, "data"), home: home, options: options}
	if err := os.WriteFile(b.settings(), []byte(fmt.Sprintf(oneNode, address, controller, b.LogDir)+settings), 0o600); err != nil {
		return nil, err
	}
	format := Java(context.Background(), Frugal(), "kafka.tools.StorageTool", "format", "--cluster-id", "cGFydGxvZy10ZXN0cy0xMg", "--config", b.settings())
	if said, err := format.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("format Kafka's folder: %w\n%s", err, said)
	}
	return b, nil
}

// Run is New and Start, on ports that the OS picks.
func Run(home, settings string, options []string) (*Broker, error) {
	var sockets [2]net.Listener
	for i := range sockets {
		var err error
		if sockets[i], err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return nil, err
		}
		defer sockets[i].Close()
	}
	b, err := New(home, settings, options, sockets[0].Addr().String(), sockets[1].Addr().String())
	if err = errors.Join(err, sockets[0].Close(), sockets[1].Close()); err != nil {
		return nil, err
	}
	return b, b.Start()
}

func (b *Broker) settings() string { return filepath.Join(b.home, "server.properties") }

// Start returns once the broker serves, and does nothing if it runs already.
func (b *Broker) Start() error {
	if b.Process != nil {
		return nil
	}
	output, err := os.Create(filepath.Join(b.home, "broker.log"))
	if err != nil {
		return err
	}
	defer output.Close()
	java, exited := Java(context.Background(), b.options, "kafka.Kafka", b.settings()), make(chan struct{})
	java.Stdout, java.Stderr = output, output
	if err := java.Start(); err != nil {
		return err
	}
	go func() {
		defer close(exited)
		_ = java.Wait() // it is stopped with signals
	}()
	b.Process, b.exited = java.Process, exited
	for late := time.After(3 * time.Minute); ; {
		said, err := os.ReadFile(output.Name())
		if bytes.Contains(said, []byte("Kafka Server started")) {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-exited:
		case <-late:
		}
		b.Stop(os.Kill)
		return errors.Join(err, fmt.Errorf("the broker did not start:\n%s", said[max(0, len(said)-8000):]))
	}
}

// Stop returns once the broker has exited.
func (b *Broker) Stop(signal os.Signal) {
	if b.Process != nil {
		_ = b.Process.Signal(signal) // it may have exited
		<-b.exited
		b.Process = nil
	}
}
