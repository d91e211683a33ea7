//go:build unix

package integration_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

const pausedLagTime = time.Second

// No virtual clock can jump past a timer, so a real process is stopped for real.
func TestAPauseOfTheWholeProcessTimesOutNoBroker(t *testing.T) {
	if os.Getenv("PARTLOG_PAUSED") != "" {
		writeThroughAPause(t)
		return
	}
	t.Parallel()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "PARTLOG_PAUSED=1")
	resumed, output := clustertest.Must(child.StdinPipe()), bufio.NewScanner(clustertest.Must(child.StdoutPipe()))
	if err := child.Start(); err != nil {
		t.Skip("the test cannot start itself again, as under an emulator:", err)
	}
	for output.Scan() {
		if t.Log(output.Text()); output.Text() == "writing" {
			require.NoError(t, child.Process.Signal(syscall.SIGSTOP))
			time.Sleep(pausedLagTime * 5 / 4)
			require.NoError(t, child.Process.Signal(syscall.SIGCONT))
			require.NoError(t, resumed.Close())
		}
	}
	require.NoError(t, child.Wait())
}

// writeThroughAPause holds every sync from before the pause until a little after it.
func writeThroughAPause(t *testing.T) {
	disk := vfs.NewMem()
	c := clustertest.OpenOn(t, disk, clustertest.ThreeBrokers)
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{MaxLagTime: pausedLagTime})
	clustertest.Put(t, topic, "a")
	before := c.Stats()
	pause := sync.OnceFunc(func() {
		fmt.Println("writing")
		_, _ = os.Stdin.Read(make([]byte, 1)) // it ends after the pause
		time.Sleep(pausedLagTime / 20)
	})
	disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpSync {
			pause()
		}
		return nil
	})
	_, err := topic.Produce(context.Background(), clustertest.WithValues("b")...)
	require.NoError(t, err)
	after := c.Stats()
	require.Equal(t, []int64{before.Elections, before.ISRShrinks}, []int64{after.Elections, after.ISRShrinks})
}
