package main

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/partlog/partlog"
)

func TestJSONCarriesEveryRecordExactly(t *testing.T) {
	field := rapid.OneOf(
		rapid.SampledFrom([][]byte{nil, {}, []byte(" "), []byte(`{"base64":""}`), []byte("\ufeff\ufffd\\ud800\r\n\x00😀")}),
		rapid.SliceOf(rapid.Byte()),
		rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }),
	)
	header := rapid.Custom(func(t *rapid.T) partlog.Header {
		return partlog.Header{Key: rapid.String().Draw(t, "key"), Value: field.Draw(t, "value")}
	})
	records := rapid.Custom(func(t *rapid.T) partlog.Record {
		millis := rapid.OneOf(rapid.Int64Range(0, 1<<42), rapid.Int64Range(0, math.MaxInt64-2000)).Draw(t, "time")
		return partlog.Record{
			Key: field.Draw(t, "key"), Value: field.Draw(t, "value"), Headers: rapid.SliceOfN(header, 0, 3).Draw(t, "headers"), Time: time.UnixMilli(millis),
		}
	})
	all := []partlog.Record{{Time: time.Date(10400, 2, 29, 0, 0, 0, 0, time.UTC)}, {Value: []byte(strings.Repeat("\x01", 300_000))}}
	for seed := range 500 {
		all = append(all, records.Example(seed))
	}
	dir, _, topic := application(t, 1, partlog.TopicConfig{})
	_, err := topic.Produce(t.Context(), all...)
	require.NoError(t, err)

	copied := newPath(t)
	require.JSONEq(t, `{"topic":"t","written":502}`, feed(t, output(t, "read", dir, "t", "--json"), "produce", copied, "t", "--json").ok(t))
	require.Equal(t, stored(t, dir), stored(t, copied))
}

func TestFilesAsPeopleSaveThemGiveTheSameRecords(t *testing.T) {
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string {
			s, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(s, "\n", "\r\n"))
			require.NoError(t, err)
			return s
		}
	}
	for name, save := range map[string]func(string) string{
		"clean":           func(s string) string { return s },
		"CRLF":            strings.NewReplacer("\n", "\r\n").Replace,
		"CR":              strings.NewReplacer("\n", "\r").Replace,
		"blank lines":     strings.NewReplacer("\n", "\n\n \t\r\n").Replace,
		"no last newline": func(s string) string { return strings.TrimSuffix(s, "\n") },
		"byte-order mark": func(s string) string { return "\ufeff" + s },
		"UTF-16":          utf16(unicode.LittleEndian),
		"UTF-16, big":     utf16(unicode.BigEndian),
	} {
		dir, file := newPath(t), newPath(t)
		require.NoError(t, os.WriteFile(file, []byte(save("a\n é😀 \n")), 0o600))
		require.Equal(t, "wrote 2 records to t\n", output(t, "produce", dir, "t", file), name)
		feed(t, save(`{"value":"a"}`+"\n"+` { "value" : " é😀 " , "headers" : [ ] } `+"\n"), "produce", dir, "t", "--json").ok(t)
		require.Equal(t, "a\n é😀 \na\n é😀 \n", output(t, "read", dir, "t"), name)
	}
}

func TestTimesAreReadAsDatabasesWriteThem(t *testing.T) {
	for _, text := range []string{"2026-01-31T09:30:00.5Z", "2026-01-31 09:30:00.5z", "2026-01-31T10:30:00.500+0100", "2026-01-31 04:30:00.5-05"} {
		r, err := parseRecord([]byte(`{"value":null,"time":"` + text + `"}`))
		require.NoError(t, err)
		require.Equal(t, time.Date(2026, 1, 31, 9, 30, 0, 5e8, time.UTC), r.Time)
	}
}

func TestPlainLinesAreKeptByteForByteAndNeverTakenForJSON(t *testing.T) {
	dir, lines := newPath(t), `{"value":"a"}`+"\ncaf\xe9\r\x00\n"+strings.Repeat("x", 1<<20)+"\n"
	feed(t, lines, "produce", dir, "t").ok(t)
	require.Equal(t, lines, output(t, "read", dir, "t"))
}

