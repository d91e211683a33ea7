package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/record"
)

// A lineFormat says how a line becomes a record. With neither field set, the line is the value.
type lineFormat struct {
	json         bool
	keySeparator []byte
}

// An input gives a record for each line that is not blank.
type input struct {
	lines *bufio.Scanner
	lineFormat
	longest int

	line   int            // counted from 1
	record partlog.Record // valid until the next advance
	err    error          // io.EOF at the end
}

// newInput reads through a pipe, so that the end of ctx ends a read that waits for a terminal.
func newInput(ctx context.Context, from io.Reader, format lineFormat) *input {
	piped, pipe := io.Pipe()
	context.AfterFunc(ctx, func() { pipe.CloseWithError(context.Cause(ctx)) })
	go func() { pipe.CloseWithError(decode(pipe, from)) }()
	in := &input{lines: bufio.NewScanner(piped), lineFormat: format, longest: record.MaxBatchBytes}
	if in.json {
		in.longest *= len(`\u0000`) + 1
	}
	in.lines.Buffer(make([]byte, 64<<10), in.longest)
	in.lines.Split(splitLines())
	return in
}

// decode drops a byte-order mark, and turns UTF-16 into UTF-8. The decoder waits for three bytes, which would hold
// back a short first line, so it is used only if the first byte can begin a mark.
func decode(to io.Writer, from io.Reader) error {
	var first [1]byte
	if _, err := io.ReadFull(from, first[:]); err != nil {
		return err
	}
	from = io.MultiReader(bytes.NewReader(first[:]), from)
	if first[0] == 0xef || first[0] >= 0xfe {
		from = transform.NewReader(from, unicode.BOMOverride(transform.Nop))
	}
	_, err := io.Copy(to, from)
	return err
}

// splitLines ends lines at LF or CRLF, and at CR only in a file that has no LF: elsewhere a CR may be part of a value.
func splitLines() bufio.SplitFunc {
	sawLF := false
	searched := 0 // a long line comes in many reads, and must not be searched anew at each
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched, sawLF = 0, sawLF || !atEOF
		if !sawLF {
			if line, _, found := bytes.Cut(data, []byte("\r")); found {
				return len(line) + 1, line, nil
			}
		}
		return bufio.ScanLines(data, atEOF)
	}
}

func (in *input) advance() {
	for {
		in.line++
		more := in.lines.Scan()
		// After a failed read the scanner still gives what it has, which may be half a line.
		switch in.err = in.lines.Err(); {
		case errors.Is(in.err, bufio.ErrTooLong):
			in.err = fmt.Errorf("%w: it is longer than %d MiB", partlog.ErrTooLarge, in.longest>>20)
		case in.err != nil:
		case !more:
			in.err = io.EOF
		case len(bytes.TrimSpace(in.lines.Bytes())) == 0:
			continue
		case in.json:
			in.record, in.err = parseRecord(in.lines.Bytes())
		case in.keySeparator != nil:
			key, value, found := bytes.Cut(in.lines.Bytes(), in.keySeparator)
			if in.record = (partlog.Record{Key: key, Value: value}); !found {
				in.err = fmt.Errorf("it has no %q after a key", in.keySeparator)
			}
		default:
			in.record = partlog.Record{Value: in.lines.Bytes()}
		}
		return
	}
}
