package kafkaserver_test

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/kafkaserver"
	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

// crowd sends a request on each of many connections, and reads no answer. It returns by how much the heap has grown.
func (r *rig) crowd(connections int, request func() kmsg.Request) int64 {
	before := clustertest.LiveHeap()
	var last kmsg.Request
	var frame []byte
	for range connections {
		if req := request(); req != last {
			last, frame = req, wire.Frame(req)
		}
		c, frame := r.pipes.Dial(r.t), frame
		go func() { _, _ = c.Write(frame) }() // the test's end may cut it off
	}
	synctest.Wait()
	return clustertest.LiveHeap() - before
}

func (r *rig) promptly(f func()) {
	r.t.Helper()
	began := time.Now()
	f()
	require.Zero(r.t, time.Since(began))
}

func always(req kmsg.Request) func() kmsg.Request { return func() kmsg.Request { return req } }

func TestARequestThatWaitsHoldsNoMemoryThatOthersNeed(t *testing.T) {
	padding := make([]byte, 1<<20-1000)
	fetches := func(*rig) func() kmsg.Request {
		req := wire.Fetch("t", 0, 0)
		req.MaxWaitMillis = 30_000
		req.Topics[0].Partitions[0].UnknownTags.Set(99, padding)
		return always(req)
	}
	joins := func(r *rig) func() kmsg.Request {
		r.join("g") // the others wait for this member
		return func() kmsg.Request {
			req := wire.Join("g", "")
			req.Version = 9
			req.MemberID = wire.Do[*kmsg.JoinGroupResponse](r.Client, req).MemberID
			req.UnknownTags.Set(99, padding)
			return req
		}
	}
	for name, requests := range map[string]func(*rig) func() kmsg.Request{"Fetch": fetches, "JoinGroup": joins} {
		clustertest.Bubble(t, name, func(t *testing.T) {
			r := newRig(t, 1, partlog.TopicConfig{Partitions: 2})
			grown := r.crowd(65, requests(r))
			r.promptly(func() { r.ok(wire.Produce("t", 1, batch(string(padding)))) })
			require.Less(t, grown, int64(16<<20))
		})
	}
}

func TestAnswersThatNobodyReadsDoNotPileUp(t *testing.T) {
	for name, request := range map[string]func(*kmsg.JoinGroupResponse) kmsg.Request{
		"DescribeGroups": func(*kmsg.JoinGroupResponse) kmsg.Request { return &kmsg.DescribeGroupsRequest{Groups: []string{"g"}} },
		"SyncGroup": func(m *kmsg.JoinGroupResponse) kmsg.Request {
			return &kmsg.SyncGroupRequest{Group: "g", Generation: m.Generation, MemberID: m.MemberID}
		},
	} {
		clustertest.Bubble(t, name, func(t *testing.T) {
			r := newRig(t, 1, partlog.TopicConfig{})
			m := wire.Do[*kmsg.JoinGroupResponse](r.Client, wire.Join("g", ""))
			r.ok(&kmsg.SyncGroupRequest{Group: "g", Generation: m.Generation, MemberID: m.MemberID, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{
				{MemberID: m.MemberID, MemberAssignment: make([]byte, 3<<20)},
			}})
			require.Less(t, r.crowd(100, always(request(m))), int64(240<<20))
			r.promptly(func() {
				r.ok(&kmsg.HeartbeatRequest{Group: "g", Generation: m.Generation, MemberID: m.MemberID}, wire.Produce("t", 0, batch("a")), wire.Metadata("t", false))
			})
		})
	}
}

func TestAFetchAnswersOnceForEachPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, partlog.TopicConfig{})
		req := wire.Fetch("t", 0, 0)
		req.Topics = append(slices.Repeat(req.Topics, 3), kmsg.FetchRequestTopic{Topic: "none"})
		got := wire.Do[*kmsg.FetchResponse](r.Client, req).Topics
		require.Len(t, got, 1)
		require.Len(t, got[0].Partitions, 1)
	})
}

