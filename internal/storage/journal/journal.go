package journal

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/vfs"
)

const (
	// DefaultBytes bounds the two files together.
	DefaultBytes = 64 << 20
	// LeastBytes is the smallest bound under which there is a journal at all.
	LeastBytes = 4 << 10

	// An append of more than this syncs its own segment, so that bulk data is not written twice.
	mostEntryBytes = 64 << 10
	// After this many appends in a row from one log, that log syncs its own segment: one write is cheaper than two.
	loneStreak = 16
)

// Config describes a broker's journal.
type Config struct {
	FS       vfs.FS
	Dir      string // the broker's folder
	Logger   *slog.Logger
	MaxBytes func() int64 // of the two files together. It must not block
	// Admit is asked before the files are made or grow. After a nil error, done is called once they have.
	Admit func(bytes int64) (done func(), err error)
}

// A Journal is safe for concurrent use. Its files are made when a second log has a synced append. Whenever it cannot
// take an entry, the log syncs its own segment, so no append ever waits for room in it.
type Journal struct {
	Reader *Reader
	cfg    Config

	mu        sync.Mutex
	phase     phase
	members   map[string]*Member // by the name of their folder
	last      *Member            // that had a synced append,
	streak    int                // and how many in a row
	wanted    bool               // the files should be made
	closed    bool
	retryAt   time.Time // after a failure, nothing is made or grown before this
	removedAt time.Time
	working   bool      // the worker runs. Only it touches the files
	syncing   bool      // so does a goroutine that syncs members' segments
	resyncAt  time.Time // after some could not be synced, they are not tried before this
	changed   wake.Signal

	files             [2]file
	salt              [8]byte
	generation        int64
	position          int64     // of the next block in the generation's file
	began             time.Time // the generation
	refused           int64     // the size of an entry that did not fit
	oldest, announced int64     // the oldest generation that is needed: now, and as the last block says
	open, spare       pending   // the block that is being filled, and the memory of the last
	flushing          bool      // somebody waits for the open block
	taken, synced     int64     // count blocks
	company           int       // how many batches the next block can expect
}

type phase uint8

const (
	absent   phase = iota // there are no files
	ready                 // it takes entries
	retiring              // the files go once no log needs them
)

type file struct {
	vfs.File
	size    int64
	members map[*Member]struct{} // with entries here that their segments may lack
}

// pending is a block in memory.
type pending struct {
	data    []byte // room for the header, and the entries
	batches int
	acks    []ack // one for each member
}

type ack struct {
	member *Member
	log    Log
	next   int64
}

// A Log is what the journal needs of its members. Durable and Fail must not block.
type Log interface {
	// Durable says that the offsets below next are in synced blocks.
	Durable(next int64)
	// Fail says that the log's latest entries may or may not be durable.
	Fail(cause error)
	// Sync syncs the log's segment.
	Sync() error
	// Leave syncs the segment, notes in the log's state that it needs no journal, and calls Release.
	Leave() error
}

// A Member is one replica folder's part in a journal. It outlasts a log that closes without syncing, so that its
// entries are kept until the folder has been opened again or removed.
type Member struct {
	journal *Journal
	name    string

	// The journal's lock guards these.
	log   Log   // nil unless it is open and has joined
	block int64 // the last that has an entry of it
	index int   // of its ack in that block
}

// Open returns a broker's journal. If a crash has left files, it keeps them until each of folders is released.
func Open(c Config, folders []string) (*Journal, error) {
	j := &Journal{cfg: c, Reader: NewReader(c.FS, c.Dir), members: map[string]*Member{}}
	found, err := Exists(c.FS, c.Dir)
	if !found {
		return j, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, name := range folders {
		j.members[name] = &Member{journal: j, name: name}
	}
	j.retireLocked()
	return j, nil
}

// Member returns the member for a replica's folder.
func (j *Journal) Member(name string) *Member {
	j.mu.Lock()
	defer j.mu.Unlock()
	return cmp.Or(j.members[name], &Member{journal: j, name: name})
}

// Kept reports whether the journal is kept for the folder while its log is not open.
func (m *Member) Kept() bool {
	j := m.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.members[m.name] == m && m.log == nil
}

// Shares reports whether an append of that size is likely to share a sync, and so would not wait for one of its own.
func (j *Journal) Shares(bytes int) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.phase == ready && bytes <= mostEntryBytes
}

