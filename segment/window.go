package segment

import (
	"bytes"
	"errors"
	"io"
	"io/fs"

	"github.com/partlog/partlog/vfs"
)

const (
	pageSize  = 4 << 10 // the least buffer, and the least space that is reserved
	blockSize = 1 << 20 // the most that is read ahead, reserved or copied at once
)

// window reads a file through a buffer. A missing file is an empty one.
type window struct {
	file     vfs.File
	buffer   []byte
	position int64 // of the buffer
	ahead    int   // how much a read fetches
	limit    int64 // nothing is read from here on
	growing  bool  // each read fetches twice as much as the last
}

func scanWindow(file vfs.File) window {
	return window{file: file, ahead: pageSize, growing: true}
}

// at returns n bytes, or fewer at the limit or the end of the file. They last until the next call.
func (w *window) at(position int64, n int) ([]byte, error) {
	n = int(min(int64(n), max(w.limit-position, 0)))
	if held := w.held(position); len(held) >= n {
		return held[:n], nil
	}
	size := int(min(int64(max(n, w.ahead)), w.limit-position))
	if size > cap(w.buffer) {
		w.buffer = make([]byte, max(size, pageSize))
	}
	if w.growing {
		w.ahead = min(2*w.ahead, blockSize)
	}
	var err error
	w.buffer, err = w.read(w.buffer[:size], position)
	w.position = position
	return w.buffer[:min(n, len(w.buffer))], err
}

// held returns what the buffer has from position on.
func (w *window) held(position int64) []byte {
	if skip := position - w.position; skip >= 0 && skip <= int64(len(w.buffer)) {
		return w.buffer[skip:]
	}
	return nil
}

// read fills as much of into as the file allows, and returns that part.
func (w *window) read(into []byte, position int64) ([]byte, error) {
	if w.file == nil || len(into) == 0 {
		return into[:0], nil
	}
	n, err := w.file.ReadAt(into, position)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, fs.ErrNotExist) {
		return into[:0], err
	}
	return into[:n], nil
}

// each calls f with the bytes of [from, to), block by block, until the file ends.
func (w *window) each(from, to int64, f func(block []byte, position int64) error) error {
	w.limit = max(w.limit, to)
	for from < to {
		block, err := w.at(from, int(min(to-from, blockSize)))
		if err != nil || len(block) == 0 {
			return err
		}
		if err := f(block, from); err != nil {
			return err
		}
		from += int64(len(block))
	}
	return nil
}

// lastNonZero gives the position after the last byte of [from, to) that is not zero, or from.
func (w *window) lastNonZero(from, to int64) (int64, error) {
	end := from
	err := w.each(from, to, func(block []byte, position int64) error {
		if bytes.Count(block, []byte{0}) < len(block) { // far faster than trimming the zeros
			end = position + int64(len(bytes.TrimRight(block, "\x00")))
		}
		return nil
	})
	return end, err
}
