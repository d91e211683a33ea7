//go:build realkafka

package conformance

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/realkafka"
	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
	"github.com/partlog/partlog/record"
)

var (
	seed  = flag.Uint64("compare.seed", 1, "of the sequence of requests")
	steps = flag.Int("compare.steps", 1500, "how many requests to compare")
)

// The records' times are long past, so Kafka's retention and rolling by time are off, as ours are.
const brokerSettings = `auto.create.topics.enable=false
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
log.retention.ms=-1
log.roll.ms=9000000000000
log.cleaner.enable=false
`

// A side is one broker, and the names that it has given out.
type side struct {
	*wire.Client
	producers  map[string]wire.Producer // by transactional id
	member     string
	generation int32
}

// TestAnswersMatchKafkas compares what summary shows of each answer. So the differences that it allows are messages,
// ids, leader epochs, and the defaults of settings. script says which requests are left out.
func TestAnswersMatchKafkas(t *testing.T) {
	t.Parallel()
	broker, err := realkafka.Run(t.TempDir(), brokerSettings, realkafka.Frugal())
	require.NoError(t, err)
	defer broker.Stop(os.Kill)
	ours := &side{Client: wire.Dial(t, serve(t, "--no-auto-create").addr), producers: map[string]wire.Producer{}}
	kafka := &side{Client: wire.Dial(t, broker.Address), producers: map[string]wire.Producer{}}
	for kind := range int8(2) { // which makes Kafka create its internal topics
		kafka.ask(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "any", CoordinatorType: kind})
	}
	s := &script{Rand: rand.New(rand.NewPCG(*seed, 0)), sequences: map[string]int32{}}
	outcomes := map[string]bool{}
	for n := range *steps {
		step := s.next()
		req := step(ours)
		resp := ours.ask(req)
		want := summary(kafka.ask(step(kafka)))
		// Kafka applies metadata and writes markers after it has answered, so a read may have to be repeated.
		for late := time.Now().Add(2 * time.Second); want != summary(resp) && onlyReads(req) && time.Now().Before(late); {
			time.Sleep(10 * time.Millisecond)
			want = summary(kafka.ask(step(kafka)))
		}
		if want != summary(resp) {
			t.Errorf("step %d: %s\n  Kafka: %s\n  ours:  %s", n, describe(req), want, summary(resp))
			if !onlyReads(req) && (wire.ErrorOf(resp) == nil || !strings.HasPrefix(want, "error")) {
				t.FailNow() // the two have gone different ways
			}
		}
		if s.learn(req, resp); wire.ErrorOf(resp) == nil && changesLater(req) {
			time.Sleep(150 * time.Millisecond)
		}
		outcomes[fmt.Sprint(req.Key(), wire.ErrorOf(resp))] = true
	}
	t.Logf("%d kinds of call and outcome", len(outcomes))
	require.Greater(t, len(outcomes), 60)
}

func onlyReads(req kmsg.Request) bool {
	return slices.Contains([]kmsg.Key{kmsg.Metadata, kmsg.Fetch, kmsg.ListOffsets, kmsg.OffsetFetch, kmsg.DescribeConfigs}, kmsg.Key(req.Key()))
}

func changesLater(req kmsg.Request) bool {
	return slices.Contains([]kmsg.Key{kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.EndTxn, kmsg.InitProducerID}, kmsg.Key(req.Key()))
}

func describe(req kmsg.Request) string {
	text, _ := json.Marshal(req) // it has only plain fields
	return fmt.Sprintf("%T %.600s", req, text)
}

// ask repeats a request while the broker is not ready for it, and remembers the names in the answer.
func (s *side) ask(req kmsg.Request) kmsg.Response {
	resp := wire.Do[kmsg.Response](s.Client, req)
	for late := time.Now().Add(time.Minute); isNotReady(wire.ErrorOf(resp)) && time.Now().Before(late); resp = wire.Do[kmsg.Response](s.Client, req) {
		time.Sleep(20 * time.Millisecond)
	}
	if wire.ErrorOf(resp) != nil {
		return resp
	}
	switch r := resp.(type) {
	case *kmsg.InitProducerIDResponse:
		var name string
		if id := req.(*kmsg.InitProducerIDRequest).TransactionalID; id != nil {
			name = *id
		}
		s.producers[name] = wire.Producer{Name: name, ID: r.ProducerID, Epoch: r.ProducerEpoch}
	case *kmsg.JoinGroupResponse:
		s.member, s.generation = r.MemberID, r.Generation
	case *kmsg.LeaveGroupResponse:
		s.member = ""
	}
	return resp
}

