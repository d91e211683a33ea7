package integration_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

// A transcript is a scenario on one partition. Each line is a command, a comment, or, indented, what the command
// before it must print once everything has come to rest.
func TestFailoverTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/failover/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		clustertest.Bubble(t, strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			s := &stage{t: t, disk: vfs.NewMem(), wire: &clustertest.Switchboard{}, resumes: map[int]func(){}, sends: map[string]chan string{}}
			var got strings.Builder
			for line := range strings.Lines(string(text)) {
				if strings.HasPrefix(line, " ") {
					continue
				}
				got.WriteString(line)
				if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
					if out := s.run(words[0], words[1:]); out != "" {
						got.WriteString("  " + out + "\n")
					}
					synctest.Wait()
				}
			}
			require.Equal(t, string(text), got.String())
		})
	}
}

type stage struct {
	t       *testing.T
	disk    *vfs.Mem
	wire    *clustertest.Switchboard
	cluster *partlogtest.Cluster
	resumes map[int]func()
	sends   map[string]chan string
}

func (s *stage) number(word string) int {
	n, err := strconv.Atoi(word)
	require.NoError(s.t, err)
	return n
}

func (s *stage) partition() *partlog.Partition {
	topic, err := s.cluster.Topic("t")
	require.NoError(s.t, err)
	return clustertest.PartitionOf(s.t, topic, 0)
}

func (s *stage) run(command string, args []string) string {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	switch command {
	case "open":
		s.open(args)
	case "status":
		st := clustertest.StatusOf(s.t, s.partition())
		ends := make([]int64, len(st.Replicas))
		for i, b := range st.Replicas {
			ends[i] = st.Ends[b]
		}
		return fmt.Sprintf("leader %d, replicas %v, ISR %v, committed %d, ends %v", st.Leader, st.Replicas, st.ISR, st.HighWatermark, ends)
	case "controller":
		return fmt.Sprint(s.cluster.ControllerID())
	case "produce":
		return produced(s.partition().Produce(ctx, clustertest.WithValues(args...)...))
	case "send": // a produce that is left waiting
		result, p := make(chan string, 1), s.partition()
		s.sends[args[0]] = result
		go func() { result <- produced(p.Produce(s.t.Context(), clustertest.WithValues(args...)...)) }()
	case "result":
		select {
		case out := <-s.sends[args[0]]:
			return out
		default:
			return "waiting"
		}
	case "produce-at":
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return produced(s.partition().ProduceAt(ctx, int64(s.number(args[0])), clustertest.WithValues(args[1:]...)...))
	case "alter":
		return errorName(s.cluster.AlterTopic(ctx, "t", func(cfg *partlog.TopicConfig) { s.configure(nil, cfg, args) }))
	case "recreate":
		require.NoError(s.t, s.cluster.DeleteTopic(ctx, "t"))
		clustertest.EnsureTopic(s.t, s.cluster, "t", partlog.TopicConfig{})
	case "reopen":
		require.NoError(s.t, s.cluster.Close())
		s.cluster = partlogtest.New(s.t, partlog.Options{FS: s.disk, Replicator: s.wire})
	case "read":
		values, err := clustertest.Collect(s.partition().Read(ctx, partlog.Earliest()))
		return strings.TrimSpace(fmt.Sprint(values, " ", errorName(err)))
	case "offsets":
		first, next, err := s.partition().Offsets(ctx)
		return strings.TrimSpace(fmt.Sprint(first, next, " ", errorName(err)))
	case "wait":
		d, err := time.ParseDuration(args[0])
		require.NoError(s.t, err)
		time.Sleep(d)
	case "powercut":
		s.cluster = s.cluster.PowerCut()
	case "delete-before":
		return errorName(s.partition().DeleteBefore(ctx, int64(s.number(args[0]))))
	case "balance":
		return errorName(s.cluster.BalanceLeaders(ctx))
	case "reassign", "start-reassign":
		var brokers []int
		for _, b := range args {
			brokers = append(brokers, s.number(b))
		}
		if command == "start-reassign" {
			go func() { _ = s.cluster.Reassign(s.t.Context(), "t", 0, brokers) }() // status shows the result
			return ""
		}
		return errorName(s.cluster.Reassign(ctx, "t", 0, brokers))
	case "same-bytes":
		return s.sameBytes()
	default:
		return s.onBroker(ctx, command, s.number(args[0]), args[1:])
	}
	return ""
}

