//go:build realvolume

package integration_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

// An ext4 is a file system in an image that the test has made, mounted where only the test can see it.
type ext4 struct {
	t          *testing.T
	image, dir string
	root       *os.File // stays with this file system, whatever is mounted at dir later
}

func (v *ext4) run(command ...string) {
	v.t.Helper()
	output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	require.NoError(v.t, err, "%s: %s", command, output)
}

func (v *ext4) mount() {
	v.run("mount", "-t", "ext4", "-o", "loop,errors=remount-ro", v.image, v.dir)
	v.root = clustertest.Must(os.Open(v.dir))
	var own, outer unix.Stat_t
	require.NoError(v.t, unix.Fstat(int(v.root.Fd()), &own))
	require.NoError(v.t, unix.Stat(filepath.Dir(v.dir), &outer))
	require.NotEqual(v.t, outer.Dev, own.Dev, "no other file system may be frozen or shut down")
}

// ioctl takes a request of linux/fs.h or linux/ext4.h.
func (v *ext4) ioctl(request uint, argument int) error {
	return unix.IoctlSetPointerInt(int(v.root.Fd()), request, argument)
}

const (
	freeze, thaw       = 0xc0045877, 0xc0045878
	shutDown, noFlush  = 0x8004587d, 2
	patienceForRealISR = time.Minute
)

// remount waits until the broker has closed its files, which it must do by itself.
func (v *ext4) remount() {
	require.NoError(v.t, v.root.Close())
	require.Eventually(v.t, func() bool { return unix.Unmount(v.dir, 0) == nil }, 10*time.Second, 10*time.Millisecond)
	v.mount()
}

func TestRealBadVolumeUnderOneBrokerOfThree(t *testing.T) {
	require.NotEmpty(t, os.Getenv("PARTLOG_OWN_MOUNTS"), "run .ci/volume")
	for name, fault := range map[string]struct{ spoil, mend func(*ext4) }{
		"shut down": {func(v *ext4) { require.NoError(v.t, v.ioctl(shutDown, noFlush)) }, (*ext4).remount},
		// The kernel remounts no file system with files open for writing, but for an error, which this option fakes.
		"read-only": {func(v *ext4) { v.run("mount", "-o", "remount,abort", v.dir) }, (*ext4).remount},
		"frozen": {
			func(v *ext4) { require.NoError(v.t, v.ioctl(freeze, 0)) },
			func(v *ext4) { require.NoError(v.t, v.ioctl(thaw, 0)) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			require.NoError(t, clustertest.OpenDir(t, dir, clustertest.ThreeBrokers).Close())
			v := &ext4{t: t, image: filepath.Join(t.TempDir(), "image"), dir: filepath.Join(dir, "broker-0")}
			v.run("truncate", "-s", "64M", v.image)
			v.run("mkfs.ext4", "-q", v.image)
			v.mount()
			t.Cleanup(func() {
				_ = v.root.Close() // a remount that failed has closed it
				require.NoError(t, unix.Unmount(v.dir, unix.MNT_DETACH))
			})
			c := clustertest.OpenDir(t, dir, partlog.Options{})
			t.Cleanup(func() { _ = v.ioctl(thaw, 0) }) // before Close; it fails unless the test did
			topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{MaxLagTime: time.Second})
			p := clustertest.PartitionOf(t, topic, 0)
			require.NoError(t, c.Reassign(t.Context(), "t", 0, []int{0, 1, 2}))
			clustertest.Put(t, p, "a")
			require.NoError(t, c.SeekGroup(t.Context(), "g", "t", partlog.Earliest()))

			fault.spoil(v)
			// A thaw after all, so that a call which is stuck on the disk fails the test and does not hang it.
			defer time.AfterFunc(40*time.Second, func() { _ = v.ioctl(thaw, 0) }).Stop()
			ctx := within(t, 30*time.Second)
			_, err := p.Produce(ctx, clustertest.WithValues("b")...)
			require.NoError(t, err)
			require.NoError(t, c.SeekGroup(ctx, "g", "t", partlog.Latest()))
			require.Equal(t, []string{"a", "b"}, clustertest.ValuesOf(t, p))
			require.Equal(t, []int{1, 2}, clustertest.StatusOf(t, p).ISR)
			require.Positive(t, c.Stats().UnderReplicated)
			damage, err := c.Verify(ctx)
			require.NoError(t, err)
			require.True(t, slices.ContainsFunc(damage, func(d partlog.Damage) bool { return d.Broker == 0 }), damage)
			require.NoError(t, ctx.Err())

			fault.mend(v)
			require.Eventually(t, func() bool { return c.Stats().UnderReplicated == 0 }, patienceForRealISR, 10*time.Millisecond)
			require.NoError(t, c.Reassign(t.Context(), "t", 0, []int{0, 1, 2}))
			require.Equal(t, []string{"a", "b"}, clustertest.ValuesOf(t, p))
			require.Empty(t, clustertest.DamageIn(t, c))
		})
	}
}
