package txn_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
)

func TestReadersWaitForAnOpenTransactionAndSeeOnlyACommit(t *testing.T) {
	for outcome, want := range map[bool]struct{ read, lookup, get string }{
		commit: {"0:a=1 1:a=2 2:b=1", "2", "2"},
		abort:  {"0:a=1 2:b=1", "1", ""},
	} {
		withRig(t, three, plain, func(t *testing.T, r rig) {
			r.Set("a=1")
			open := r.client("c").write("t", "a=2")
			r.Set("b=1")

			var tailed []string
			go func() {
				for record, err := range r.Topic.Tail(t.Context(), partlog.Earliest()) {
					if err == nil {
						tailed = append(tailed, clustertest.ChangeText(record))
					}
				}
			}()
			read := inBackground(func() string { return r.read("t") })
			lookup := inBackground(func() string { return r.Lookup("a") })
			get := inBackground(func() string {
				found, err := r.Partition.Get(t.Context(), 1)
				if outcome == abort {
					require.ErrorIs(t, err, partlog.ErrNotFound)
				}
				return string(found.Value)
			})
			require.Equal(t, "1", r.Lookup("b"), "another key does not wait")
			r.Idle(time.Minute)
			require.Zero(t, len(read)+len(lookup)+len(get))
			require.Equal(t, []string{"0:a=1"}, tailed)

			open.end(outcome)
			require.Equal(t, want.read, <-read)
			require.Equal(t, want.lookup, <-lookup)
			require.Equal(t, want.get, <-get)
			synctest.Wait()
			require.Equal(t, want.read, joined(tailed))
			require.Equal(t, want.read, readOf(t, r.readOnly()))

			for range 3 { // each replica has worked it out for itself
				r.Lead((r.Leader() + 1) % 3)
				require.Equal(t, want.read, r.read("t"))
			}
			r.Reopen()
			require.Equal(t, want.read, r.read("t"))
			require.Equal(t, want.lookup, r.Lookup("a"))
			r.Use(r.PowerCut())
			require.Equal(t, want.read, r.read("t"))
		})
	}
}

func TestReadWaitsAsLongAsItsContextAndTheTimeoutAllow(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		began := time.Now()
		r.client("c").write("t", "a=1")
		r.Set("b=1")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := clustertest.Collect(r.Topic.Read(ctx, partlog.Earliest()))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		r.Use(r.PowerCut())
		require.Equal(t, "1:b=1", r.read("t"))
		require.Equal(t, clientTimeout, time.Since(began))
	})
}

func TestAReadOnlyClusterGivesUpOnAnOpenTransaction(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.Set("a=1")
		reader := r.readOnly()
		require.Equal(t, "0:a=1", readOf(t, reader))
		open := r.client("c").write("t", "a=2")
		topic, began := clustertest.Must(reader.Topic("t")), time.Now()
		values, err := clustertest.Collect(topic.Read(t.Context(), partlog.Earliest()))
		require.Equal(t, []string{"1"}, values)
		require.ErrorIs(t, err, partlog.ErrConflict)
		require.ErrorContains(t, err, producers.Transaction{Producer: open.producer, First: 1}.String())
		require.Equal(t, 2*time.Second, time.Since(began))
		_, err = topic.Lookup(t.Context(), []byte("a"))
		require.ErrorIs(t, err, partlog.ErrConflict)

		read := inBackground(func() string { return readOf(t, reader) })
		open.end(commit)
		require.Equal(t, "0:a=1 1:a=2", <-read)
	})
}

func TestOnceOneRecordIsSeenALaterReadSeesAll(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.commit(both("a=1"))
		release := r.holdWrites("u-0", 2) // its marker
		done := r.start(both("a=2"))
		r.Set("sync=1")
		require.Equal(t, "2", r.Lookup("a"))
		read := inBackground(func() string { return r.read("u") })
		lookup := inBackground(func() int64 { return r.current("u", "a").Last.Offset })
		release()
		require.Equal(t, "0:a=1 2:a=2", <-read)
		require.EqualValues(t, 2, <-lookup)
		require.NoError(t, <-done)
	})
}

func TestNoReaderPassesAMarkerThatIsNotSynced(t *testing.T) {
	withRig(t, one, lazy, func(t *testing.T, r rig) {
		open := r.client("c").write("t", "a=1")
		release := clustertest.StallSyncs(r.Disk, clustertest.ReplicaDir(0, "t-0"))
		ended := inBackground(func() error { return open.tryEnd(commit) })
		r.RequireOffsets(0, 2)
		read := inBackground(func() string { return r.read("t") })
		require.Empty(t, read)
		release()
		require.Equal(t, "0:a=1", <-read)
		require.NoError(t, <-ended)
	})
}

func TestAKafkaFetchGetsTheStableOffsetAndTheAbortedRanges(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		long, short := r.client("long").write("t", "a=1"), r.client("short").write("t", "b=1")
		short.end(abort)
		long.write("t", "c=1").end(abort)
		short.write("t", "d=1")
		p := r.partition("t")
		got, err := p.FetchStored(record.Position{Offset: 1}, 100, 1<<20, true)
		require.NoError(t, err)
		require.Equal(t, []int64{5, 5, 6}, []int64{got.Next, got.Stable, got.HighWatermark})
		require.Equal(t, []producers.Aborted{{Producer: long.producer.ID, First: 0, Last: 4}, {Producer: short.producer.ID, First: 1, Last: 2}}, got.Aborted())
		got, err = p.FetchStored(record.Position{Offset: 5}, 100, 1<<20, false)
		require.NoError(t, err)
		require.EqualValues(t, 6, got.Next)
		require.Empty(t, got.Aborted())
	})
}