func TestBadLineIsNamedAndOnlyThoseBeforeItAreWritten(t *testing.T) {
	dir, c, _ := application(t, 1, partlog.TopicConfig{MaxBatchBytes: 1 << 10})
	require.NoError(t, c.Close())
	cases := map[string]string{
		`plain`:                       "not one JSON object",
		`{"value":"a"} {"value":"b"}`: "not one JSON object",
		`["a"]`:                       `jq -c '.[]'`,
		`5`:                           "not an object",
		`{`:                           "jq -c",
		` [ {"value":`:                "jq -c",
		`{"payload":"a"}`:             `unknown field "payload"`,
		`{"topic":"t","payload":null,"payload_error":"x"}`: "payload_error",
		`{"topic":"t","payload":"","headers":["a"]}`:       "names and values",
		`{"topic":"t","payload":"","ts":1.5}`:              "milliseconds",
		`{ }`:                                              `"value" is missing`,
		`{"Value":"a"}`:                                    `unknown field "Value"`,
		`{"value":"a","value":"b"}`:                        "twice",
		`{"value":5}`:                                      "not a string",
		`{"value":{"id":[1,{}]}}`:                          "not a string",
		`{"value":{"base64":null}}`:                        "not a string",
		`{"value":{"base64":"%"}}`:                         "base64",
		`{"value":"\ud83d"}`:                               "half a character",
		"{\"value\":\"caf\xe9\"}":                          "not UTF-8",
		`{"value":"","time":170000000}`:                    "not a time",
		`{"value":"","headers":{}}`:                        "not a list",
		`{"value":"","headers":[{}]}`:                      `"key" is missing`,

		`{"value":"","time":"2026-01-31T09:30:00"}`:     "with its zone",
		`{"value":"","time":"1960-01-01T00:00:00Z"}`:    "before 1970",
		`{"value":"` + strings.Repeat("x", 2000) + `"}`: "too large",
	}
	for line, cause := range cases {
		o := feed(t, `{"value":"good"}`+"\n\n"+line+"\n"+`{"value":"after"}`, "produce", dir, "t", "--json")
		require.Empty(t, o.fails(t, cause))
		require.Regexp(t, `^partlog: line 3: .*; 1 record written\n$`, o.err)
	}
	require.Equal(t, strings.Repeat("good\n", len(cases)), output(t, "read", dir, "t"))
	feed(t, "a", "produce", dir, "t", "--partitions", "2").fails(t, "Partitions")
}

func TestFailedReadWritesNoHalfLine(t *testing.T) {
	dir := newPath(t)
	broken := io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(errors.New("the disk is gone")))
	invoke(t.Context(), streams{in: broken}, "produce", dir, "t").fails(t, "line 2: the disk is gone; 1 record written")
	require.Equal(t, "whole\n", output(t, "read", dir, "t"))
}

func TestALineIsTakenWithoutWaitingForTheNext(t *testing.T) {
	for _, typed := range []string{"a\n", "a\r\n", "\na\n", "\ufeffa\n", "\xff\xfea\x00\n\x00", "\xfe\xff\x00a\x00\n"} {
		synctest.Test(t, func(t *testing.T) {
			from, keyboard := io.Pipe()
			defer keyboard.Close()
			in := newInput(t.Context(), from, lineFormat{})
			go in.advance()
			for i := range len(typed) {
				_, err := keyboard.Write([]byte{typed[i]})
				require.NoError(t, err)
			}
			synctest.Wait()
			require.Equal(t, "a", string(in.record.Value), "%q", typed)
		})
	}
}

func TestInterruptEndsAProduceThatWaitsForInput(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	dir, ended := newPath(t), make(chan outcome)
	in, keyboard := io.Pipe()
	defer keyboard.Close()
	go func() { ended <- invoke(ctx, streams{in: in}, "produce", dir, "t") }()
	for range 4 { // each write is taken only once an earlier line has been dealt with
		_, err := io.WriteString(keyboard, "typed\n")
		require.NoError(t, err)
	}
	interrupt()
	o := <-ended
	o.fails(t, "canceled; "+counted(len(stored(t, dir)), "record")+" written")
}

