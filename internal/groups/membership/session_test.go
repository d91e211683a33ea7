package membership

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

func TestCommitUnderAnEndedLeaseIsFencedEvenWhenThePartitionReturns(t *testing.T) {
	f := newFixture(t, 2, nil)
	x := f.join()
	old := x.Leases()
	x.Release(old[0])
	require.Len(t, x.Leases(), 2)
	require.ErrorIs(t, x.Commit(t.Context(), upTo(old[1], 5), upTo(old[0], 5)), log.ErrFenced)
	require.Empty(t, f.stored)
	require.NoError(t, x.Commit(t.Context(), upTo(x.Leases()[0], 5)))
	require.EqualValues(t, 5, f.committed())
}

func TestWaitingCommitsShareOneSaveAndNeverGoBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1, nil)
		m := f.join()
		lease := m.Leases()[0]
		release := f.holdSaves()
		for _, offset := range []int64{3, 9, 4, 1} {
			go func() { assert.NoError(t, m.Commit(t.Context(), upTo(lease, offset))) }()
			synctest.Wait()
		}
		require.EqualValues(t, -1, f.committed())
		release()
		synctest.Wait()
		require.NoError(t, m.Commit(t.Context(), upTo(lease, 2)))
		require.EqualValues(t, 9, f.committed())
		require.Equal(t, 2, f.saves)

		require.NoError(t, m.Rewind(t.Context(), upTo(lease, 12)))
		require.EqualValues(t, 9, f.committed())
		require.NoError(t, m.Rewind(t.Context(), upTo(lease, 2)))
		require.EqualValues(t, 2, f.committed())
	})
}

func TestFailedSaveChangesNothingAndCanBeRepeated(t *testing.T) {
	f := newFixture(t, 1, nil)
	m := f.join()
	var told atomic.Int64
	stop := f.Offsets.Watch(func(string) { told.Store(f.committed()) })
	commit := upTo(m.Leases()[0], 7)
	down := errors.New("down")
	f.set(func() { f.beforeSave = func() error { return down } })
	require.ErrorIs(t, m.Commit(t.Context(), commit), down)
	f.set(func() { f.beforeSave = func() error { panic("bug") } })
	require.ErrorContains(t, m.Commit(t.Context(), commit), "membership.store panicked: bug")
	require.EqualValues(t, -1, f.committed())

	f.set(func() { f.beforeSave = nil })
	require.NoError(t, m.Commit(t.Context(), commit))
	stop()
	require.NoError(t, m.Commit(t.Context(), upTo(m.Leases()[0], 8)))
	require.EqualValues(t, 7, told.Load())
}

func TestJoinWaitsForASeekWhoseCallerGaveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1, nil)
		release := f.holdSaves()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, f.Seek(ctx, "g", []record.Position{{Topic: "a", TopicID: 1, Offset: 40}}), log.ErrUnknownOutcome)
		time.AfterFunc(time.Second, release)
		c := inG
		c.Start = func(context.Context) ([]record.Position, error) { return []record.Position{{Topic: "a"}}, nil }
		m, err := f.Join(t.Context(), c)
		require.NoError(t, err)
		require.EqualValues(t, 40, m.Leases()[0].Next.Offset)
	})
}

func TestCoordinatorServesOneHostAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1, nil)
		_, err := Open(t.Context(), f.coordinator, f.host())
		require.ErrorIs(t, err, record.ErrInvalid)

		m := f.join()
		time.AfterFunc(time.Minute, f.holdSaves())
		go func() { assert.ErrorIs(t, m.Commit(t.Context(), upTo(m.Leases()[0], 3)), record.ErrClosed) }()
		synctest.Wait()
		f.Close()
		require.ErrorIs(t, m.Err(), record.ErrClosed)
		f.open()
		require.EqualValues(t, 3, f.committed(), "Open waits for the last session's save")
		require.Zero(t, f.Members("g"))

		f.Close()
		f.loadErr = errors.New("down")
		_, err = Open(t.Context(), f.coordinator, f.host())
		require.ErrorIs(t, err, f.loadErr)
		f.loadErr = nil
		f.open()
	})
}

func TestHostsStoreThatCannotLoadIsAnErrorAndNeverNoCommit(t *testing.T) {
	f := newFixture(t, 1, nil)
	require.NoError(t, f.Seek(t.Context(), "g", []record.Position{{Topic: "a", TopicID: 1, Offset: 4}}))
	host := f.host()
	host.Offsets, f.loadErr = store{f}, errors.New("down")
	s, err := Open(t.Context(), new(group.Coordinator), host)
	require.NoError(t, err)
	defer s.Close()
	_, err = s.Join(t.Context(), inG)
	require.ErrorIs(t, err, f.loadErr)
	_, err = s.Offsets.Commits(t.Context(), "g")
	require.ErrorIs(t, err, f.loadErr)

	f.loadErr = nil
	m, err := s.Join(t.Context(), inG)
	require.NoError(t, err)
	require.EqualValues(t, 4, m.Leases()[0].Next.Offset)
}

