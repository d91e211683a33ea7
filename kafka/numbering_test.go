package kafka

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partlogtest"
)

const someID = ".0f6c5bd4a3e2481c9b7d2a11c3e4f5a6"

// brokerFolder holds the named folders, each with one record whose value is its name.
func brokerFolder(t *testing.T, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		writeSegment(t, filepath.Join(dir, name), 0, batchAt(t, 0, partlog.Record{Value: []byte(name)}))
	}
	return dir
}

// imported returns each partition's value, and the warnings.
func imported(t *testing.T, dirs ...string) (partitions []string, warnings string, err error) {
	text := newLogText()
	c := partlogtest.New(t, partlog.Options{Logger: slog.New(slog.NewTextHandler(text, &slog.HandlerOptions{Level: slog.LevelWarn}))}).Cluster
	if err := Import(t.Context(), c, "t", dirs...); err != nil {
		require.Empty(t, c.Topics())
		return nil, text.String(), err
	}
	return values(stored(t, c, "t")), text.String(), nil
}

func TestImportLeavesOutWhatTheBrokerLeftOver(t *testing.T) {
	for _, ending := range []string{"-delete", "-future", "-stray"} {
		for _, live := range [][]string{{"orders-0"}, {"orders-0", "orders-1"}} {
			leftover := "orders-0" + someID + ending
			got, warnings, err := imported(t, glob(t, brokerFolder(t, append(live, leftover)...), "orders-*")...)
			require.NoError(t, err)
			require.Equal(t, live, got)
			require.Contains(t, warnings, leftover)
		}
	}
}

func TestImportRefusesADoubtfulNumbering(t *testing.T) {
	for says, names := range map[string][]string{
		"left over":            {"orders-0" + someID + "-delete"},
		"partition 0 has only": {"orders-0" + someID + "-delete", "orders-1"},
		"partition 2 has only": {"orders-0", "orders-1", "orders-2" + someID + "-future"},
		"orders-0.bak":         {"orders-0", "orders-0.bak", "orders-1"},
		"orders-old":           {"orders-0", "orders-old"},
		"different topics":     {"orders-0", "orders-eu-0"},
		"as a shell sorts":     {"p0", "p1", "p10", "p2"},
	} {
		_, _, err := imported(t, glob(t, brokerFolder(t, names...), "*")...)
		require.ErrorIs(t, err, partlog.ErrInvalid, says)
		require.ErrorContains(t, err, says)
	}

	dir := brokerFolder(t, "orders-0", "orders-1", "orders-2", "a", "b")
	in := func(names string) (dirs []string) {
		for name := range strings.FieldsSeq(names) {
			dirs = append(dirs, filepath.Join(dir, name))
		}
		return dirs
	}
	_, _, err := imported(t, in("orders-0 orders-1")...)
	require.ErrorContains(t, err, "orders-2")
	_, _, err = imported(t, in("a b a")...)
	require.ErrorContains(t, err, "twice")
	got, _, err := imported(t, in("b a")...)
	require.NoError(t, err)
	require.Equal(t, []string{"b", "a"}, got)
	_, warnings, err := imported(t, in("orders-2")...)
	require.NoError(t, err)
	require.Contains(t, warnings, "becomes partition 0")

	for i, folder := range in("orders-0 orders-1 orders-2") {
		id := []string{"4Tb0mDFWQ0q3XkYzv1m9ew", "Vx2hJc7PRr6uN8aL0sKd1g"}[i/2]
		require.NoError(t, os.WriteFile(filepath.Join(folder, "partition.metadata"), []byte("version: 0\ntopic_id: "+id), 0o600))
	}
	_, _, err = imported(t, in("orders-0 orders-1 orders-2")...)
	require.ErrorContains(t, err, "topic ids")
}

func TestImportNamesRedpandasFormat(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "0-1-v1.log"), nil, 0o600))
	_, _, err := imported(t, dir)
	require.ErrorIs(t, err, partlog.ErrInvalid)
	require.ErrorContains(t, err, "Redpanda")
}
