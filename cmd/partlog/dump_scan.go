package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/partlog/partlog/record"
)

// Parts of a batch's header that package record has no need to export.
const (
	atMagic      = 16
	atAttributes = 21
	controlFlag  = 1 << 5
	magic        = 2
)

const windowBytes = 1 << 20

type pieceKind string

const (
	intact  pieceKind = "batch"
	damaged pieceKind = "damaged"
	torn    pieceKind = "torn"    // a last batch that ends early, as a crash or a write under way leaves it
	legacy  pieceKind = "legacy"  // from before Kafka 0.11
	foreign pieceKind = "foreign" // a whole file in another format
	unused  pieceKind = "unused"  // zeros to the end of the file, which is preallocated space
)

// A piece is a run of a segment's bytes. Every byte is in one.
type piece struct {
	kind            pieceKind
	position, bytes int64
	batch           record.Batch // unless it is intact, at most a header. Valid until the scanner's next call
	err             error
}

// A scanner cuts a segment file into pieces.
type scanner struct {
	file     io.ReaderAt
	size     int64
	window   []byte
	windowAt int64
}

// read returns n bytes, or as many as the file has.
func (s *scanner) read(at int64, n int) ([]byte, error) {
	end := min(at+int64(n), s.size)
	if at < s.windowAt || end > s.windowAt+int64(len(s.window)) {
		s.window, s.windowAt = make([]byte, min(int64(max(n, windowBytes)), s.size-at)), at
		// A live writer may have trimmed its preallocated zeros, which the window still has.
		if _, err := s.file.ReadAt(s.window, at); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
	}
	return s.window[at-s.windowAt : end-s.windowAt], nil
}

// batchAt returns an intact batch, or else an ErrCorrupt with the size that the header claims, if any.
func (s *scanner) batchAt(at int64) (b record.Batch, size int, err error) {
	if b, err = s.read(at, record.HeaderSize); err == nil {
		size, err = record.Size(b)
	}
	if err == nil && at+int64(size) > s.size {
		err = fmt.Errorf("%w: a batch of %d bytes is cut short by the end of the file", record.ErrCorrupt, size)
	}
	if err != nil {
		return b, size, err
	}
	if b, err = s.read(at, size); err != nil {
		return nil, 0, err
	}
	return b, size, b.Check()
}

func (s *scanner) pieceAt(ctx context.Context, at int64) (piece, error) {
	if err := ctx.Err(); err != nil {
		return piece{}, err
	}
	b, size, fault := s.batchAt(at)
	if fault == nil {
		return piece{kind: intact, position: at, bytes: int64(size), batch: b}, nil
	} else if !errors.Is(fault, record.ErrCorrupt) {
		return piece{}, fault
	}
	p := piece{kind: damaged, position: at, err: fault}
	if size > 0 {
		p.batch = b[:min(len(b), record.HeaderSize)]
	}
	// A value may hold what looks like a batch, so the header's length is believed if a batch follows it.
	claimedEnd := at + int64(size)
	if size > 0 && claimedEnd < s.size {
		if _, _, err := s.batchAt(claimedEnd); err == nil {
			p.bytes = int64(size)
			return p, nil
		}
	}
	next, written, err := s.search(ctx, at)
	p.bytes = next - at
	switch {
	case errors.Is(fault, errors.ErrUnsupported):
		p.kind = legacy
	case next < s.size:
	case written == at:
		p.kind, p.err = unused, nil
	case written-at < record.HeaderSize || claimedEnd > s.size || claimedEnd > written+1: // most batches end in one zero
		p.kind = torn
	}
	return p, err
}

// search finds the first intact batch after a position, or the file's end. written is where its bytes that are not zero end.
func (s *scanner) search(ctx context.Context, from int64) (next, written int64, err error) {
	written = from
	for at := from; at < s.size; at += windowBytes {
		chunk, err := s.read(at, windowBytes+record.HeaderSize-1)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return 0, 0, err
		}
		used := len(bytes.TrimRight(chunk, "\x00"))
		if used > 0 {
			written = at + int64(used)
		}
		for i := 0; i < used && i+record.HeaderSize <= len(chunk); i++ {
			header := record.Batch(chunk[i:])
			if header[atMagic] != magic || header[atAttributes] != 0 || header.Count() < 0 || int64(header.Count()) > header.Next()-header.Base() {
				continue // spares a checksum
			}
			if _, _, err := s.batchAt(at + int64(i)); err == nil {
				return at + int64(i), written, nil
			} else if !errors.Is(err, record.ErrCorrupt) {
				return 0, 0, err
			}
		}
	}
	return s.size, written, nil
}
