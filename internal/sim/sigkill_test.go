package sim

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/partlog/partlog"
)

var kills = flag.Int("sim.kills", 20, "how often to kill the child process")

// With these set, the test binary is the child.
const (
	childDir   = "PARTLOG_SIM_CHILD_DIR"
	childRound = "PARTLOG_SIM_CHILD_ROUND"
)

const childGroup = "survivors"

// A killed process loses nothing under a lazy policy either, since the OS has its writes.
var childTopics = map[string]partlog.TopicConfig{
	"synced": {Partitions: 2, SegmentBytes: 4 << 10},
	"lazy":   {SegmentBytes: 16 << 10, Sync: partlog.SyncNever()},
}

func TestMain(m *testing.M) {
	if dir := os.Getenv(childDir); dir != "" {
		go func() { // it must not outlive a parent that was killed itself
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(1)
		}()
		fmt.Fprintln(os.Stderr, produceAndConsume(dir, os.Getenv(childRound)))
		os.Exit(1)
	}
	debug.SetGCPercent(400) // the heap is small, and short-lived
	os.Exit(m.Run())
}

// An event is one line from the child, which one write carries whole.
type event struct {
	kind string
	slot
	value string
}

type slot struct {
	stream
	offset int64
}

type stream struct {
	topic     string
	partition int
}

func slotOf(at partlog.Location) slot { return slot{stream{at.Topic, at.Partition}, at.Offset} }

func tell(kind string, at partlog.Location, value []byte) {
	fmt.Printf("%s %q %d %d %q\n", kind, at.Topic, at.Partition, at.Offset, value)
}

// produceAndConsume returns only if it fails.
func produceAndConsume(dir, round string) error {
	tell("opening", partlog.Location{}, nil)
	cluster, err := partlog.Open(dir, partlog.Options{Brokers: 3})
	if err != nil {
		return err
	}
	work, ctx := errgroup.WithContext(context.Background())
	var names []string
	for name, config := range childTopics {
		if err := insist(func() error { _, err := cluster.EnsureTopic(ctx, name, config); return err }); err != nil {
			return err
		}
		names = append(names, name)
	}
	for producer := range 4 {
		work.Go(func() error {
			for n := 0; ; n++ {
				value := fmt.Appendf(nil, "%s/%d/%d/%s", round, producer, n, strings.Repeat("x", n*37%400))
				at, err := cluster.Produce(ctx, names[n%len(names)], partlog.Record{Key: value, Value: value})
				if err == nil {
					tell("acknowledged", at[0], value)
				} else if !replicasLag(err) {
					return err
				}
			}
		})
	}
	work.Go(func() error { return consumeAndTell(ctx, cluster, names) })
	return work.Wait()
}

// replicasLag reports whether a call met replicas that a busy machine has kept out of the ISR. The child runs in real time.
func replicasLag(err error) bool {
	return errors.Is(err, partlog.ErrNotEnoughReplicas) || errors.Is(err, partlog.ErrUnknownOutcome)
}

func insist(call func() error) error {
	for {
		if err := call(); !replicasLag(err) {
			return err
		}
	}
}

func consumeAndTell(ctx context.Context, cluster *partlog.Cluster, topics []string) error {
	var consumer *partlog.Consumer
	err := insist(func() (err error) {
		consumer, err = cluster.NewConsumer(ctx, partlog.ConsumerConfig{Group: childGroup, Topics: topics, MaxPollTime: 24 * time.Hour})
		return err
	})
	for err == nil {
		var records []partlog.Record
		if err = insist(func() (err error) { records, err = consumer.Poll(ctx, 20); return err }); err != nil {
			break
		}
		for _, r := range records {
			tell("polled", r.Location, r.Value)
		}
		if err = insist(func() error { return consumer.Commit(ctx) }); err == nil {
			tell("committed", partlog.Location{}, nil)
		}
	}
	return err
}

// A witness is what the children have said before they died.
type witness struct {
	t         *testing.T
	values    map[slot]string
	committed map[stream]int64 // the group resumes here,
	polled    map[stream]int64 // or here, if its last commit went through unannounced
	story     []event          // of the group, for a failure's sake
}

