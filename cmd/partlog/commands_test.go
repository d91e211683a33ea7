package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/record"
)

func TestEachCommandHasHelpAndJSON(t *testing.T) {
	require.Regexp(t, `^partlog \S+\n$`, output(t, "--version"))
	overview := output(t)
	for field := range reflect.TypeFor[commands]().Fields() {
		if _, isCommand := field.Tag.Lookup("cmd"); isCommand {
			name := strings.ToLower(field.Name)
			require.Contains(t, overview, "\n  "+name+" ")
			help := output(t, name, "--help")
			require.Contains(t, help, "Usage: partlog "+name)
			require.Contains(t, help, "--json")
		}
	}
	for _, args := range [][]string{{"bogus"}, {"read", "dir"}, {"read", "dir", "t", "--from", "yesterday"}, {"read", "dir", "t", "--from=-1"}} {
		o := feed(t, "", args...)
		require.Equal(t, outcome{exitUsage, "", o.err}, o)
		require.Contains(t, o.err, "--help")
	}
}

func TestLookingWorksBesideTheApplicationAndChangesNothing(t *testing.T) {
	dir, c, topic := application(t, 1, partlog.TopicConfig{Partitions: 2, MaxAge: time.Hour})
	put(t, topic, 0, "a", "b")
	put(t, topic, 1, "c")
	require.NoError(t, c.SeekGroup(t.Context(), "my group", "t", partlog.From(partlog.Position{Offset: 1})))
	look := func() {
		require.Equal(t, []string{"TOPIC PARTITIONS REPLICAS OFFSETS BYTES", "t 2 1 3 207"}, unaligned(output(t, "topics", dir)))
		require.JSONEq(t, `{"topic":"t","partitions":2,"replicas":1,"offsets":3,"bytes":207}`, output(t, "topics", dir, "--json"))
		require.Subset(t, unaligned(output(t, "describe", dir, "t")), []string{"max age 1h0m0s", "0 0 1 0 0 0 2 0:2 138", "1 0 1 0 0 0 1 0:1 69"})
		require.Contains(t, output(t, "describe", dir, "t", "--json"),
			`{"partition":1,"leader":0,"epoch":1,"replicas":[0],"isr":[0],"first":0,"highWatermark":1,"ends":{"0":1},"bytes":69}`)
		require.Equal(t, []string{`"my group" t 0 0 1 2 1`, `"my group" t 1 0 0 1 1`}, unaligned(output(t, "groups", dir))[1:])
		require.Contains(t, output(t, "groups", dir, "--json"), `{"group":"my group","topic":"t","partition":0,"first":0,"committed":1,"end":2,"lag":1}`+"\n")
		require.ElementsMatch(t, []string{"a", "b", "c"}, strings.Fields(output(t, "read", dir, "t")))
		require.Equal(t, "no damage found\n", output(t, "verify", dir))
		require.JSONEq(t, `{"damage":[]}`, output(t, "verify", dir, "--json"))
		require.Contains(t, output(t, "dump", filepath.Join(dir, "broker-0", "t-1")), `key null value "c"`)

		backup, exported := newPath(t), newPath(t)
		require.Equal(t, "backed up topic t to "+backup+"\n", output(t, "backup", dir, backup))
		require.ElementsMatch(t, stored(t, dir), stored(t, backup))
		require.Equal(t, output(t, "groups", dir), output(t, "groups", backup))
		require.Contains(t, output(t, "export", dir, "t", exported, "--json"), `{"topics":["t"],"to":`)
		feed(t, "", "backup", dir, exported).fails(t, "new or empty")
	}
	look()
	for _, args := range [][]string{{"produce", dir, "t"}, {"seek", dir, "g", "t", "latest"}, {"repair", dir}, {"import", dir, "u", dir},
		{"alter", dir, "t", "--max-age=1m", "--yes"}, {"delete", dir, "t", "--yes"}} {
		feed(t, "x", args...).fails(t, "stop the application")
	}
	require.NoError(t, c.Close())
	before := filesIn(t, dir)
	look()
	require.Equal(t, before, filesIn(t, dir))
}

func TestOnlyProduceCreatesACluster(t *testing.T) {
	missing, empty := newPath(t), t.TempDir()
	for _, dir := range []string{missing, empty} {
		for _, args := range [][]string{
			{"topics"}, {"describe", "t"}, {"groups"}, {"read", "t"}, {"verify"}, {"dump"}, {"backup", newPath(t)}, {"export", "t", newPath(t)},
			{"seek", "g", "t", "latest"}, {"repair"}, {"import", "t", empty}, {"alter", "t", "--compact"}, {"delete", "t"},
		} {
			feed(t, "", append([]string{args[0], dir}, args[1:]...)...).fails(t, dir)
		}
	}
	require.NoDirExists(t, missing)
	require.Empty(t, filesIn(t, empty))
}

