package unfinished

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
)

// A List is a member's own list of unfinished records. It takes about 15 bytes for each in a full page. The zero value
// is empty. It is for one goroutine at a time.
type List struct {
	pages       map[int64]Page     // as last encoded; "" for a page that never was
	changed     map[int64][]Record // these replace their pages, until the next Changes
	unconfirmed map[int64]Page
	len         int
	oldest      Record // if len > 0
}

// Len counts the records.
func (l *List) Len() int { return l.len }

// Pages counts the pages.
func (l *List) Pages() int { return len(l.pages) }

// Oldest returns the record with the lowest offset. The list must not be empty.
func (l *List) Oldest() *Record { return &l.oldest }

// Get returns a record that is listed.
func (l *List) Get(offset int64) Record {
	number := offset / PageOffsets
	records, ok := l.changed[number]
	if !ok {
		var buffer [PageOffsets]Record
		records = l.pages[number].decode(number, buffer[:0])
	}
	i, _ := find(records, offset)
	return records[i]
}

// Put adds or replaces a record.
func (l *List) Put(r Record) {
	number := r.Offset / PageOffsets
	records := l.change(number)
	if i, listed := find(records, r.Offset); listed {
		records[i] = r
	} else {
		l.changed[number] = slices.Insert(records, i, r)
		l.len++
	}
	if l.len == 1 || r.Offset <= l.oldest.Offset {
		l.oldest = r
	}
}

// Remove takes out a record that is listed.
func (l *List) Remove(offset int64) {
	number := offset / PageOffsets
	records := l.change(number)
	i, _ := find(records, offset)
	l.changed[number] = slices.Delete(records, i, i+1)
	if len(records) == 1 && l.pages[number] == "" { // nobody else knows of this page
		delete(l.changed, number)
		delete(l.pages, number)
	}
	if l.len--; l.len > 0 && offset == l.oldest.Offset {
		for next := range l.Offsets(offset, math.MaxInt64) {
			l.oldest = l.Get(next)
			break
		}
	}
}

// Offsets yields those that are listed from one up to another, in order.
func (l *List) Offsets(from, to int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for number := range pagesBetween(l.pages, from, to) {
			bitmap := l.pages[number].bitmap()
			if records, ok := l.changed[number]; ok {
				bitmap = bitmapOf(records)
			}
			for offset := range offsetsOf(number, bitmap) {
				if from <= offset && offset < to && !yield(offset) {
					return
				}
			}
		}
	}
}

// Backlog is about how many pages Changes would return.
func (l *List) Backlog() int { return len(l.changed) + len(l.unconfirmed) }

// Changes returns the pages that have changed since the last Changes that was confirmed.
func (l *List) Changes() map[int64]Page {
	changes := make(map[int64]Page, l.Backlog())
	maps.Copy(changes, l.unconfirmed)
	for number, records := range l.changed {
		changes[number] = encode(records)
		l.pages = setPage(l.pages, number, changes[number])
	}
	l.changed, l.unconfirmed = nil, changes
	return changes
}

// Confirm says that the last Changes have been stored.
func (l *List) Confirm() { l.unconfirmed = nil }

// change returns a page's records, for the caller to edit.
func (l *List) change(number int64) []Record {
	records, ok := l.changed[number]
	if ok {
		return records
	}
	if l.changed == nil {
		l.changed = map[int64][]Record{}
	}
	if l.pages == nil {
		l.pages = map[int64]Page{}
	}
	page := l.pages[number]
	records = page.decode(number, make([]Record, 0, page.len()+1))
	l.pages[number], l.changed[number] = page, records
	return records
}

func find(records []Record, offset int64) (int, bool) {
	return slices.BinarySearchFunc(records, offset, func(r Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
}

// setPage returns nil once there are no pages, since a map never shrinks.
func setPage(pages map[int64]Page, number int64, p Page) map[int64]Page {
	if p == "" {
		if delete(pages, number); len(pages) == 0 {
			return nil
		}
		return pages
	}
	if pages == nil {
		pages = map[int64]Page{}
	}
	pages[number] = p
	return pages
}
