package unfinished

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/partlog/partlog/record"
)

// An Update is a change to what is stored for one partition.
type Update struct {
	Frontier record.Position // with offset 0, nothing is known past the commit
	Pages    map[int64]Page  // those that change; "" deletes one
}

// Stored is what a group has stored for one partition: every record before Frontier is finished, but for those listed.
// None of them is before the commit. The zero value knows of nothing past the commit.
type Stored struct {
	Frontier record.Position

	commit   int64
	pages    map[int64]Page
	len      int
	checksum uint64
	doubtful map[int64]struct{} // pages that may be different on the disk, so the next update writes them again
}

// Load checks what was read from the disk. A page that is missing would pass its records off as finished, so after any
// error the result knows of nothing, and its next update deletes the pages.
func Load(commit int64, frontier record.Position, checksum uint64, pages map[int64]Page) (*Stored, error) {
	s, read := new(Stored), Update{frontier, pages}
	s.Apply(commit, read)
	err := s.check(checksum)
	if err != nil {
		s = new(Stored)
		s.Doubt(read)
	}
	return s, err
}

func (s *Stored) check(checksum uint64) error {
	if s.checksum != checksum {
		return fmt.Errorf("%w: the pages of unfinished records do not match their commit", record.ErrCorrupt)
	}
	for number, page := range s.pages {
		if err := CheckPage(number, page); err != nil {
			return err
		}
		for offset := range offsetsOf(number, page.bitmap()) {
			if offset < s.commit || offset >= s.Frontier.Offset {
				return fmt.Errorf("%w: unfinished offset %d is not between %d and %d", record.ErrCorrupt, offset, s.commit, s.Frontier.Offset)
			}
		}
	}
	return nil
}

// Len counts the listed records.
func (s *Stored) Len() int { return s.len }

// Pages counts the pages.
func (s *Stored) Pages() int { return len(s.pages) }

// Idle reports whether s is as good as the zero value.
func (s *Stored) Idle() bool { return s.Frontier.Offset == 0 && len(s.doubtful) == 0 }

// Finished reports whether a record is known to be finished.
func (s *Stored) Finished(offset int64) bool {
	return offset < s.Frontier.Offset && s.pages[offset/PageOffsets].bitmap()&bitOf(offset) == 0
}

// Records yields those that are listed from an offset on, in order.
func (s *Stored) Records(from int64) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		var buffer [PageOffsets]Record
		for number := range pagesBetween(s.pages, from, s.Frontier.Offset) {
			for _, r := range s.pages[number].decode(number, buffer[:0]) {
				if r.Offset >= from && !yield(r) {
					return
				}
			}
		}
	}
}

// Clone returns a copy that later updates leave alone.
func (s *Stored) Clone() *Stored {
	clone := *s
	clone.pages, clone.doubtful = maps.Clone(s.pages), nil
	return &clone
}

// List returns a list of the records from an offset on. Its changes are updates to s.
func (s *Stored) List(from int64) List {
	rest := s.Clone()
	rest.Apply(from, s.Advance(from, nil))
	l := List{pages: rest.pages, len: rest.len}
	for r := range rest.Records(from) {
		l.oldest = r
		break
	}
	return l
}

// Advance returns what to write beside a commit that has not gone back, and a member's update if there is one.
func (s *Stored) Advance(commit int64, member *Update) Update {
	u := s.unchanged()
	if member != nil {
		u.Frontier = member.Frontier
		maps.Copy(u.Pages, member.Pages)
	}
	if commit >= u.Frontier.Offset {
		return s.Forget()
	}
	s.unlist(u, s.commit, commit)
	return u
}

// Cut returns what to write when the log has lost its records from a position on.
func (s *Stored) Cut(commit int64, at record.Position) Update {
	if at.Offset <= commit {
		return s.Forget()
	}
	u := s.unchanged()
	if at.Offset < u.Frontier.Offset {
		u.Frontier = at
		s.unlist(u, at.Offset, math.MaxInt64)
	}
	return u
}

// Forget returns what to write to delete everything.
func (s *Stored) Forget() Update {
	u := Update{Pages: make(map[int64]Page, len(s.pages))}
	for number := range s.doubtful {
		u.Pages[number] = ""
	}
	for number := range s.pages {
		u.Pages[number] = ""
	}
	return u
}

func (s *Stored) unchanged() Update {
	u := Update{s.Frontier, map[int64]Page{}}
	for number := range s.doubtful {
		u.Pages[number] = s.pages[number]
	}
	return u
}

// unlist adds to an update the removal of the offsets from one up to another.
func (s *Stored) unlist(u Update, from, to int64) {
	var buffer [PageOffsets]Record
	for number := range pagesBetween(s.pages, from, to) {
		page, ok := u.Pages[number]
		if !ok {
			page = s.pages[number]
		}
		rest := slices.DeleteFunc(page.decode(number, buffer[:0]), func(r Record) bool { return from <= r.Offset && r.Offset < to })
		if len(rest) < page.len() {
			u.Pages[number] = encode(rest)
		}
	}
}

// Checksum is the sum over all pages, as they will be after an update.
func (s *Stored) Checksum(u Update) uint64 {
	sum := s.checksum
	for number, page := range u.Pages {
		sum += page.checksum(number) - s.pages[number].checksum(number)
	}
	return sum
}

// Apply takes in an update that has been written.
func (s *Stored) Apply(commit int64, u Update) {
	s.commit, s.Frontier, s.checksum, s.doubtful = commit, u.Frontier, s.Checksum(u), nil
	for number, page := range u.Pages {
		s.len += page.len() - s.pages[number].len()
		s.pages = setPage(s.pages, number, page)
	}
}

// Doubt takes note of an update that has failed, but may have reached the disk all the same.
func (s *Stored) Doubt(u Update) {
	if s.doubtful == nil {
		s.doubtful = map[int64]struct{}{}
	}
	for number := range u.Pages {
		s.doubtful[number] = struct{}{}
	}
}