func TestRefusedCommandLeavesNothingBehind(t *testing.T) {
	parent, hidden, empty := t.TempDir(), t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(hidden, ".keep"), nil, 0o600))
	noTopics, oneTopic := newPath(t), newPath(t)
	c, err := partlog.Open(noTopics, partlog.Options{})
	require.NoError(t, err)
	require.NoError(t, c.Close())
	output(t, "produce", oneTopic, "u")

	const tooOld = `{"value":"a","time":"1960-01-01T00:00:00Z"}`
	for _, dir := range []string{filepath.Join(parent, "a", "b"), hidden, noTopics, oneTopic} {
		feed(t, "a", "produce", dir, "bad name").fails(t, "bad name")
		feed(t, "a", "produce", dir, "__partlog_offsets").fails(t, "reserved")
		feed(t, "a", "produce", dir, "t", "--partitions", "0").fails(t, "at least 1")
		feed(t, "a", "produce", dir, "t", "--partitions", "20000").fails(t, "20000")
		feed(t, "a", "produce", dir, "t", "--json").fails(t, "line 1")
		feed(t, tooOld, "produce", dir, "t", "--json").fails(t, "line 1")
		feed(t, "", "produce", dir, "t", "no-such-file").fails(t, "no-such-file")
		feed(t, "", "import", dir, "bad name", filepath.Join(oneTopic, "broker-0", "u-0"), "--create").fails(t, "bad name")
		feed(t, "", "import", dir, "t", "no-such-folder", "--create").fails(t, "no-such-folder")
		feed(t, "", "import", dir, "t", empty, "--create").fails(t, "no segment")
	}
	feed(t, tooOld, "produce", oneTopic, "u", "--json").fails(t, "line 1")
	require.DirExists(t, parent)
	require.NoDirExists(t, filepath.Join(parent, "a"))
	require.Equal(t, map[string]string{filepath.Join(hidden, ".keep"): ""}, filesIn(t, hidden))
	require.Empty(t, output(t, "topics", noTopics, "--json"))
	require.Equal(t, []string{"u 1 1 0 0"}, unaligned(output(t, "topics", oneTopic))[1:])

	begun := newPath(t)
	feed(t, `{"value":"kept"}`+"\n"+tooOld, "produce", begun, "t", "--json").fails(t, "line 2")
	require.Equal(t, "kept\n", output(t, "read", begun, "t"))
}

func TestInterruptedCommandNamesTheSignal(t *testing.T) {
	ctx, interrupt := context.WithCancelCause(t.Context())
	interrupt(errors.New("interrupt signal received"))
	dir, _, topic := application(t, 1, partlog.TopicConfig{})
	put(t, topic, 0, "a")
	invoke(ctx, streams{}, "read", dir, "t").fails(t, "interrupt signal received")
}

func TestReadStartsWhereItIsTold(t *testing.T) {
	dir := newPath(t)
	feed(t, `{"key":"a","value":"old","time":"2020-01-01T00:00:00Z"}
		{"key":"a","value":"new","time":"2024-01-01T01:00:00+01:00"}`, "produce", dir, "t", "--json", "--partitions", "2").ok(t)
	require.Equal(t, "new\n", output(t, "read", dir, "t", "--from", "2024-01-01T00:00:00Z"))
	require.Equal(t, "new\n", output(t, "read", dir, "t", "--from", "1", "--partition", "0"))
	require.Empty(t, output(t, "read", dir, "t", "--from", "latest"))
	require.Empty(t, output(t, "read", dir, "t", "--partition", "1"))
	feed(t, "", "read", dir, "t", "--from", "1").fails(t, "needs --partition")
	feed(t, "", "read", dir, "t", "--from", "3", "--partition", "0").fails(t, "out of range")
	feed(t, "", "read", dir, "t", "--partition", "2").fails(t, "partition")
	feed(t, "", "read", dir, "u").fails(t, `"u": not found`)
	invoke(t.Context(), streams{out: failingWriter{}}, "read", dir, "t").fails(t, "short write")
}

