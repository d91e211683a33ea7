package integration_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/ostest"
	"github.com/partlog/partlog/vfs"
)

func TestOpenRefusesBadOptions(t *testing.T) {
	disk := clustertest.ClosedCluster(t)
	clustertest.RequireRefused(t, disk, partlog.Options{Brokers: -1}, partlog.ErrInvalid, "Brokers")
	clustertest.RequireRefused(t, disk, partlog.Options{Brokers: 1 << 30}, partlog.ErrInvalid, "Brokers")
	clustertest.RequireRefused(t, disk, partlog.Options{Brokers: 2}, partlog.ErrInvalid, "the cluster has 3")
	clustertest.RequireRefused(t, disk, partlog.Options{Brokers: 4, ReadOnly: true}, partlog.ErrInvalid, "read-only")
	clustertest.RequireRefused(t, disk, partlog.Options{MaxOpenFiles: -1}, partlog.ErrInvalid, "MaxOpenFiles")
	_, err := partlog.Open("", partlog.Options{FS: disk})
	require.ErrorIs(t, err, partlog.ErrInvalid)
}

func TestOpenRefusesWhatIsNotItsFolder(t *testing.T) {
	disk := vfs.NewMem()
	require.NoError(t, disk.Mkdir(clustertest.MemDir))
	clustertest.RequireRefused(t, disk, partlog.Options{ReadOnly: true}, partlog.ErrInvalid, "no cluster")
	require.NoError(t, vfs.WriteFile(disk, clustertest.MemDir+"/thesis.txt", []byte("mine")))
	clustertest.RequireRefused(t, disk, partlog.Options{}, partlog.ErrInvalid, `"thesis.txt"`)

	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	_, err := partlog.Open(file, partlog.Options{})
	require.ErrorIs(t, err, partlog.ErrInvalid)
	require.ErrorContains(t, err, "not a folder")

	missing := filepath.Join(t.TempDir(), "missing")
	_, err = partlog.Open(missing, partlog.Options{ReadOnly: true})
	require.ErrorIs(t, err, partlog.ErrInvalid)
	require.NoDirExists(t, missing)
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	disk := clustertest.ClosedCluster(t)
	require.NoError(t, vfs.WriteFile(disk, clustertest.MemDir+"/format", []byte("partlog 3\n")))
	clustertest.RequireRefused(t, disk, partlog.Options{}, errors.ErrUnsupported, "format 3 is newer")
	require.NoError(t, vfs.WriteFile(disk, clustertest.MemDir+"/format", nil))
	clustertest.RequireRefused(t, disk, partlog.Options{}, partlog.ErrCorrupt, "format")
}

func TestOneGoodCopyOfTheMetadataIsEnough(t *testing.T) {
	damages := map[string]func(*testing.T, vfs.FS, string){
		"missing": func(t *testing.T, disk vfs.FS, path string) { require.NoError(t, disk.Remove(path)) },
		"empty":   func(t *testing.T, disk vfs.FS, path string) { require.NoError(t, vfs.WriteFile(disk, path, nil)) },
		"flipped": func(t *testing.T, disk vfs.FS, path string) {
			clustertest.EditFile(t, disk, path, func(data []byte) []byte { data[60] ^= 1; return data })
		},
	}
	for name, damage := range damages {
		clustertest.Bubble(t, name, func(t *testing.T) {
			disk := clustertest.ClosedCluster(t)
			for _, file := range []string{"/metadata.0", "/metadata.1", "/metadata.0"} { // each Open mends the other
				damage(t, disk, clustertest.MemDir+file)
				c := clustertest.OpenOn(t, disk, partlog.Options{})
				require.Equal(t, []string{"a", "b"}, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})))
				require.NoError(t, c.Close())
			}
			damage(t, disk, clustertest.MemDir+"/metadata.0")
			damage(t, disk, clustertest.MemDir+"/metadata.1")
			clustertest.RequireRefused(t, disk, partlog.Options{}, partlog.ErrCorrupt, "metadata")
		})
	}
}

func TestOutdatedMetadataDeletesNothingAndReusesNoEpoch(t *testing.T) {
	disk := clustertest.ClosedCluster(t)
	old, err := vfs.ReadFile(disk, clustertest.MemDir+"/metadata.0", 1<<20)
	require.NoError(t, err)
	c := clustertest.OpenOn(t, disk, partlog.Options{})
	last := clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "c")[0]
	clustertest.Put(t, clustertest.EnsureTopic(t, c, "later", partlog.TopicConfig{}), "x")
	require.NoError(t, c.Close())
	later := clustertest.Snapshot(t, disk, clustertest.ReplicaDir(0, "later-0"))

	require.NoError(t, vfs.WriteFile(disk, clustertest.MemDir+"/metadata.0", old))
	require.NoError(t, vfs.WriteFile(disk, clustertest.MemDir+"/metadata.1", old))
	c = clustertest.OpenOn(t, disk, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
	require.Greater(t, clustertest.Put(t, topic, "d")[0].Epoch, last.Epoch)
	require.Equal(t, []string{"a", "b", "c", "d"}, clustertest.ValuesOf(t, topic))
	require.Equal(t, later, clustertest.Snapshot(t, disk, clustertest.ReplicaDir(0, "later-0")))
}

const holdVariable = "PARTLOG_TEST_HOLD"