func isNotReady(err error) bool {
	return slices.ContainsFunc([]error{
		kerr.NotLeaderForPartition, kerr.LeaderNotAvailable, kerr.NotCoordinator, kerr.CoordinatorNotAvailable, kerr.CoordinatorLoadInProgress,
		kerr.ConcurrentTransactions, kerr.NotEnoughReplicas,
	}, func(transient error) bool { return errors.Is(err, transient) })
}

func summary(resp kmsg.Response) string {
	if err, ok := errors.AsType[*kerr.Error](wire.ErrorOf(resp)); ok {
		return "error " + err.Message
	}
	switch r := resp.(type) {
	case *kmsg.MetadataResponse:
		return fmt.Sprint(len(r.Topics[0].Partitions), r.Topics[0].Partitions[0].Leader, r.Topics[0].Partitions[0].ISR, r.ControllerID)
	case *kmsg.CreateTopicsResponse:
		return fmt.Sprint(r.Topics[0].NumPartitions, r.Topics[0].ReplicationFactor)
	case *kmsg.ProduceResponse:
		p := r.Topics[0].Partitions[0]
		return fmt.Sprint(p.BaseOffset, p.LogStartOffset)
	case *kmsg.FetchResponse:
		p := r.Topics[0].Partitions[0]
		return fmt.Sprint(p.LogStartOffset, p.LastStableOffset, p.HighWatermark, p.PreferredReadReplica, p.AbortedTransactions == nil, batchesIn(p))
	case *kmsg.ListOffsetsResponse:
		p := r.Topics[0].Partitions[0]
		return fmt.Sprint(p.Offset, p.Timestamp)
	case *kmsg.DeleteRecordsResponse:
		return fmt.Sprint(r.Topics[0].Partitions[0].LowWatermark)
	case *kmsg.DescribeConfigsResponse:
		var set []string
		for _, c := range r.Resources[0].Configs {
			if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
				set = append(set, fmt.Sprint(c.Name, "=", *c.Value, " ", c.ConfigType))
			}
		}
		slices.Sort(set)
		return fmt.Sprint(set)
	case *kmsg.OffsetFetchResponse:
		p := r.Topics[0].Partitions[0]
		return fmt.Sprintf("%d %d %q", p.Offset, p.LeaderEpoch, *p.Metadata)
	case *kmsg.JoinGroupResponse:
		return fmt.Sprint(r.Generation, *r.Protocol, r.LeaderID == r.MemberID, len(r.Members))
	case *kmsg.SyncGroupResponse:
		return fmt.Sprintf("%q", r.MemberAssignment)
	case *kmsg.DescribeGroupsResponse:
		return fmt.Sprint(r.Groups[0].State, r.Groups[0].Protocol, len(r.Groups[0].Members))
	}
	return "ok"
}

// batchesIn shows whole batches, as a client would take them.
func batchesIn(p kmsg.FetchResponseTopicPartition) (shown []string) {
	for b, rest, err := record.Cut(p.RecordBatches); err == nil; b, rest, err = record.Cut(rest) {
		text := fmt.Sprint(b.Base(), "-", b.Next())
		if !b.IsControl() {
			text += fmt.Sprintf(" at %d %x", b.MaxTime()-wire.BaseTime, crc32.ChecksumIEEE(b[record.HeaderSize:]))
			for _, a := range p.AbortedTransactions {
				if a.ProducerID == b.ProducerID() && a.FirstOffset == b.Base() {
					text += " aborted"
				}
			}
		}
		shown = append(shown, text)
	}
	return shown
}