func TestFollowPrintsEachRecordAsItComesUntilInterrupted(t *testing.T) {
	dir, _, topic := application(t, 1, partlog.TopicConfig{})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	printed, out := io.Pipe()
	ended := make(chan outcome, 1)
	go func() {
		defer out.Close()
		ended <- invoke(ctx, streams{out: out}, "read", dir, "t", "--follow")
	}()
	lines := bufio.NewScanner(printed)
	for _, v := range []string{"a", "b"} {
		put(t, topic, 0, v)
		require.True(t, lines.Scan())
		require.Equal(t, v, lines.Text())
	}
	interrupt()
	(<-ended).ok(t)
}

func TestSeekMovesAllPartitionsOrOne(t *testing.T) {
	dir, c, topic := application(t, 1, partlog.TopicConfig{Partitions: 2})
	put(t, topic, 0, "a", "b")
	put(t, topic, 1, "c")
	require.NoError(t, c.Close())
	seek := func(args ...string) []string {
		return unaligned(output(t, append([]string{"seek", dir, "g", "t"}, args...)...))[1:]
	}
	require.Equal(t, "partlog: created group \"g\", which did not exist\n", feed(t, "", "seek", dir, "g", "t", "earliest").err)
	require.Equal(t, []string{"g t 0 0 2 2 0", "g t 1 0 1 1 0"}, seek("latest"))
	require.Equal(t, []string{"g t 0 0 1 2 1", "g t 1 0 1 1 0"}, seek("1", "--partition", "0"))
	require.Equal(t, []string{"g t 0 0 1 2 1", "g t 1 0 0 1 1"}, seek("2001-01-01T00:00:00Z", "--partition", "1"))
	feed(t, "", "seek", dir, "g", "t", "9", "--partition", "0").fails(t, "out of range")
	feed(t, "", "seek", dir, "g", "t", "0").fails(t, "needs --partition")
	require.Equal(t, []string{"g t 0 0 1 2 1", "g t 1 0 0 1 1"}, unaligned(output(t, "groups", dir))[1:])
}

func TestSeekMendsOnePartitionWhateverTheOthersCommitsAre(t *testing.T) {
	dir, c, topic := application(t, 1, partlog.TopicConfig{Partitions: 2})
	require.NoError(t, c.SeekGroup(t.Context(), "g", "t", partlog.Earliest()))
	for n := range 2 {
		put(t, topic, n, "a", "b", "c")
		deleteBefore(t, topic, n, 2)
	}
	require.NoError(t, c.Close())
	require.Equal(t, []string{"g t 0 2 2 3 1", "g t 1 2 0 3 1"}, unaligned(output(t, "seek", dir, "g", "t", "earliest", "--partition", "0"))[1:],
		"the other partition keeps its gap, for the group to hear of")
	require.Equal(t, []string{"g t 0 2 2 3 1", "g t 1 2 3 3 0"}, unaligned(output(t, "seek", dir, "g", "t", "3", "--partition", "1"))[1:])
	require.Equal(t, []string{"new t 0 2 2 3 1", "new t 1 2 3 3 0"}, unaligned(feed(t, "", "seek", dir, "new", "t", "3", "--partition", "1").out)[1:])
}

func TestNumbersWithLeadingZerosAreDecimal(t *testing.T) {
	dir := newPath(t)
	for text, want := range map[string]string{"010": "10", "09": "9", "+011": "11", "0x2": "2"} {
		output(t, "produce", dir, "t"+want, "--partitions", text)
		require.Contains(t, output(t, "topics", dir, "--json"), `"t`+want+`","partitions":`+want+",")
	}
	feed(t, "", "read", dir, "t9", "--partition", "010").fails(t, "10")
	feed(t, "", "seek", dir, "g", "t9", "0", "--partition", "010").fails(t, "10")
	feed(t, "", "read", dir, "t9", "--partition", "08", "--from", "010").fails(t, "offset 10")
	for _, text := range []string{"", "1.5", "1e1", "99999999999999999999"} {
		require.Equal(t, exitUsage, feed(t, "", "read", dir, "t9", "--partition="+text).exit, text)
	}
}

func TestVerifyFindsDamageAndRepairNamesWhatWasLost(t *testing.T) {
	dir, c, topic := application(t, 1, partlog.TopicConfig{})
	put(t, topic, 0, "first", "second", "third")
	require.NoError(t, c.Close())
	segment := filepath.Join(dir, "broker-0", "t-0", "00000000000000000000.log")
	data, err := os.ReadFile(segment)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(segment, bytes.Replace(data, []byte("second"), []byte("SECOND"), 1), 0o600))

	require.Contains(t, feed(t, "", "verify", dir).fails(t, "found 1 fault"), segment)
	require.Contains(t, feed(t, "", "verify", dir, "--json").fails(t, "found 1 fault"), `"position":73,"offset":1`)
	require.Equal(t, "first\n", feed(t, "", "read", dir, "t").fails(t, "corrupt"))
	require.Equal(t, "t-0: lost offsets 1 to 1\n", output(t, "repair", dir))
	require.JSONEq(t, `{"lost":[]}`, output(t, "repair", dir, "--json"))
	require.Equal(t, "no damage found\n", output(t, "verify", dir))
	require.Equal(t, "first\nthird\n", output(t, "read", dir, "t"))
}

