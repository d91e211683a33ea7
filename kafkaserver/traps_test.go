package kafkaserver_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
)

// These tests hold what some client is known to break on.

func TestTheOldestVersionsThatClientsLookForAreAdvertised(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		oldest := map[kmsg.Key]int16{}
		for _, k := range wire.Do[*kmsg.ApiVersionsResponse](newRig(t, 1, partlog.TopicConfig{}).Client, new(kmsg.ApiVersionsRequest)).ApiKeys {
			oldest[kmsg.Key(k.ApiKey)] = k.MinVersion
		}
		require.Subset(t, oldest, map[kmsg.Key]int16{kmsg.Produce: 0, kmsg.FindCoordinator: 0, kmsg.Fetch: 4, kmsg.InitProducerID: 0})
	})
}

func TestCreateTopicsNeverHasNullSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		for _, name := range []string{"t", "u"} {
			require.NotNil(t, wire.Do[*kmsg.CreateTopicsResponse](r.Client, wire.CreateTopic(name, -1)).Topics[0].Configs)
		}
	})
}

func TestAnswersKeepTheirOrderBehindAWaitingFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, waits, next := newRig(t, 1, partlog.TopicConfig{}), wire.Fetch("t", 0, 0), wire.Metadata("t", false)
		waits.MaxWaitMillis = 1000
		clustertest.Must(r.Write(slices.Concat(wire.Frame(waits), wire.Frame(next))))
		first := clustertest.Must(wire.Parse(waits, clustertest.Must(r.ReadFrame()))).(*kmsg.FetchResponse)
		second := clustertest.Must(wire.Parse(next, clustertest.Must(r.ReadFrame()))).(*kmsg.MetadataResponse)
		require.Equal(t, []string{"t", "t"}, []string{first.Topics[0].Topic, *second.Topics[0].Topic})
	})
}

func TestOnlyJoinsFromVersion4AreAskedToComeBackWithAnID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, req := newRig(t, 1, partlog.TopicConfig{}), wire.Join("new", "")
		req.Version = 4
		r.refuses(kerr.MemberIDRequired, req)
		r.ok(wire.Join("old", ""))
	})
}

func TestAbortedTransactionsAreSortedByTheirFirstOffsets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		outer, inner := r.producer("outer"), r.producer("inner")
		r.ok(outer.Add("t", 0), outer.Produce("t", 0, 0, "a"), inner.Add("t", 0), inner.Produce("t", 0, 0, "b"), inner.End(false), outer.End(false))
		req := wire.Fetch("t", 0, 0)
		req.IsolationLevel = 1
		require.Equal(t, []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: outer.ID}, {ProducerID: inner.ID, FirstOffset: 1}}, r.fetch(req).AbortedTransactions)
	})
}

func TestProducersAreJudgedAsOnKafka(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, p := newRig(t, 1, partlog.TopicConfig{}), wire.Producer{ID: 7, Epoch: 1}
		for n := range int32(6) {
			r.ok(p.Produce("t", 0, 40+n, "a")) // an unknown one may start anywhere
		}
		require.EqualValues(t, 1, r.produce(p.Produce("t", 0, 41, "a")))
		r.refuses(kerr.OutOfOrderSequenceNumber, p.Produce("t", 0, 40, "a"))
		r.refuses(kerr.OutOfOrderSequenceNumber, wire.Producer{ID: 7, Epoch: 2}.Produce("t", 0, 46, "a"))
		r.refuses(kerr.InvalidProducerEpoch, wire.Producer{ID: 7}.Produce("t", 0, 46, "a"))
		slow := wire.Init("txn")
		slow.TransactionTimeoutMillis = 900_001
		r.refuses(kerr.InvalidTransactionTimeout, slow)
	})
}

func TestAFetchIsCappedWhateverItAsksFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, large := newRig(t, 1, partlog.TopicConfig{Sync: partlog.SyncNever()}), batch(strings.Repeat("x", 8<<20))
		r.ok(wire.Produce("t", 0, large), wire.Produce("t", 0, large))
		req := wire.Fetch("t", 0, 0)
		req.Topics[0].Partitions[0].PartitionMaxBytes = req.MaxBytes
		require.Equal(t, len(large), len(r.fetch(req).RecordBatches))
	})
}
