// Package partition is a partition as its clients see it: it follows whichever replica leads, and repeats a write
// after a failover only if the first did not survive. It also has the partitioners, which route records by key.
package partition

import (
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// Config names a partition, and says how to find its leader.
type Config struct {
	Topic   string
	TopicID int64
	Number  int

	// Leader returns the replica that leads, or nil while one is being found. It must not block. An error that
	// matches [replica.ErrNotEnoughReplicas] means that none can lead for now, and calls wait ten seconds for that to
	// change. Any other error ends them.
	Leader func() (*replica.Replica, error)
	// Poll is for a partition that another process writes. It is called before each call that waits, and ten times
	// a second while the partition is watched.
	Poll   func()
	Codecs *record.Codecs // nil: its own
}

// A Partition is safe for concurrent use.
type Partition struct {
	hiddenTracker
	cfg     Config
	leaders leader.Tracker
	buffers sync.Pool // of *[]byte, for Get

	recordsOut, bytesOut atomic.Int64
}

type hiddenTracker = hidden.Field[*leader.Tracker]

// Traffic is what has gone through Append, and through Fetch and Get. Bytes are those of batches as they are stored.
type Traffic struct{ RecordsIn, BytesIn, RecordsOut, BytesOut int64 }

// Traffic returns the counts since New.
func (p *Partition) Traffic() Traffic {
	p.leaders.CountAbandoned()
	return Traffic{p.leaders.RecordsIn.Load(), p.leaders.BytesIn.Load(), p.recordsOut.Load(), p.bytesOut.Load()}
}

// New returns a partition. Its owner calls Wake, which fits [replica.Config.Notify].
func New(c Config) *Partition {
	if c.Codecs == nil {
		c.Codecs = new(record.Codecs)
	}
	key := topicpart.Key{Topic: c.Topic, TopicID: c.TopicID, Partition: c.Number}
	p := &Partition{cfg: c, leaders: leader.Tracker{Key: key, Find: c.Leader, Refresh: c.Poll}}
	p.leaders.FetchStored, p.leaders.FetchInto = p.fetchStored, p.fetchInto
	p.hiddenTracker = hidden.New(&p.leaders)
	return p
}

func (p *Partition) String() string { return p.leaders.Key.String() }

// Config returns what New was given.
func (p *Partition) Config() Config { return p.cfg }

// Wake says that the leader or its high watermark may have changed.
func (p *Partition) Wake() { p.leaders.Wake() }

// Watch calls f at each Wake until stop is called. f must not block.
func (p *Partition) Watch(f func()) (stop func()) { return p.leaders.Watch(f) }
