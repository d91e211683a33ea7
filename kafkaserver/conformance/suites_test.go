//go:build realkafka

package conformance

import (
	"bytes"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	_ "github.com/segmentio/kafka-go" // pins its version
	"github.com/stretchr/testify/require"
)

// A suite is another module's tests. Each runs in a process of its own, and dials only our listener.
type suite struct {
	dir, binary string
	env         []string
}

func in(dir string, cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir = dir
	return cmd
}

// compile builds a package's tests from a copy of its module, after edit has changed each Go file in the package.
func compile(t *testing.T, module, pkg string, edit func([]byte) []byte) suite {
	run(t, exec.Command("go", "mod", "download", module), "")
	source, copied := strings.TrimSpace(run(t, exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module), "")), t.TempDir()
	require.NoError(t, os.CopyFS(copied, os.DirFS(source)))
	s := suite{dir: filepath.Join(copied, pkg), binary: filepath.Join(copied, "suite.test")}
	files, err := filepath.Glob(filepath.Join(s.dir, "*.go"))
	require.NoError(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(file, edit(text), 0o600))
	}
	run(t, in(s.dir, exec.Command("go", "test", "-c", "-mod=mod", "-trimpath", "-vet=off", "-o", s.binary)), "")
	return s
}

// run leaves out the subtests that skip matches. A test that only skips itself fails, since it shows nothing.
func (s suite) run(t *testing.T, name, skip string) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		cmd := in(s.dir, exec.CommandContext(patience(t), s.binary, "-test.v", "-test.timeout=3m", "-test.run=^"+name+"$", "-test.skip="+skip))
		cmd.Env = s.env
		said, err := cmd.CombinedOutput()
		verdicts := regexp.MustCompile(`(?m)^ *--- .*`).FindAll(said, -1)
		require.NoError(t, err, "%s\n%s", bytes.Join(verdicts, []byte("\n")), tail(string(said)))
		require.Contains(t, string(said), "--- PASS: "+name+" ")
		t.Logf("%d passed, subtests included", bytes.Count(said, []byte("--- PASS")))
	})
}

// TestFranzGo runs each test in pkg/kgo that needs a broker. The others need none, or KIP-848, share groups, SCRAM or OAuth.
// The one exception is TestConsumeRegex, which looks for __consumer_offsets in Metadata.
func TestFranzGo(t *testing.T) {
	s := compile(t, "github.com/twmb/franz-go", "pkg/kgo", func(text []byte) []byte { return text })
	s.env = []string{"KGO_SEEDS=" + serve(t).addr, "KGO_TEST_RF=1", "KGO_TEST_RECORDS=20000"}
	for name := range strings.FieldsSeq(`TestGroupETL TestTxnEtl TestGroupSimple TestUnknownGroupOffsetFetchPinned TestPing TestPooling
		TestConsumeTopicRetrieval TestConsumeTopicRetrieval_Many TestConsumeMaxDecompressBatchBytes TestDirectPartitionPurge
		TestAddRemovePartitions TestPauseIssue489 TestPauseIssueOct2023 TestHookPollStart TestClient_Produce TestClient_ProduceLargeMessages
		TestIssue325 TestIssue337 TestIssue434 TestIssue523 TestIssue648 TestIssue769 TestIssue810 TestIssue831 TestIssue865 TestIssue1034
		TestIssueFetchLargerThanBrokerMaxReadBytes TestIssueProduceSyncManualPartitionNegativeDoesNotPanic`) {
		s.run(t, name, "")
	}
}

// TestKafkaGo runs all the tests of the module's root package, but for its exceptions.
func TestKafkaGo(t *testing.T) {
	_, port, err := net.SplitHostPort(serve(t).addr)
	require.NoError(t, err)
	s := compile(t, "github.com/segmentio/kafka-go", ".", func(text []byte) []byte {
		text = bytes.ReplaceAll(text, []byte("9092"), []byte(port)) // its default port too
		// Its helper getOffsets calls a nil function, whatever the broker.
		text = bytes.ReplaceAll(text, []byte("Dialer:  config.Dialer,\n"), []byte("Dialer: config.Dialer, connect: makeConnect(ConsumerGroupConfig{Timeout: time.Minute}),\n"))
		return bytes.ReplaceAll(text, []byte("localhost"), []byte("127.0.0.1"))
	})
	s.env = []string{"KAFKA_VERSION=4.4.0", "KAFKA_SKIP_NETTEST=1"}
	var left, subtests []string
	for _, names := range slices.Collect(maps.Values(kafkaGoExceptions())) {
		for _, name := range names {
			if strings.Contains(name, "/") {
				subtests = append(subtests, name)
			} else {
				left = append(left, name)
			}
		}
	}
	for name := range strings.FieldsSeq(run(t, exec.Command(s.binary, "-test.list=^Test"), "")) {
		if !slices.Contains(left, name) {
			s.run(t, name, strings.Join(subtests, "|"))
		}
	}
}

// kafkaGoExceptions are the tests that are not run, by reason.
func kafkaGoExceptions() map[string][]string {
	return map[string][]string{
		"it dials something other than our listener": {
			"TestUnsupportedSASLMechanism", "TestErrorCannotConnect", "TestErrorCannotConnectGroupSubscription", "TestDialerResolver",
			"TestWriter/running_out_of_max_attempts", "TestWriter/writing_a_message_with_SASL",
		},
		"it skips itself on Kafka 4": {
			"TestClientAddOffsetsToTxn", "TestClientAddPartitionsToTxn", "TestClientInitProducerId", "TestClientTxnOffsetCommit",
			"TestConsumerGroupWithMissingTopic", "TestReadTruncatedMessages",
		},
		"it sets segment.bytes below Kafka 4's least":                                                       {"TestReaderReadCompactedMessage"},
		"it creates the deleted topics again, by use":                                                       {"TestConn/test_delete_topics"},
		"it passes by luck on any broker: two readers each want 12 records of three partitions that have 8": {"TestReaderConsumerGroup/consumer_group_rebalance$"},
		"it fails now and then on any broker: its heartbeats are as far apart as a rebalance may last":      {"TestReaderConsumerGroup/rebalance_across_many"},
		"it needs a call that is not among the 30": {
			"TestClientCreateACLs", "TestClientDeleteACLs", "TestClientDescribeACLs", "TestClientAlterClientQuotas", "TestClientElectLeaders",
			"TestClientAlterPartitionReassignments", "TestClientAlterPartitionReassignmentsMultiTopics", "TestClientListPartitionReassignments",
			"TestAlterUserScramCredentials", "TestDescribeUserScramCredentials",
		},
	}
}