func TestAFetchReadsLittleMoreThanItSends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions, size = 20, 10_000
		r := newRig(t, 1, partlog.TopicConfig{Partitions: partitions})
		req := wire.Fetch("t", 0, 0)
		req.MaxBytes, req.Topics = size*3/2, nil
		for n := range int32(partitions) {
			r.ok(wire.Produce("t", n, batch(strings.Repeat("x", size))))
			req.Topics = append(req.Topics, wire.Fetch("t", n, 0).Topics...)
		}
		got := wire.Do[*kmsg.FetchResponse](r.Client, req).Topics
		require.NotEmpty(t, got[0].Partitions[0].RecordBatches)
		require.EqualValues(t, 1, got[partitions-1].Partitions[0].HighWatermark)
		require.Less(t, r.cluster.Stats().BytesOut, int64(3*size))
	})
}

func TestAnOfflinePartitionHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 2, partlog.TopicConfig{Partitions: 2, Replicas: 1})
		p, away := r.producer(""), clustertest.StatusOf(t, clustertest.PartitionOf(t, r.topic, 0)).Leader
		r.ok(wire.Produce("t", 0, batch("a")))
		r.cluster.Crash(away)
		write, ends := p.Produce("t", 0, 0, "b"), wire.ListOffsets("t", 0, -1)
		write.Topics = append(write.Topics, p.Produce("t", 1, 0, "c").Topics...)
		ends.Topics = append(ends.Topics, wire.ListOffsets("t", 1, -1).Topics...)
		r.promptly(func() {
			written := wire.Do[*kmsg.ProduceResponse](r.Client, write).Topics
			require.Zero(t, written[1].Partitions[0].ErrorCode)
			require.True(t, kerr.IsRetriable(kerr.ErrorForCode(written[0].Partitions[0].ErrorCode)))
			listed := wire.Do[*kmsg.ListOffsetsResponse](r.Client, ends).Topics
			require.EqualValues(t, 1, listed[1].Partitions[0].Offset)
			require.Equal(t, kerr.NotLeaderForPartition.Code, listed[0].Partitions[0].ErrorCode)
		})

		// Metadata still names a leader, so a consumer that was refused at once would spin.
		read, began := wire.Fetch("t", 0, 0), time.Now()
		read.MaxWaitMillis = 5000
		r.refuses(kerr.NotLeaderForPartition, read)
		require.Equal(t, 5*time.Second, time.Since(began))
		time.AfterFunc(time.Second, func() { r.cluster.Restart(away) })
		require.Equal(t, []string{"a"}, valuesIn(t, r.fetch(read).RecordBatches))
		require.Equal(t, 6*time.Second, time.Since(began))
		synctest.Wait() // for Restart
	})
}

func TestCreatingATopicByUseEndsOnAHungDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := partlogtest.New(t, partlog.Options{FS: disk})
		clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		r := rigOn(t, c, kafkaserver.Config{AutoCreate: new(partlog.TopicConfig)})
		defer clustertest.Spoil(disk, clustertest.BrokerDir(0), clustertest.Hung)()
		require.NoError(t, r.SetDeadline(time.Now().Add(11*time.Second)))
		wire.Do[*kmsg.MetadataResponse](r.Client, wire.Metadata("new", true))
	})
}

func TestStrangersCannotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged bytes.Buffer
		c := partlogtest.New(t, partlog.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		pipes, _ := serve(t, c.Cluster, kafkaserver.Config{Login: login})
		knock := func() {
			_, err := pipes.Dial(t).Try(wire.Metadata("t", false))
			require.Error(t, err)
		}
		for range 100 {
			knock()
		}
		require.Equal(t, 20, strings.Count(logged.String(), "before a login"))
		time.Sleep(time.Minute)
		knock()
		require.Contains(t, logged.String(), "left_out=80")
	})
}

func TestBatchesBeyondTheirFetchesLimitsAreNotAllReadAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := partlogtest.New(t, partlog.Options{FS: disk})
		clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), strings.Repeat("x", 100_000))
		r, req := rigOn(t, c, kafkaserver.Config{}), wire.Fetch("t", 0, 0)
		req.MaxBytes = 1
		var reads atomic.Int64
		defer clustertest.Spoil(disk, clustertest.BrokerDir(0), clustertest.Only(func(call vfs.Call, over <-chan struct{}) error {
			reads.Add(1)
			return clustertest.Hung(call, over)
		}, vfs.OpRead))()
		r.crowd(100, always(req))
		require.EqualValues(t, 32, reads.Load())
	})
}
