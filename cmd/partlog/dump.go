package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/partlog/partlog/record"
)

type dumpCommand struct {
	Path string `arg:"" help:"A partition's folder, such as DIR/broker-0/orders-0, or one .log file."`
}

func (cmd dumpCommand) Run(ctx context.Context, c *console) error {
	files, err := segmentFiles(cmd.Path)
	if err != nil {
		return err
	}
	d := &dumper{console: c}
	for _, file := range files {
		if err := d.file(ctx, file); err != nil {
			return err
		}
	}
	if d.foreign > 0 {
		return fmt.Errorf("found %s in another format than Kafka's", counted(d.foreign, "file"))
	}
	if d.faults > 0 {
		return fmt.Errorf("found %s", counted(d.faults, "fault"))
	}
	return nil
}

// sideFile matches partlog's and Kafka's files that hold no batches, and would only look damaged. A copy of a segment may have any other name.
var sideFile = regexp.MustCompile(`(index|checkpoint|\.(seal|state|epochs|id|snapshot|metadata))$|^(format|lock|headroom|metadata\.[01])$`)

func segmentFiles(path string) (files []string, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.Mode().IsRegular() && !sideFile.MatchString(filepath.Base(path)):
		return []string{path}, nil
	case !info.IsDir():
		return nil, fmt.Errorf("%s is neither a partition's folder nor a .log file", path)
	}
	entries, err := os.ReadDir(path)
	for _, e := range entries {
		if name := e.Name(); strings.HasSuffix(name, ".log") && !strings.HasPrefix(name, ".") && !e.IsDir() {
			files = append(files, filepath.Join(path, name))
		}
	}
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s has no .log file; a partition's folder is named like DIR/broker-0/orders-0", path)
	}
	return files, err
}

// A dumper reads the files themselves and no side file, so it also shows what a log would hide or refuse.
type dumper struct {
	*console
	codecs  record.Codecs
	next    int64 // the offset after the last intact batch
	faults  int
	foreign int // files
}

func (d *dumper) file(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	err = d.print(segmentLine{"segment", path, size})
	s := &scanner{file: file, size: size}
	if format := s.otherFormat(filepath.Base(path)); format != "" && err == nil {
		d.foreign++
		return d.print(pieceLine{Type: foreign, Bytes: size, Error: format})
	}
	for at := int64(0); at < size && err == nil; {
		var p piece
		if p, err = s.pieceAt(ctx, at); err == nil {
			err = d.piece(p)
		}
		at += p.bytes
	}
	return err
}

func (d *dumper) piece(p piece) error {
	line := pieceLine{Type: p.kind, Position: p.position, Bytes: p.bytes}
	if len(p.batch) >= record.HeaderSize {
		line.headerFields = fieldsOf(p.batch)
	}
	if p.kind == intact {
		if p.batch.Base() < d.next { // the checksum leaves the base out
			p.err = fmt.Errorf("%w: the batch before it ended at offset %d", record.ErrCorrupt, d.next-1)
		}
		d.next = p.batch.Next()
	}
	if p.err != nil {
		line.Error = p.err.Error()
		d.faults++
	}
	if err := d.print(line); err != nil || p.kind != intact {
		return err
	}
	return d.records(p)
}

func (d *dumper) records(p piece) error {
	batch := p.batch
	if batch.IsControl() { // its markers are records, which a decoder skips
		batch = slices.Clone(batch)
		batch[atAttributes+1] &^= controlFlag
	}
	var decoder record.Decoder
	var r record.Record
	for err := decoder.Reset(batch, &d.codecs); err == nil && decoder.Next(&r); {
		line := dumpedRecord{Type: "record", recordJSON: toJSON(&r)}
		if p.batch.IsControl() {
			line.Type, line.Marker = "control", markerName(r.Key)
		}
		if err := d.print(line); err != nil {
			return err
		}
	}
	if err := decoder.Err(); err != nil {
		return d.piece(piece{kind: damaged, position: p.position, bytes: p.bytes, err: err})
	}
	return nil
}

// markerName reads a control record's key, which is a version and a type of 16 bits each.
func markerName(key []byte) string {
	if len(key) < 4 {
		return "unknown"
	}
	switch kind := binary.BigEndian.Uint16(key[2:]); kind {
	case 0:
		return "abort"
	case 1:
		return "commit"
	default:
		return fmt.Sprint("type ", kind)
	}
}