// Join is called before each synced append. It reports whether the log should offer that to Append. If so, the log
// must first note durably that it may need the journal, and the files then stay until Release.
func (m *Member) Join(l Log, bytes int) bool {
	j := m.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if bytes > mostEntryBytes {
		return false
	}
	if j.last == m {
		j.streak++
	} else if j.last, j.streak = m, min(j.streak, 1); j.streak == 0 { // the first log to write is alone
		j.streak = loneStreak
	}
	if j.streak >= loneStreak {
		return false
	}
	if j.phase != ready {
		j.wanted = true
		j.startWork()
		return false
	}
	if m.log == nil {
		m.log, j.members[m.name] = l, m
	}
	return true
}

// Append copies an entry, or reports false. The log's Durable or Fail follows, after a Flush.
func (m *Member) Append(e *Entry) bool {
	j := m.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if size := int64(entryHeader + len(e.Batches)); j.phase != ready || j.room() < size {
		j.refused = min(size, j.mostFileBytes()/4)
		j.startWork()
		return false
	}
	b := &j.open
	if len(b.data) == 0 {
		b.data = append(b.data, make([]byte, blockHeader)...)
	}
	b.data = e.appendTo(b.data)
	if b.batches += e.count(); m.block <= j.taken {
		m.block, m.index, b.acks = j.taken+1, len(b.acks), append(b.acks, ack{member: m, log: m.log})
	}
	b.acks[m.index].next = e.End.Next
	return true
}

// room is what the open block can still take. The two empty blocks that may end a generation always fit.
func (j *Journal) room() int64 {
	return j.files[j.generation%2].size - j.position - int64(max(len(j.open.data), blockHeader)) - 2*blockHeader
}

// Flush has the member's entries synced in the background.
func (m *Member) Flush() {
	m.journal.mu.Lock()
	defer m.journal.mu.Unlock()
	m.flushLocked()
}

func (m *Member) flushLocked() {
	if j := m.journal; m.block > j.taken && !j.flushing {
		j.flushing = true
		j.startWork()
	}
}

// Wait is Flush, but returns only once the log has had its Durable or Fail.
func (m *Member) Wait() {
	j := m.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	m.flushLocked()
	for block := m.block; j.synced < block; {
		_ = j.changed.Wait(context.Background(), &j.mu) // only a context fails it
	}
}

// Release says that the folder needs none of its entries any more, and that its state file durably says so.
func (m *Member) Release() {
	j := m.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.members[m.name] != m {
		return
	}
	m.log = nil
	delete(j.members, m.name)
	for i := range j.files {
		delete(j.files[i].members, m)
	}
	if len(j.members) == 0 {
		j.resyncAt = time.Time{}
	}
	j.startWork()
}

// Abandon says that the log has closed, and may still need its entries.
func (m *Member) Abandon() {
	j := m.journal
	j.mu.Lock()
	wrote := m.log != nil
	m.log = nil
	j.mu.Unlock()
	if wrote {
		j.Reader.Forget() // what it has read lacks them
	}
}

// DiskFull gives the journal's space back to the logs, for a while.
func (m *Member) DiskFull() {
	j := m.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	j.retryAt = time.Now().Add(retryAfter)
	j.retireIfReady()
}

// Retire has the files removed as soon as the logs have synced their segments. It does not wait.
func (j *Journal) Retire() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.retireIfReady()
}

// AwaitRetired waits until a journal that is retiring has done what it can, or ctx ends. It reports whether the
// journal has just given its room back.
func (j *Journal) AwaitRetired(ctx context.Context) (freed bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.phase == retiring && (j.working || j.syncing) && j.changed.Wait(ctx, &j.mu) == nil {
	}
	return j.phase == absent && time.Since(j.removedAt) < time.Second
}

// Close comes after the logs have closed. It removes the files unless one of them still needs them.
func (j *Journal) Close() error {
	j.mu.Lock()
	j.closed = true
	for j.working || j.syncing {
		_ = j.changed.Wait(context.Background(), &j.mu) // only a context fails it
	}
	unneeded := j.phase != absent && len(j.members) == 0
	j.mu.Unlock()
	if unneeded {
		return j.remove()
	}
	return j.closeFiles()
}

// A Link ties a log to its broker's journal.
type Link struct {
	Reader *Reader
	Member *Member // nil if the log is read-only
	Owner  int64
}
