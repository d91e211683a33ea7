package budget

import (
	"math"

	"github.com/partlog/partlog/vfs"
)

// The brokers' journals borrow from a budget only while it has plenty of room, so that it holds as much with them as
// without.
const (
	journalShare      = 16 // together they take at most this fraction
	leastJournalBytes = 128 << 10
)

// JournalBytes bounds each broker's journal.
func (b *Budget) JournalBytes(brokers int) int64 {
	if b == nil {
		return math.MaxInt64
	}
	if bytes := b.limit / journalShare / int64(brokers); bytes >= leastJournalBytes {
		return bytes
	}
	return 0
}

// AdmitJournal lets a journal grow if a third of the budget stays free. The caller calls done once it has.
func (b *Budget) AdmitJournal(bytes int64) (done func(), err error) {
	if b == nil {
		return func() {}, nil
	}
	if left, _ := b.claim(0, noOverdraft); left-bytes < b.limit/3 {
		return nil, vfs.ErrDiskFull
	}
	b.admitted.Add(bytes)
	return func() { b.Settle(bytes) }, nil
}

// reclaimJournals takes the journals' room back once less than a quarter is free.
func (b *Budget) reclaimJournals(left int64) {
	if left < b.limit/4 && b.RetireJournals != nil {
		b.RetireJournals()
	}
}
