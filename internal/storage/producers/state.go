package producers

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/partlog/partlog/record"
)

const (
	remembered = 5              // batches of each producer: as many as a client has in flight
	expiry     = 24 * time.Hour // of a producer that writes nothing, as on Kafka
	noMarker   = math.MaxInt64
)

var (
	// ErrOutOfOrder refuses a batch that neither follows its producer's last nor repeats one of the last five.
	ErrOutOfOrder = errors.New("out of order sequence number")
	// ErrStaleEpoch refuses a batch from a producer that has been fenced.
	ErrStaleEpoch = errors.New("stale producer epoch")
)

// A Repeat refuses a batch that is in the log already.
type Repeat struct{ First int64 }

func (r *Repeat) Error() string { return fmt.Sprintf("the batch is at offset %d already", r.First) }

// State is what a log's batches say about their producers. It is safe for concurrent use, and a nil one is empty.
type State struct {
	mu        sync.Mutex
	producers map[int64]*history
	// A transaction is unstable from its first batch until its marker is safe. They are in the order of their First.
	unstable []Transaction
	// In the order of their markers. Views share it, so entries are only ever appended in place.
	aborted []abort
}

// A history is what one producer has written lately.
type history struct {
	epoch   int16
	written int64    // in Unix nanoseconds
	batches []recent // oldest first
}

type recent struct {
	sequence, last int32
	offset         int64
}

// A Transaction is the part of one that lies in this log.
type Transaction struct {
	Producer
	First  int64
	marker int64
}

func (t Transaction) String() string {
	return fmt.Sprintf("the transaction of producer %d from offset %d", t.ID, t.First)
}

// Aborted is the offsets between which a producer's transactional batches must not be read. Last is the marker's.
type Aborted struct{ Producer, First, Last int64 }

type abort struct {
	Aborted
	floor int64 // no transaction that is aborted later began below this
}

// New returns an empty State.
func New() *State { return &State{producers: map[int64]*history{}} }

// Check says why a leader must not append a batch that has a producer.
func (s *State) Check(b record.Batch) error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p, sequence := Of(b), Sequence(b)
	h, next := s.producers[p.ID], int32(0)
	switch {
	case h == nil: // it may have expired, or its batches have
		return nil
	case p.Epoch < h.epoch:
		return fmt.Errorf("%w: producer %d has epoch %d, not %d", ErrStaleEpoch, p.ID, h.epoch, p.Epoch)
	case !b.IsTransactional() && s.openOf(p.ID) >= 0:
		return fmt.Errorf("%w: producer %d wrote outside its open transaction", ErrOutOfOrder, p.ID)
	case sequence == NoSequence:
		return nil
	case p.Epoch == h.epoch:
		for _, r := range h.batches {
			if r.sequence == sequence && r.last == lastSequence(b) {
				return &Repeat{r.offset}
			}
			next = sequenceAfter(r.last, 1)
		}
	}
	if sequence != next {
		return fmt.Errorf("%w: producer %d sent %d, and %d is next", ErrOutOfOrder, p.ID, sequence, next)
	}
	return nil
}

func lastSequence(b record.Batch) int32 { return sequenceAfter(Sequence(b), b.Next()-b.Base()-1) }

// Apply takes the log's next batch that has a producer. Markers below safe will never be taken back.
func (s *State) Apply(b record.Batch, now, safe int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := Of(b)
	h := s.producers[p.ID]
	if h == nil {
		h = &history{epoch: p.Epoch}
		s.producers[p.ID] = h
	}
	if h.written = now; p.Epoch > h.epoch {
		h.epoch, h.batches = p.Epoch, h.batches[:0]
	}
	if Sequence(b) != NoSequence {
		h.batches = append(slices.Delete(h.batches, 0, len(h.batches)/remembered), recent{Sequence(b), lastSequence(b), b.Base()})
	}
	if !b.IsTransactional() || b.Count() == 0 { // compaction has left only its header
		return
	}
	s.settle(safe)
	open := s.openOf(p.ID)
	if b.IsControl() {
		if m, ok := MarkerOf(b); ok && open >= 0 {
			s.end(open, m.Commit, b.Base())
		}
		return
	}
	// The marker was lost with a damaged or outdated replica. Transact goes on to an id's next epoch only after a commit.
	if open >= 0 && s.unstable[open].Epoch < p.Epoch {
		s.end(open, true, b.Base()-1)
		open = -1
	}
	if open < 0 {
		s.unstable = append(s.unstable, Transaction{p, b.Base(), noMarker})
	}
}

func (s *State) openOf(id int64) int {
	return slices.IndexFunc(s.unstable, func(t Transaction) bool { return t.ID == id && t.marker == noMarker })
}

func (s *State) end(i int, commit bool, marker int64) {
	t := &s.unstable[i]
	if t.marker = marker; !commit {
		s.aborted = append(s.aborted, abort{Aborted{t.ID, t.First, marker}, s.unstable[0].First})
	}
}

func (s *State) settle(safe int64) {
	s.unstable = slices.DeleteFunc(s.unstable, func(t Transaction) bool { return t.marker < safe })
}

// Open returns the transactions that have no marker.
func (s *State) Open() []Transaction {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.unstable), func(t Transaction) bool { return t.marker != noMarker })
}

// IsLast reports whether a batch is the one that its producer's next must follow. Compaction keeps its header, since a
// replica that copies the log learns the sequence from it.
func (s *State) IsLast(b record.Batch) bool {
	if s == nil || b.ProducerID() < 0 {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.producers[b.ProducerID()]
	return h != nil && len(h.batches) > 0 && h.batches[len(h.batches)-1].offset == b.Base()
}

// ForgetAborted drops the aborted transactions for whose marker's offset gone is true.
func (s *State) ForgetAborted(gone func(marker int64) bool) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if doomed := func(a abort) bool { return gone(a.Last) }; slices.ContainsFunc(s.aborted, doomed) {
		s.aborted = slices.DeleteFunc(slices.Clone(s.aborted), doomed)
	}
}

// Expire forgets the producers that have long been silent and have no open transaction.
func (s *State) Expire(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.producers, func(id int64, h *history) bool {
		return now.Sub(time.Unix(0, h.written)) > expiry && !slices.ContainsFunc(s.unstable, func(t Transaction) bool { return t.ID == id })
	})
}