func TestFolderHasOneOwner(t *testing.T) {
	if dir := os.Getenv(holdVariable); dir != "" {
		_, err := partlog.Open(dir, partlog.Options{})
		fmt.Println("locked:", errors.Is(err, partlog.ErrLocked))
		_, _ = os.Stdin.Read(make([]byte, 1)) // until it is killed
		return
	}
	dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	if !ostest.TrySymlink(t, dir, link) {
		link = dir + "/."
	}
	child := func() (said string, kill func()) {
		cmd := exec.Command(os.Args[0], "-test.run=^TestFolderHasOneOwner$")
		cmd.Env = append(os.Environ(), holdVariable+"="+dir)
		_, err := cmd.StdinPipe()
		require.NoError(t, err)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		said, err = bufio.NewReader(out).ReadString('\n')
		require.NoError(t, err)
		return said, func() {
			require.NoError(t, cmd.Process.Kill())
			require.Error(t, cmd.Wait())
		}
	}

	c := clustertest.OpenDir(t, dir, partlog.Options{})
	before := clustertest.Snapshot(t, vfs.OS(), dir)
	for _, path := range []string{dir, link} {
		_, err := partlog.Open(path, partlog.Options{})
		require.ErrorIs(t, err, partlog.ErrLocked)
	}
	said, kill := child()
	kill()
	require.Equal(t, "locked: true\n", said, "the refused opens left the lock intact")
	require.Equal(t, before, clustertest.Snapshot(t, vfs.OS(), dir))
	require.NoError(t, c.Close())

	said, kill = child()
	require.Equal(t, "locked: false\n", said)
	_, err := partlog.Open(dir, partlog.Options{})
	require.ErrorIs(t, err, partlog.ErrLocked)
	kill()
	clustertest.OpenDir(t, dir, partlog.Options{})
}

func TestOpensThatFailHalfwayLeakNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	original := clustertest.ClosedCluster(t)
	failures := 0
	clustertest.Bubble(t, "each call fails in turn", func(t *testing.T) {
		for n := range 1000 {
			disk := original.Clone()
			disk.FailNth(1+n%150, errors.New("input/output error"))
			if c, err := partlog.Open(clustertest.MemDir, partlog.Options{FS: disk}); err != nil {
				failures++
			} else {
				_ = c.Close() // the fault may fall here
			}
			files, mappings := disk.Handles()
			require.Zero(t, files+mappings, "call %d", n)
		}
	})
	require.Greater(t, failures, 10)
}

func TestCloseEndsEveryCall(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for round := range 20 {
		disk := vfs.NewMem()
		c := clustertest.OpenOn(t, disk, partlog.Options{Brokers: 3})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 2, SegmentBytes: 500, MaxBytes: 2000})
		ctx := context.Background()
		calls := []func() error{
			func() error { _, err := topic.Produce(ctx, clustertest.WithValues("a", "b")...); return err },
			func() error {
				_, err := clustertest.Collect(topic.Tail(ctx, partlog.Latest()))
				return ignore(err, partlog.ErrOutOfRange)
			},
			func() error { return c.Reassign(ctx, "t", 0, []int{round % 3, (round + 1) % 3}) },
			func() error { return errors.Join(c.StopBroker(ctx, 2), c.StartBroker(ctx, 2)) },
			func() error { _, err := c.Verify(ctx); return err },
		}
		var started, ended sync.WaitGroup
		errs := make([]error, len(calls)+2)
		for i, call := range calls {
			started.Add(1)
			ended.Go(func() {
				started.Done()
				for errs[i] == nil {
					errs[i] = ignore(call(), partlog.ErrNotEnoughReplicas)
				}
			})
		}
		started.Wait()
		for range round {
			_ = calls[0]() // it only varies how far the others have got
		}
		for i := range 2 {
			ended.Go(func() { errs[len(calls)+i] = c.Close() })
		}
		ended.Wait()
		for i, err := range errs[:len(calls)] {
			if !errors.Is(err, partlog.ErrUnknownOutcome) {
				require.ErrorIs(t, err, partlog.ErrClosed, "call %d", i)
			}
		}
		require.NoError(t, errors.Join(errs[len(calls):]...))
		files, mappings := disk.Handles()
		require.Zero(t, files+mappings)
	}
}

func ignore(err, expected error) error {
	if errors.Is(err, expected) && !errors.Is(err, partlog.ErrClosed) {
		return nil
	}
	return err
}

func TestOpenFilesStayWithinTheBound(t *testing.T) {
	disk := vfs.NewMem()
	const bound = 8
	for range 2 {
		c := clustertest.OpenOn(t, disk, partlog.Options{MaxOpenFiles: bound})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 50, SegmentBytes: 100})
		for n := range 50 {
			clustertest.PutEach(t, clustertest.PartitionOf(t, topic, n), "a", "b")
			files, _ := disk.Handles()
			require.LessOrEqual(t, files, bound+1, "the lock is one more")
		}
		require.Zero(t, len(clustertest.ValuesOf(t, topic))%100)
		require.NoError(t, c.Close())
	}
}

func TestRelativeFolderStaysWhereItWasOpened(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	c := clustertest.OpenDir(t, "data", partlog.Options{MaxDiskBytes: clustertest.SmallBudget})
	t.Chdir(t.TempDir())
	clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "0")
	require.DirExists(t, filepath.Join(home, "data", "broker-0", "t-0"))
}