func TestStoreWithoutTopicIDsStillResumes(t *testing.T) {
	f := newFixture(t, 1, nil)
	f.stored["g"] = map[topicpart.Key]record.Position{{Topic: "a"}: {Topic: "a", Offset: 6}}
	require.NoError(t, f.Offsets.Load(t.Context()))
	want := record.Position{Topic: "a", TopicID: 1, Offset: 6}
	require.Equal(t, want, f.join().Leases()[0].Next)
	got, err := f.Offsets.Commits(t.Context(), "g")
	require.NoError(t, err)
	require.Equal(t, []record.Position{want}, got)
}

func TestRefusedPlanMovesNothing(t *testing.T) {
	var broken atomic.Bool
	f := newFixture(t, 4, func(r group.AssignRequest) group.Plan {
		if broken.Load() {
			return nil
		}
		return group.Sticky(r)
	})
	x, y := f.join(), f.join()
	before := x.Leases()
	broken.Store(true)
	_, err := f.Join(t.Context(), inG)
	require.ErrorIs(t, err, record.ErrInvalid)
	require.NoError(t, x.Err(), "only the joiner hears of it")
	require.Equal(t, 2, f.Members("g"))

	y.Leave()
	require.ErrorContains(t, x.Err(), "without an owner")
	require.NoError(t, x.Err())
	require.Equal(t, before, x.Leases())
}

func TestStuckAssignorHoldsUpNeitherCommitsNorLeaveNorClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		defer close(gate)
		f := newFixture(t, 1, func(r group.AssignRequest) group.Plan {
			if len(r.Members) > 1 {
				<-gate
			}
			return group.Sticky(r)
		})
		m := f.join()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := f.Join(ctx, inG)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, m.Commit(t.Context(), upTo(m.Leases()[0], 1)))
		m.Leave()
		require.Zero(t, f.Members("g"))
		f.Close()
	})
}

func TestMemberDiesOnlyOutOfPollAndGetsGraceAfterAFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFixture(t, 1, nil).join()
		m.BeginPoll()
		time.Sleep(time.Hour)
		m.EndPoll()
		time.Sleep(defaultMaxPollTime - time.Nanosecond)
		require.NoError(t, m.Err())

		m.session.mu.Lock()
		m.deadline = m.deadline.Add(-time.Hour) // as if the timer were to fire an hour late
		m.session.mu.Unlock()
		time.Sleep(defaultMaxPollTime)
		require.NoError(t, m.Err())
		time.Sleep(time.Second)
		require.ErrorIs(t, m.Err(), log.ErrFenced)
		require.Empty(t, m.Leases())
	})
}

func TestGroupHoldsAThousandMembers(t *testing.T) {
	f := newFixture(t, 2000, nil)
	members := joinMany(f, maxMembers)
	_, err := f.Join(t.Context(), inG)
	require.ErrorIs(t, err, record.ErrInvalid)
	for _, m := range members {
		require.Len(t, m.Leases(), 2)
	}
}

func TestBadJoinLeavesNoGroupBehind(t *testing.T) {
	f := newFixture(t, 1, nil)
	failing := func(context.Context) ([]record.Position, error) { return nil, errors.New("no start") }
	for want, c := range map[string]MemberConfig{
		"name is empty":   {Topics: inG.Topics},
		"256 bytes":       {Group: strings.Repeat("g", 256), Topics: inG.Topics},
		"Topics is empty": {Group: "g"},
		"MaxPollTime":     {Group: "g", Topics: inG.Topics, MaxPollTime: -1},
		`topic "b"`:       {Group: "g", Topics: []string{"a", "b"}},
		"no start":        {Group: "g", Topics: inG.Topics, Start: failing},
	} {
		_, err := f.Join(t.Context(), c)
		require.ErrorContains(t, err, want)
	}
	require.Empty(t, f.groups)
}

func joinMany(f *fixture, n int) []*Member {
	members := make([]*Member, n)
	var joins sync.WaitGroup
	for i := range members {
		joins.Go(func() {
			var err error
			members[i], err = f.Join(f.t.Context(), inG)
			assert.NoError(f.t, err)
		})
	}
	joins.Wait()
	return members
}

// One operation is a leave and a join, each until all partitions have their new owners.
func BenchmarkRebalance1000MembersOn10000Partitions(b *testing.B) {
	for name, assignor := range map[string]group.Assignor{"Sticky": group.Sticky, "Range": group.Range, "RoundRobin": group.RoundRobin} {
		b.Run(name, func(b *testing.B) {
			f := newFixture(b, 10_000, assignor)
			members := joinMany(f, maxMembers)
			settle := func() {
				for owned := 0; owned < 10_000; {
					owned = 0
					for _, m := range members {
						owned += releaseRevoked(m)
					}
				}
			}
			settle()
			for b.Loop() {
				members[0].Leave()
				members = members[1:]
				settle()
				members = append(members, f.join())
				settle()
			}
		})
	}
}