func (s *stage) onBroker(ctx context.Context, command string, broker int, args []string) string {
	switch command {
	case "crash":
		s.cluster.Crash(broker)
	case "restart":
		s.cluster.Restart(broker)
	case "stop":
		return errorName(s.cluster.StopBroker(ctx, broker))
	case "stall":
		s.resumes[broker] = s.cluster.Stall(broker)
	case "resume":
		s.resumes[broker]()
	case "unplug": // its fetches wait, both ways
		s.wire.Set(broker, true)
	case "plug":
		s.wire.Set(broker, false)
	case "unclean":
		return errorName(s.cluster.ElectUnclean(ctx, "t", 0, broker))
	case "wipe":
		clustertest.RemoveTree(s.t, s.disk, clustertest.ReplicaDir(broker, "t-0"))
	case "lose-marker":
		require.NoError(s.t, s.disk.Remove(clustertest.ReplicaDir(broker, "t-0")+"/replica.id"))
	case "flip":
		clustertest.FlipIn(s.t, s.disk, clustertest.ReplicaDir(broker, "t-0"), args[0])
	case "shorten":
		files := clustertest.SegmentsIn(s.t, s.disk, clustertest.ReplicaDir(broker, "t-0"))
		clustertest.EditFile(s.t, s.disk, files[len(files)-1], func(data []byte) []byte { return data[:len(data)/2] })
	case "fail-sync":
		s.disk.Intercept(func(call vfs.Call) error {
			if call.Op != vfs.OpSync || !strings.HasPrefix(filepath.ToSlash(call.Path), clustertest.ReplicaDir(broker, "t-0")) || !strings.HasSuffix(call.Path, ".log") {
				return nil
			}
			s.disk.Intercept(nil)
			return errors.New("input/output error")
		})
	default:
		s.t.Fatalf("no command %q", command)
	}
	return ""
}

func (s *stage) open(settings []string) {
	o, cfg := partlog.Options{Brokers: 3, FS: s.disk, Replicator: s.wire}, partlog.TopicConfig{}
	s.configure(&o, &cfg, settings)
	s.cluster = partlogtest.New(s.t, o)
	clustertest.EnsureTopic(s.t, s.cluster, "t", cfg)
}

func (s *stage) configure(o *partlog.Options, cfg *partlog.TopicConfig, settings []string) {
	for _, setting := range settings {
		switch name, value, _ := strings.Cut(setting, "="); name {
		case "brokers":
			o.Brokers = s.number(value)
		case "replicas":
			cfg.Replicas = s.number(value)
		case "minisr":
			cfg.MinISR = s.number(value)
		case "maxlagrecords":
			cfg.MaxLagRecords = int64(s.number(value))
		case "lazy":
			cfg.Sync = partlog.SyncNever()
		default:
			s.t.Fatalf("no setting %q", name)
		}
	}
}

// sameBytes closes the cluster.
func (s *stage) sameBytes() string {
	replicas := clustertest.StatusOf(s.t, s.partition()).Replicas
	require.NoError(s.t, s.cluster.Close())
	distinct := map[string]bool{}
	for _, b := range replicas {
		distinct[string(clustertest.LogBytes(s.t, s.disk, clustertest.ReplicaDir(b, "t-0")))] = true
	}
	return fmt.Sprint(len(distinct) == 1)
}

func produced(locations []partlog.Location, err error) string {
	return strings.TrimSpace(fmt.Sprint("offset ", locations[0].Offset, " ", errorName(err)))
}

func errorName(err error) string {
	var names []string
	for _, known := range []struct {
		name string
		err  error
	}{
		{"ErrUnknownOutcome", partlog.ErrUnknownOutcome}, {"ErrNotEnoughReplicas", partlog.ErrNotEnoughReplicas},
		{"ErrCorrupt", partlog.ErrCorrupt}, {"ErrInvalid", partlog.ErrInvalid}, {"ErrOutOfRange", partlog.ErrOutOfRange},
		{"ErrConflict", partlog.ErrConflict}, {"timeout", context.DeadlineExceeded},
	} {
		if errors.Is(err, known.err) {
			names = append(names, known.name)
		}
	}
	if err != nil && names == nil {
		return "error"
	}
	return strings.Join(names, ", ")
}
