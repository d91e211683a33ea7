package sim

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

var cutStride = flag.Int("sim.stride", 31, "cut the power at one in so many disk calls of the journal's life; 1 takes all")

// divergedValue is in a record that only a deposed leader has.
const divergedValue = "diverged"

func TestPowerCutAtEveryDiskCallWhileTheJournalWraps(t *testing.T) {
	forLoneAndReplicated(t, func(t *testing.T, life *journalLife) {
		seed := startingSeed()
		synctest.Test(t, func(t *testing.T) {
			for i := int(seed % uint64(*cutStride)); i < len(life.moments); i += *cutStride {
				m, torn := life.moments[i], newDice(seed, uint64(i)).Rand
				if m.call.Op == vfs.OpSync && i%2 == 0 {
					torn = nil
				}
				require.NoError(t, life.survives(t, i, cutPower(m.disk.Clone(), torn)), "seed %d, torn %t, %s", seed, torn != nil, m)
			}
		})
		t.Logf("%d calls may change the disk", len(life.moments))
	})
}

func TestSecondPowerCutWhileTheJournalIsReplayed(t *testing.T) {
	const cutsPerRecovery = 4
	forLoneAndReplicated(t, func(t *testing.T, life *journalLife) {
		for seed := startingSeed(); seed < startingSeed()+uint64(*secondCuts/cutsPerRecovery/4); seed++ {
			synctest.Test(t, func(t *testing.T) {
				d := newDice(seed, 0)
				i := d.IntN(len(life.moments))
				m := life.moments[i]
				disk := m.disk.Clone()
				if !d.oneIn(3) { // otherwise the process was only killed
					cutPower(disk, luck(d))
				}
				recovery := &shortLife{disk: disk}
				recovery.watch()
				cluster, err := partlog.Open(clusterDir, partlog.Options{Brokers: 3, FS: disk})
				require.NoError(t, err, "seed %d, %s", seed, m)
				synctest.Wait()
				disk.Intercept(nil)
				recovery.moments = append(recovery.moments, moment{disk: disk.Clone()})
				require.NoError(t, cluster.Close())
				for range cutsPerRecovery {
					again := pick(d, recovery.moments...)
					require.NoError(t, life.survives(t, i, cutPower(again.disk.Clone(), luck(d))), "seed %d, %s, then %s", seed, m, again)
				}
			})
		}
	})
}

func forLoneAndReplicated(t *testing.T, test func(*testing.T, *journalLife)) {
	for _, replicas := range []int{1, 2} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			life := &journalLife{shortLife: &shortLife{disk: vfs.NewMem(), now: expectations{}}, replicas: replicas}
			synctest.Test(t, life.live)
			test(t, life)
		})
	}
}

// A journalLife has its topics on the same brokers, whose journals are as small as can be.
type journalLife struct {
	*shortLife
	replicas    int
	links       clustertest.Switchboard
	truncatedAt int // from this moment on, no replica may have the diverged record
}

func (s *journalLife) live(t *testing.T) {
	s.t = t
	var err error
	s.cluster, err = partlog.Open(clusterDir, partlog.Options{Brokers: 3, FS: s.disk, Replicator: &s.links})
	require.NoError(t, err)
	defer s.cluster.Close()
	limitJournals(s.cluster, journal.LeastBytes)
	s.createAtHome("events", partlog.TopicConfig{SegmentBytes: 1 << 20})
	s.createAtHome("table", partlog.TopicConfig{SegmentBytes: 600, Compact: true, TombstoneAge: time.Hour})
	s.commit("events", 0)
	s.watch()
	write := func(rounds int) {
		for range rounds {
			s.append("events", "abcdefgh")
			s.append("table", "abcd")
			synctest.Wait()
		}
	}
	write(5)
	s.commit("events", 2)
	s.do("compact", "table", func(*expectation) {}, s.cluster.Maintain)
	require.NotZero(t, s.offsetsIn("table")[0], "nothing was compacted")
	write(2)
	if s.replicas > 1 {
		s.diverge("events")
	}
	write(2)
	require.GreaterOrEqual(t, generationIn(s.disk.Clone(), 0), int64(4), "the journal has not wrapped three times")
	s.move("table", []int{2, 1}[:s.replicas])
	s.append("table", "e")
	s.move("table", []int{0, 1}[:s.replicas])
	write(1)
	s.do("delete", "events", func(e *expectation) { e.exists.after = false }, func(ctx context.Context) error {
		return s.cluster.DeleteTopic(ctx, "events")
	})
	s.createAtHome("events", partlog.TopicConfig{})
	s.append("events", "z")
	write(1)
	s.do("close with", "events", func(*expectation) {}, func(context.Context) error { return s.cluster.Close() })
	s.disk.Intercept(nil)
}

