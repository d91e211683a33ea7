package keyindex

import (
	"cmp"
	"errors"
	"sync"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// A Table is a mapped file. It is safe for concurrent use, and its calls fail once its Slot has let go of it.
type Table struct {
	layout
	base    int64
	mapping vfs.Mapping
}

// Len is the number of entries.
func (t *Table) Len() int { return t.entries }

// Last returns the greatest offset from low up to high that has a hash, or -1.
func (t *Table) Last(h Hash, low, high int64) (int64, error) {
	offset := int64(-1)
	err := t.mapping.View(func(file []byte) {
		if first, end := t.span(file, h, low-t.base, high-t.base); first < end {
			offset = t.base + t.entry(file, end-1).Delta()
		}
	})
	return offset, err
}

// First returns the least offsets from low on that have a hash, up to most of them.
func (t *Table) First(h Hash, low int64, most int) (offsets []int64, err error) {
	err = t.mapping.View(func(file []byte) {
		first, end := t.span(file, h, low-t.base, t.To-t.base)
		for i := first; i < min(end, first+most); i++ {
			offsets = append(offsets, t.base+t.entry(file, i).Delta())
		}
	})
	return offsets, err
}

// AppendTo appends all entries. It checks them again, so that damage is not copied under a new checksum.
func (t *Table) AppendTo(entries []Entry) ([]Entry, error) {
	var damage error
	err := t.mapping.View(func(file []byte) {
		_, damage = parse(file)
		for i := range t.entries {
			entries = append(entries, t.entry(file, i))
		}
	})
	return entries, cmp.Or(err, damage)
}

// A Slot ties a mapping's life to its segment's, so that it never holds on to a file that is to be removed.
type Slot struct {
	mu      sync.Mutex
	mapping vfs.Mapping
	closed  bool
}

// Open maps and checks the file of the segment with that base, in place of the slot's last table.
func (s *Slot) Open(fsys vfs.FS, path string, base int64) (*Table, error) {
	mapping, err := fsys.Map(path)
	if err != nil {
		return nil, err
	}
	t := &Table{base: base, mapping: mapping}
	var damage error
	err = mapping.View(func(file []byte) { t.layout, damage = parse(file) })
	if err = cmp.Or(err, damage); err == nil && !s.replace(mapping, false) {
		err = record.ErrClosed
	}
	if err != nil {
		return nil, errors.Join(err, mapping.Close())
	}
	return t, nil
}

// Empty unmaps the table.
func (s *Slot) Empty() { s.replace(nil, false) }

// Close is Empty, for good.
func (s *Slot) Close() { s.replace(nil, true) }

func (s *Slot) replace(with vfs.Mapping, closing bool) bool {
	s.mu.Lock()
	old, open := s.mapping, !s.closed
	if open {
		s.mapping, s.closed = with, closing
	}
	s.mu.Unlock()
	if old != nil {
		_ = old.Close() // nothing was written through it
	}
	return open
}