func TestFailedWriteNamesItsLineAndWhatBecameOfTheOthers(t *testing.T) {
	ctx, halt := context.WithCancelCause(t.Context())
	tally := &tally{halt: halt}
	tally.done(1)(partlog.Location{}, nil)
	tally.done(4)(partlog.Location{}, partlog.ErrUnknownOutcome)
	tally.done(2)(partlog.Location{}, partlog.ErrDiskFull)
	tally.done(3)(partlog.Location{}, nil)
	require.Error(t, ctx.Err())
	require.EqualError(t, tally.report(&input{line: 9, err: io.EOF}),
		"line 2: "+partlog.ErrDiskFull.Error()+"; 2 records written, some from later lines, and 1 that may have been")
}

func TestAKeySeparatorSplitsEachLineOnce(t *testing.T) {
	for typed, separator := range map[string]string{":": ":", `\t`: "\t", "\t": "\t", "=>": "=>", `\x1f`: "\x1f", `\`: `\`, `"`: `"`, "\xfe": "\xfe"} {
		dir := newPath(t)
		lines := strings.ReplaceAll("k|a|b\r\n|v\nk|\nno key\nk|late\n", "|", separator)
		feed(t, lines, "produce", dir, "t", "-K", typed).fails(t, "line 4: it has no")
		var got [][2][]byte
		for _, r := range stored(t, dir) {
			got = append(got, [2][]byte{r.Key, r.Value})
		}
		require.Equal(t, [][2][]byte{{[]byte("k"), []byte("a" + separator + "b")}, {{}, []byte("v")}, {[]byte("k"), {}}}, got, typed)
	}
	feed(t, "a:b", "produce", newPath(t), "t", "--key-separator=").fails(t, "one or more")
	feed(t, "a:b", "produce", newPath(t), "t", "--key-separator=:", "--json").fails(t, "plain lines")
}

func TestKcatsLinesAreRead(t *testing.T) {
	const envelope = `{"topic":"orders","partition":3,"offset":7,"broker":1,`
	at, headers := time.UnixMilli(1769851800123), []partlog.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}}
	for rest, want := range map[string]partlog.Record{
		`"tstype":"create","ts":1769851800123,"headers":["h","1","h",null],"key":"k","payload":"{\"a\":1}"}`: {
			Key: []byte("k"), Value: []byte(`{"a":1}`), Headers: headers, Time: at,
		},
		`"tstype":"logappend","ts":1769851800123,"headers":{"h":["1",null]},"key":"","payload":null}`: {Key: []byte{}, Headers: headers, Time: at},
		`"tstype":"unknown","ts":0,"headers":{"h":"1"},"key":null,"payload":""}`:                      {Value: []byte{}, Headers: headers[:1]},
		`"ts":-1,"key":"` + "\xff" + `","payload":"\u0000` + "\xfe\xc3\ufffdé" + `\n"}`:               {Key: []byte{0xff}, Value: []byte("\x00\xfe\xc3\ufffdé\n")},
	} {
		got, err := parseRecord([]byte(envelope + rest))
		require.NoError(t, err, rest)
		require.Equal(t, want, got)
	}
	dir := newPath(t)
	feed(t, envelope+`"payload":"theirs"}`+"\n"+`{"value":"payload"}`, "produce", dir, "t", "--json").ok(t)
	require.Equal(t, "theirs\npayload\n", output(t, "read", dir, "t"))
}

func TestPrettyJSONAsPlainLinesIsStoredWithAWarning(t *testing.T) {
	o := feed(t, "{\n  \"a\": 1\n}\n", "produce", newPath(t), "t")
	require.Equal(t, "wrote 3 records to t\n", o.out)
	require.Contains(t, o.err, "jq -c")
}
