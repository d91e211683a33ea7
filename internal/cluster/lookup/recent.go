package lookup

import (
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/record"
)

const mostRecentKeyBytes = 256

// recent remembers where some of the latest values were found. An Expect mostly follows a Lookup of its key, and then
// need not read the record again.
type recent [1024]atomic.Pointer[version]

// A version is a record without its contents, and what its index said of the key at the time.
type version struct {
	listed
	key  string
	at   record.Location
	time time.Time
}

func (c *recent) slot(hash uint64) *atomic.Pointer[version] { return &c[hash%uint64(len(c))] }

func (c *recent) note(hash uint64, r *record.Record, p probe) {
	if r.Value != nil && len(r.Key) <= mostRecentKeyBytes {
		c.slot(hash).Store(&version{p.listed, string(r.Key), r.Location, r.Time})
	}
}

func (c *recent) recall(hash uint64, key []byte, p probe) (r record.Record, ok bool) {
	v := c.slot(hash).Load()
	if v == nil || v.listed != p.listed || v.key != string(key) || v.at.Offset < p.first {
		return r, false
	}
	return record.Record{Location: v.at, Time: v.time, Value: []byte{}}, true
}
