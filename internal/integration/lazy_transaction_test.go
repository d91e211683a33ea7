package integration_test

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

var neverSynced = partlog.TopicConfig{Sync: partlog.SyncNever()}

// startOneBatch lets a transaction in one partition get as far as it can.
func startOneBatch(r *clustertest.TopicRig, change string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := r.Transact(r.T.Context(), partlog.Tx{Then: []partlog.Write{{Topic: "t", Records: []partlog.Record{clustertest.Change(change)}}}})
		done <- err
	}()
	synctest.Wait()
	return done
}

func TestNoReaderSeesATransactionBeforeEveryReplicaHasSyncedIt(t *testing.T) {
	for name, c := range map[string]struct{ brokers, pastLeader int }{"alone": {1, 0}, "leader": {3, 0}, "follower": {3, 1}} {
		t.Run(name, func(t *testing.T) {
			clustertest.WithTopicRig(t, partlog.Options{Brokers: c.brokers}, neverSynced, func(t *testing.T, r *clustertest.TopicRig) {
				r.Set("a=1")
				release := clustertest.StallSyncs(r.Disk, clustertest.ReplicaDir((r.Leader()+c.pastLeader)%c.brokers, "t-0"))
				done := startOneBatch(r, "a=2")
				r.Idle(time.Second)
				seen := clustertest.StatusOf(t, r.Partition).HighWatermark
				release()
				require.EqualValues(t, 1, seen)
				require.NoError(t, <-done)
				require.Equal(t, "2", r.Lookup("a"))

				defer clustertest.StallSyncs(r.Disk, clustertest.ReplicaDir(r.Leader(), "t-0"))()
				began := time.Now()
				r.Set("a=3")
				require.Zero(t, time.Since(began), "the topic is lazy again")
			})
		})
	}
}

func TestALazyLeaderWhoseSyncHangsOrFailsGivesWayToATransaction(t *testing.T) {
	for _, bad := range []clustertest.BadDisk{clustertest.Hung, clustertest.Dead} {
		clustertest.WithTopicRig(t, clustertest.ThreeBrokers, neverSynced, func(t *testing.T, r *clustertest.TopicRig) {
			r.Set("a=1")
			defer clustertest.Spoil(r.Disk, clustertest.ReplicaDir(r.Leader(), "t-0"), clustertest.Only(bad, vfs.OpSync))()
			done := startOneBatch(r, "a=2")
			r.Idle(time.Minute)
			require.Len(t, done, 1)
			require.NoError(t, <-done)
			require.Equal(t, []string{"1", "2"}, clustertest.ValuesOf(t, r.Topic))
		})
	}
}

func TestATransactionOnALazyTopicEndsIfItsOnlyReplicaCannotSync(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, neverSynced, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1")
		var failed atomic.Bool
		r.Disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpSync && clustertest.Under(call.Path, clustertest.ReplicaDir(0, "t-0")) && !failed.Swap(true) {
				return syscall.EIO
			}
			return nil
		})
		done := startOneBatch(r, "a=2")
		r.Idle(time.Minute)
		require.Len(t, done, 1)
		if err := <-done; err != nil {
			require.ErrorIs(t, err, partlog.ErrUnknownOutcome)
		}
		r.Set("a=3")
	})
}

func TestSyncsOfALazyTopicGoOnWithoutAReplicaThatHangsOrFails(t *testing.T) {
	write := func(topic string) partlog.Write {
		return partlog.Write{Topic: topic, Records: clustertest.WithValues("x")}
	}
	for name, call := range map[string]func(*clustertest.TopicRig, partlog.Location) error{
		"Expect": func(r *clustertest.TopicRig, last partlog.Location) error {
			_, err := r.Transact(r.T.Context(), partlog.Tx{If: []partlog.Expect{{Topic: "t", Key: []byte("a"), Last: last}}})
			return err
		},
		"two partitions": func(r *clustertest.TopicRig, _ partlog.Location) error {
			_, err := r.Transact(r.T.Context(), partlog.Tx{Then: []partlog.Write{write("t"), write("u")}})
			return err
		},
	} {
		for n := range 4 {
			pastLeader, bad := n%2, []clustertest.BadDisk{clustertest.Hung, clustertest.Dead}[n/2]
			t.Run(fmt.Sprint(name, n), func(t *testing.T) {
				clustertest.WithTopicRig(t, clustertest.ThreeBrokers, neverSynced, func(t *testing.T, r *clustertest.TopicRig) {
					clustertest.EnsureTopic(t, r, "u", neverSynced)
					require.NoError(t, call(r, partlog.Location{})) // the first transaction syncs other files too
					last := clustertest.Must(r.Topic.Produce(t.Context(), clustertest.Change("a=1")))[0]
					r.Lookup("a")
					defer clustertest.Spoil(r.Disk, clustertest.ReplicaDir((r.Leader()+pastLeader)%3, "t-0"), clustertest.Only(bad, vfs.OpSync))()
					done := make(chan error, 1)
					go func() { done <- call(r, last) }()
					r.Idle(30 * time.Second)
					require.Len(t, done, 1)
					require.NoError(t, <-done)
				})
			})
		}
	}
}
