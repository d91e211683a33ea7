//go:build realkafka

package conformance

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/realkafka"
)

// command is the partlog command, which TestMain builds.
var command string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "partlog-conformance")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	command = filepath.Join(dir, "partlog")
	build := exec.Command("go", "build", "-o", command, "./cmd/partlog")
	build.Dir = "../.."
	if said, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, said))
	}
	m.Run()
}

// A server is partlog serve, in a process of its own.
type server struct {
	t         *testing.T
	dir, addr string
	flags     []string
	process   *exec.Cmd
}

func serve(t *testing.T, flags ...string) *server {
	s := &server{t: t, dir: filepath.Join(t.TempDir(), "data"), addr: "127.0.0.1:0", flags: flags}
	s.start()
	t.Cleanup(func() {
		require.NoError(t, s.stop(os.Interrupt))
		run(t, exec.Command(command, "verify", s.dir), "")
	})
	return s
}

// start returns once the server has printed its address, which it keeps from then on.
func (s *server) start() {
	s.process = exec.Command(command, append([]string{"serve", s.dir, "--listen", s.addr}, s.flags...)...)
	s.process.Stderr = s.t.Output()
	realkafka.DieWithParent(s.process)
	out, err := s.process.StdoutPipe()
	require.NoError(s.t, err)
	require.NoError(s.t, s.process.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(s.t, err)
	s.addr = strings.TrimSpace(strings.TrimPrefix(line, "listening on "))
}

func (s *server) stop(signal os.Signal) error {
	require.NoError(s.t, s.process.Process.Signal(signal))
	return s.process.Wait()
}

func patience(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// run returns the output of a command that must succeed.
func run(t *testing.T, cmd *exec.Cmd, input string) string {
	t.Helper()
	var out, diagnostics strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &diagnostics
	err := cmd.Run()
	require.NoError(t, err, "%q\n%s\n%s", cmd.Args, tail(out.String()), tail(diagnostics.String()))
	return out.String()
}

func tail(s string) string { return s[max(0, len(s)-4000):] }
