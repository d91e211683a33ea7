package apis

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"
)

// An api is one of Kafka's calls, in the versions that are advertised.
type api struct {
	oldest, newest int16
	handle         func(*call, kmsg.Request, kmsg.Response)
	turns          *semaphore.Weighted
}

func allAPIs() map[kmsg.Key]api {
	return map[kmsg.Key]api{
		kmsg.ApiVersions:      handler(0, 4, (*call).apiVersions),
		kmsg.SASLHandshake:    handler(0, 1, (*call).saslHandshake),
		kmsg.SASLAuthenticate: handler(0, 2, (*call).saslAuthenticate),
		kmsg.Metadata:         handler(0, 12, (*call).metadata),
		kmsg.DescribeCluster:  handler(0, 1, (*call).describeCluster),
		kmsg.FindCoordinator:  handler(0, 4, (*call).findCoordinator),

		kmsg.Produce:              handler(0, 11, (*call).produce), // without version 0, librdkafka stops compressing
		kmsg.Fetch:                handler(4, 12, (*call).fetch),
		kmsg.ListOffsets:          handler(1, 7, (*call).listOffsets),
		kmsg.OffsetForLeaderEpoch: handler(2, 4, (*call).offsetForLeaderEpoch),

		kmsg.JoinGroup:      handler(0, 9, (*call).joinGroup),
		kmsg.SyncGroup:      handler(0, 5, (*call).syncGroup),
		kmsg.Heartbeat:      handler(0, 4, (*call).heartbeat),
		kmsg.LeaveGroup:     handler(0, 5, (*call).leaveGroup),
		kmsg.OffsetCommit:   handler(2, 8, (*call).offsetCommit),
		kmsg.OffsetFetch:    handler(1, 8, (*call).offsetFetch),
		kmsg.OffsetDelete:   handler(0, 0, (*call).offsetDelete),
		kmsg.ListGroups:     handler(0, 5, (*call).listGroups),
		kmsg.DescribeGroups: handler(0, 5, (*call).describeGroups),
		kmsg.DeleteGroups:   handler(0, 2, (*call).deleteGroups),

		kmsg.InitProducerID:     handler(0, 4, (*call).initProducerID),
		kmsg.AddPartitionsToTxn: handler(0, 3, (*call).addPartitionsToTxn),
		kmsg.AddOffsetsToTxn:    handler(0, 3, (*call).addOffsetsToTxn),
		kmsg.TxnOffsetCommit:    handler(0, 3, (*call).txnOffsetCommit),
		kmsg.EndTxn:             handler(0, 3, (*call).endTxn),

		kmsg.CreateTopics:            handler(2, 7, (*call).createTopics),
		kmsg.DeleteTopics:            handler(1, 6, (*call).deleteTopics),
		kmsg.CreatePartitions:        handler(0, 3, (*call).createPartitions),
		kmsg.DeleteRecords:           handler(0, 2, (*call).deleteRecords),
		kmsg.DescribeConfigs:         handler(1, 4, (*call).describeConfigs),
		kmsg.AlterConfigs:            handler(0, 2, (*call).alterConfigs),
		kmsg.IncrementalAlterConfigs: handler(0, 1, (*call).incrementalAlterConfigs),
	}
}

func handler[Q kmsg.Request, R kmsg.Response](oldest, newest int16, f func(*call, Q, R)) api {
	return api{oldest, newest, func(c *call, req kmsg.Request, resp kmsg.Response) { f(c, req.(Q), resp.(R)) }, semaphore.NewWeighted(turnsEach)}
}

func isSASL(key kmsg.Key) bool { return key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate }

func (c *call) apiVersions(_ *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse) {
	for _, key := range slices.Sorted(maps.Keys(c.apis)) {
		if c.Login != nil || !isSASL(key) {
			resp.ApiKeys = append(resp.ApiKeys, c.versionsOf(key))
		}
	}
}

// tooNew tells a client which version of ApiVersions to ask again in. Every client can read version 0.
func (b *Broker) tooNew() kmsg.Response {
	return &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: []kmsg.ApiVersionsResponseApiKey{b.versionsOf(kmsg.ApiVersions)}}
}

func (b *Broker) versionsOf(key kmsg.Key) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: b.apis[key].oldest, MaxVersion: b.apis[key].newest}
}