func TestImportReadsWhatExportWrote(t *testing.T) {
	dir, _, topic := application(t, 1, partlog.TopicConfig{Partitions: 2})
	put(t, topic, 0, "a", "b")
	put(t, topic, 1, "c")
	exported, into := newPath(t), newPath(t)
	output(t, "export", dir, "t", exported)
	args := []string{"import", into, "t", filepath.Join(exported, "t-0"), filepath.Join(exported, "t-1")}
	feed(t, "", args...).fails(t, "--create")
	require.Equal(t, "imported topic t to "+into+"\n", output(t, append(args, "--create")...))
	require.ElementsMatch(t, unaligned(output(t, "read", dir, "t", "--json")), unaligned(output(t, "read", into, "t", "--json")))
	feed(t, "", args...).fails(t, "conflict")
}

func TestImportWarnsThatItStopsAtAnOpenTransaction(t *testing.T) {
	open := withByte(batchOf(t, 1, record.None, record.Record{Value: []byte("open")}), atAttributes+1, 1<<4)
	from := segmentOf(t, batchOf(t, 0, record.None, record.Record{Value: []byte("plain")}), resealed(open))
	dir := newPath(t)
	o := feed(t, "", "import", dir, "t", filepath.Dir(from), "--create")
	require.Zero(t, o.exit)
	require.Contains(t, o.err, "open transaction")
	require.Equal(t, "plain\n", output(t, "read", dir, "t"))
}

func TestUsersBytesReachNoTerminalAsControls(t *testing.T) {
	const nasty = "é\x1b[2J\r\n\x7f\u009b\u202e"
	dir, c, topic := application(t, 1, partlog.TopicConfig{UntilConsumedBy: []string{"g\u202e"}})
	_, err := topic.Produce(t.Context(), partlog.Record{Key: []byte(nasty), Value: []byte(nasty + "\x9b"), Headers: []partlog.Header{{Key: nasty}}})
	require.NoError(t, err)
	require.NoError(t, c.SeekGroup(t.Context(), "g\u202e", "t", partlog.Earliest()))
	for _, args := range [][]string{
		{"read", dir, "t"}, {"groups", dir}, {"describe", dir, "t"}, {"dump", filepath.Join(dir, "broker-0", "t-0")}, {"backup", dir, newPath(t) + "\u202e"},
		{nasty}, {"topics", nasty}, {"dump", nasty}, {"read", dir, nasty}, {"read", dir, "t", "--" + nasty}, {"produce", dir, "t", nasty},
	} {
		for _, format := range []string{"--json=false", "--json"} {
			o := invoke(t.Context(), streams{outTerminal: true}, append(args, format)...)
			require.NotEmpty(t, o.out+o.err)
			require.False(t, strings.ContainsAny(o.out+o.err, "\x1b\r\x7f\u009b\u202e"), "%q printed %q", args, o.out+o.err)
			require.True(t, utf8.ValidString(o.out+o.err), "%q printed %q", args, o.out+o.err)
		}
	}
	require.Equal(t, `é\x1b[2J\r\n\x7f\u009b\u202e\x9b`+"\n", invoke(t.Context(), streams{outTerminal: true}, "read", dir, "t").ok(t))
	require.Equal(t, nasty+"\x9b\n", output(t, "read", dir, "t"), "a pipe gets the value itself")
	feed(t, "", "dump", "caf\xe9").fails(t, `caf\xe9`)
}

func TestProgressShowsOnlyOnATerminalAndOnlyForLongWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shown := func(terminal bool, work time.Duration) string {
			var stderr strings.Builder
			var records atomic.Int64
			records.Store(7)
			stop := (&console{streams: streams{err: &stderr, errTerminal: terminal}}).showProgress("x", &records)
			time.Sleep(work)
			stop()
			return stderr.String()
		}
		require.Equal(t, "\rx: 0s, 7 records\rx: 1s, 7 records\r                \r", shown(true, 1100*time.Millisecond))
		require.Empty(t, shown(true, 100*time.Millisecond))
		require.Empty(t, shown(false, time.Minute))
	})
}