func TestKilledProcessKeepsWhatItAcknowledgedAndCommitted(t *testing.T) {
	dir, d := t.TempDir(), newDice(startingSeed(), 0)
	w := &witness{t: t, values: map[slot]string{}, committed: map[stream]int64{}, polled: map[stream]int64{}}
	for round := range *kills {
		// Some die as they open, some amid their first writes, and most after commits.
		kind, count := "committed", 1+d.IntN(30)
		switch round % 4 {
		case 1:
			kind, count = "opening", 1
		case 2:
			kind, count = "acknowledged", 1+d.IntN(30)
		}
		w.hear(runChild(t, dir, round, kind, count))
	}
	require.NotEmpty(t, w.committed)
	synctest.Test(t, func(t *testing.T) { // where no timeout passes while the disk is slow
		w.t = t
		w.checkFolder(dir)
	})
	t.Logf("%d kills, %d records acknowledged or polled", *kills, len(w.values))
}

func (w *witness) checkFolder(dir string) {
	t := w.t
	cluster, err := partlog.Open(dir, partlog.Options{})
	require.NoError(t, err)
	defer cluster.Close()
	stored, seen := map[slot]string{}, map[string]bool{}
	for name := range childTopics {
		topic, err := cluster.Topic(name)
		require.NoError(t, err)
		for r, err := range topic.Read(t.Context(), partlog.Earliest()) {
			require.NoError(t, err)
			require.False(t, seen[string(r.Value)], "%s is there twice", r.Value)
			stored[slotOf(r.Location)], seen[string(r.Value)] = string(r.Value), true
		}
	}
	for at, value := range w.values {
		require.Equal(t, value, stored[at], "%+v", at)
	}
	offsets, err := cluster.GroupOffsets(t.Context(), childGroup)
	require.NoError(t, err)
	commits := map[stream]int64{}
	for _, o := range offsets {
		commits[stream{o.Topic, o.Partition}] = o.Committed
	}
	for name, config := range childTopics {
		for partition := range max(config.Partitions, 1) {
			w.resumes(stream{name, partition}, commits[stream{name, partition}])
		}
	}
	damage, err := cluster.Verify(t.Context())
	require.NoError(t, err)
	require.Empty(t, damage)
}

// runChild kills the child once it has told of count events of that kind, and returns all that it told.
func runChild(t *testing.T, dir string, round int, kind string, count int) (events []event) {
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), childDir+"="+dir, fmt.Sprint(childRound, "=", round))
	var complaint strings.Builder
	child.Stderr = &complaint
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		var e event
		_, err := fmt.Sscanf(lines.Text(), "%s %q %d %d %q", &e.kind, &e.topic, &e.partition, &e.offset, &e.value)
		require.NoError(t, err, lines.Text())
		if events = append(events, e); e.kind == kind {
			if count--; count == 0 {
				require.NoError(t, child.Process.Kill())
			}
		}
	}
	require.Error(t, child.Wait())
	require.Empty(t, complaint.String(), "round %d", round)
	require.LessOrEqual(t, count, 0, "the child ended by itself")
	return events
}

func (w *witness) hear(events []event) {
	next := map[stream]int64{}
	for _, e := range events {
		if e.kind != "acknowledged" {
			w.story = append(w.story, event{kind: e.kind, slot: e.slot})
		}
		switch e.kind {
		case "committed":
			for s, offset := range next {
				w.committed[s] = offset
			}
		case "polled":
			if want, again := next[e.stream]; again {
				require.Equal(w.t, want, e.offset, "%+v", e)
			} else {
				w.resumes(e.stream, e.offset)
			}
			next[e.stream], w.polled[e.stream] = e.offset+1, e.offset+1
			fallthrough
		case "acknowledged":
			if known, ok := w.values[e.slot]; ok {
				require.Equal(w.t, known, e.value, "%+v", e.slot)
			}
			w.values[e.slot] = e.value
		}
	}
}

func (w *witness) resumes(s stream, offset int64) {
	require.Contains(w.t, []int64{w.committed[s], w.polled[s]}, offset, "where the group resumes in %+v, after %v", s, w.story[max(0, len(w.story)-40):])
	w.committed[s] = offset
}
