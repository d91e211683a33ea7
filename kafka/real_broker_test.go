//go:build realkafka

package kafka

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog/internal/realkafka"
)

// A realBroker is one Apache Kafka node on loopback. The tests share it, and some restart it.
type realBroker struct{ *realkafka.Broker }

var theBroker *realBroker

const brokerSettings = `auto.create.topics.enable=false
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
broker.heartbeat.interval.ms=200
broker.session.timeout.ms=4000
log.cleaner.backoff.ms=100
log.cleaner.dedupe.buffer.size=4194304
`

func realKafka(t testing.TB) *realBroker {
	t.Helper()
	if theBroker == nil {
		home, err := os.MkdirTemp("", "partlog-kafka")
		require.NoError(t, err)
		afterTests = append(afterTests, func() {
			if theBroker != nil {
				theBroker.Stop(os.Kill)
			}
			_ = os.RemoveAll(home)
		})
		b, err := realkafka.New(home, brokerSettings, realkafka.Frugal(), loopback(lastingPort(t)), loopback(lastingPort(t)))
		require.NoError(t, err)
		theBroker = &realBroker{b}
	}
	require.NoError(t, theBroker.Start())
	return theBroker
}

func (b *realBroker) connect(t testing.TB, extra ...kgo.Opt) remote {
	return connect(t, []string{b.Address}, extra...)
}

// runJava runs one of Kafka's tools to its end.
func runJava(t testing.TB, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, diagnostics bytes.Buffer
	cmd := realkafka.Java(patient(t), append(realkafka.Frugal(), "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"), args...)
	cmd.Stdout, cmd.Stderr = &out, &diagnostics
	require.NoError(t, cmd.Run(), "%s\n%s", &out, &diagnostics)
	return out.String(), diagnostics.String()
}
