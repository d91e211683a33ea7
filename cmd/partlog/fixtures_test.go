package main

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
)

type outcome struct {
	exit     int
	out, err string
}

func invoke(ctx context.Context, std streams, args ...string) outcome {
	var out, err strings.Builder
	if std.out == nil {
		std.out = &out
	}
	std.err = &err
	exit := run(ctx, args, std)
	return outcome{exit, out.String(), err.String()}
}

func feed(t *testing.T, stdin string, args ...string) outcome {
	return invoke(t.Context(), streams{in: strings.NewReader(stdin)}, args...)
}

// ok returns the output of a command that must succeed.
func (o outcome) ok(t *testing.T) string {
	t.Helper()
	require.Empty(t, o.err)
	require.Zero(t, o.exit)
	return o.out
}

// fails returns the output of a command that must fail with these words.
func (o outcome) fails(t *testing.T, words string) string {
	t.Helper()
	require.Contains(t, o.err, words)
	require.Equal(t, exitFailure, o.exit)
	return o.out
}

func output(t *testing.T, args ...string) string {
	t.Helper()
	return feed(t, "", args...).ok(t)
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "data") }

// application opens a cluster with topic "t", as the program that owns the folder would.
func application(t *testing.T, brokers int, cfg partlog.TopicConfig) (dir string, c *partlog.Cluster, topic *partlog.Topic) {
	t.Helper()
	dir = newPath(t)
	c, err := partlog.Open(dir, partlog.Options{Brokers: brokers})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	topic, err = c.EnsureTopic(t.Context(), "t", cfg)
	require.NoError(t, err)
	return dir, c, topic
}

// put writes each value as a batch of its own.
func put(t *testing.T, topic *partlog.Topic, partition int, values ...string) {
	t.Helper()
	p, err := topic.Partition(partition)
	require.NoError(t, err)
	for _, v := range values {
		_, err := p.Produce(t.Context(), partlog.Record{Value: []byte(v)})
		require.NoError(t, err)
	}
}

func deleteBefore(t *testing.T, topic *partlog.Topic, partition int, offset int64) {
	t.Helper()
	p, err := topic.Partition(partition)
	require.NoError(t, err)
	require.NoError(t, p.DeleteBefore(t.Context(), offset))
}

// lookAt opens topic "t" for reading.
func lookAt(t *testing.T, dir string) (topic *partlog.Topic, done func()) {
	t.Helper()
	c, err := partlog.Open(dir, partlog.Options{ReadOnly: true})
	require.NoError(t, err)
	topic, err = c.Topic("t")
	require.NoError(t, err)
	return topic, func() { require.NoError(t, c.Close()) }
}

// stored returns topic "t" through the library, with no locations.
func stored(t *testing.T, dir string) (records []partlog.Record) {
	t.Helper()
	topic, done := lookAt(t, dir)
	defer done()
	for r, err := range topic.Read(t.Context(), partlog.Earliest()) {
		require.NoError(t, err)
		r.Location = partlog.Location{}
		records = append(records, r)
	}
	return records
}

func filesIn(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() || e.Name() == "lock" { // Windows lets nobody read a locked file
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

// unaligned makes each run of spaces one.
func unaligned(table string) (lines []string) {
	for line := range strings.Lines(table) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines
}

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 0, io.ErrShortWrite }