func (s *journalLife) createAtHome(topic string, c partlog.TopicConfig) {
	c.Replicas = s.replicas
	s.do("create", topic, func(e *expectation) { *e = expectation{exists: span[bool]{false, true}, compact: c.Compact} }, func(ctx context.Context) error {
		_, err := s.cluster.EnsureTopic(ctx, topic, c)
		return err
	})
	s.move(topic, []int{0, 1}[:s.replicas])
}

func (s *journalLife) move(topic string, brokers []int) {
	s.do("move", topic, func(*expectation) {}, func(ctx context.Context) error { return s.cluster.Reassign(ctx, topic, 0, brokers) })
}

// diverge has broker 0 journal a record that broker 1 never gets, and then follow broker 1.
func (s *journalLife) diverge(topic string) {
	stale := partlog.Record{Key: []byte("x"), Value: []byte(divergedValue)}
	before := s.now[topic]
	s.links.Set(1, true)
	s.expect("diverge in", topic, func(e *expectation) {
		e.records, e.end.after = slices.Concat(e.records, []partlog.Record{stale}), e.end.after+1
	})
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Millisecond)
	defer cancel()
	_, err := s.cluster.Produce(ctx, topic, stale)
	require.ErrorIs(s.t, err, partlog.ErrUnknownOutcome)
	require.NoError(s.t, s.cluster.ElectUnclean(s.t.Context(), topic, 0, 1))
	s.links.Set(1, false)
	time.Sleep(time.Second)
	synctest.Wait()
	s.expect("after the truncation of", topic, func(e *expectation) { *e = before })
	s.truncatedAt = len(s.moments)
}

// survives says what is wrong with a disk that lost power at the given moment, to readers first and then to a writer.
func (s *journalLife) survives(t *testing.T, at int, disk *vfs.Mem) error {
	m, before := s.moments[at], clustertest.Snapshot(t, disk, clusterDir)
	reader, err := partlog.Open(clusterDir, partlog.Options{FS: disk, ReadOnly: true})
	if err != nil {
		return err
	}
	for name, e := range m.expectations {
		if !e.exists.before || !e.exists.after {
			continue
		}
		p, unread := onlyPartition(reader, name)
		if unread == nil {
			var records []partlog.Record
			if records, unread = collect(p.Read(t.Context(), partlog.Earliest())); unread == nil {
				unread = e.isHeldBy(records)
			}
		}
		if unread != nil {
			err = errors.Join(err, fmt.Errorf("%s on a read-only cluster: %w", name, unread))
		}
		err = errors.Join(err, s.checkLogs(t, at, name, log.Config{FS: disk, ReadOnly: true}), s.checkLogs(t, at, name, log.Config{FS: disk.Clone()}))
	}
	if err := errors.Join(err, reader.Close()); err != nil {
		return err
	}
	if !maps.Equal(before, clustertest.Snapshot(t, disk, clusterDir)) {
		return errors.New("a reader has changed the disk")
	}
	return m.recovers(disk)
}

// checkLogs opens each of a topic's folders by itself. A move leaves others beside the whole ones.
func (s *journalLife) checkLogs(t *testing.T, at int, topic string, c log.Config) (err error) {
	whole := 0
	for broker := range 3 {
		entries, _ := c.FS.List(brokerDir(broker)) // without a folder there is no replica
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name, topic) {
				continue
			}
			records, unread := readAlone(t.Context(), filepath.Join(brokerDir(broker), entry.Name), c)
			if at >= s.truncatedAt && slices.ContainsFunc(records, func(r partlog.Record) bool { return string(r.Value) == divergedValue }) {
				return fmt.Errorf("broker %d has the truncated record again", broker)
			}
			if unread == nil {
				unread = s.moments[at].expectations[topic].isHeldBy(records)
			}
			if err = errors.Join(err, unread); unread == nil {
				whole++
			}
		}
	}
	if whole >= s.replicas || s.moments[at].expectations[topic].end.before == 0 {
		return nil
	}
	return errors.Join(fmt.Errorf("%d logs of %s are whole by themselves, with ReadOnly %t", whole, topic, c.ReadOnly), err)
}

func readAlone(ctx context.Context, dir string, c log.Config) ([]partlog.Record, error) {
	l, err := log.Open(dir, c)
	if err != nil {
		return nil, err
	}
	first, _ := l.Offsets()
	records, err := collect(l.Read(ctx, first))
	return records, errors.Join(err, l.Health().Damage, l.Close())
}

// isHeldBy wants every acknowledged record, save those that compaction may have dropped.
func (e expectation) isHeldBy(records []partlog.Record) error {
	var end int64
	if len(records) > 0 {
		end = records[len(records)-1].Offset + 1
	}
	if !e.end.allows(end) || !maps.Equal(replay(records), replay(e.records[:end])) || !e.compact && int64(len(records)) != end {
		return fmt.Errorf("%d records end at %d, and %d were acknowledged", len(records), end, e.end.before)
	}
	return nil
}
