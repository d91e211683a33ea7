// Package txnstate is the rules of the transaction coordinator, as a state machine with no I/O, clock or goroutine.
// Each rule takes an Entry and returns the next, which counts once it is stored.
//
// A Kafka client's transactional id goes through Kafka's phases:
//
//	Empty ─Add→ Ongoing ─End, Expire or Init→ PrepareCommit or PrepareAbort ─markers→ CompleteCommit or CompleteAbort ─Add→ …
//
// Transact needs less. Each of its transactions has an epoch of its own, and an id is not used again after an abort. So its
// only entry is the decision to commit, which stands for all the id's epochs up to that one. All else is aborted.
package txnstate

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/internal/topicpart"
)

const (
	// MaxTimeout is the longest that a transaction may stay open, as on Kafka.
	MaxTimeout = 15 * time.Minute
	// LastEpoch is the highest that a producer is given. It leaves one for the abort that fences it.
	LastEpoch = math.MaxInt16 - 1

	idleAge = 7 * 24 * time.Hour
)

// The refusals, after Kafka's error codes.
var (
	ErrFenced          = errors.New("the producer has been fenced")
	ErrUnknownProducer = errors.New("the producer id is not the transactional id's")
	ErrInvalidState    = errors.New("invalid transaction state")
	ErrConcurrent      = errors.New("the last transaction is still ending")
	ErrInvalidTimeout  = errors.New("invalid transaction timeout")
)

// A Phase is how far a transaction has come.
type Phase string

// The phases. The two that are Complete are not stored: after a restart the markers are looked for again.
const (
	Empty          Phase = "Empty"
	Ongoing        Phase = "Ongoing"
	PrepareCommit  Phase = "PrepareCommit"
	PrepareAbort   Phase = "PrepareAbort"
	CompleteCommit Phase = "CompleteCommit"
	CompleteAbort  Phase = "CompleteAbort"
)

// An Entry is what the coordinator knows of one producer. One with no Phase is of a transactional id that has none yet.
type Entry struct {
	Name     string             `json:"-"` // the transactional id; "" for Transact
	Updated  time.Time          `json:"-"`
	Producer producers.Producer `json:"producer"`
	Previous producers.Producer `json:"previous"` // who asked for Producer, and may ask again
	Phase    Phase              `json:"phase"`
	Timeout  time.Duration      `json:"timeout"`

	Began      time.Time       `json:"began,omitzero"`
	Partitions []topicpart.Key `json:"partitions,omitempty"`
}

// Decision is the entry that commits one of Transact's transactions.
func Decision(p producers.Producer, now time.Time) Entry {
	return Entry{Producer: p, Phase: CompleteCommit, Updated: now}
}

// Ending reports whether the transaction is decided, and its markers may be missing.
func (e Entry) Ending() bool { return e.Phase == PrepareCommit || e.Phase == PrepareAbort }

func (e Entry) commits() bool { return e.Phase == PrepareCommit || e.Phase == CompleteCommit }

// Init gives the transactional id a new epoch, which fences the earlier ones. If a transaction is ongoing, the result
// is its abort, and Init is asked again once that is complete. current is None, or who the caller has been so far.
func (e Entry) Init(current producers.Producer, timeout time.Duration, unusedID int64, now time.Time) (Entry, error) {
	known := e.Phase != ""
	switch {
	case timeout <= 0 || timeout > MaxTimeout:
		return e, fmt.Errorf("%w: %v is not above 0 and at most %v", ErrInvalidTimeout, timeout, MaxTimeout)
	case known && current != producers.None && current != e.Producer && current != e.Previous:
		return e, e.fenced(current)
	case e.Ending():
		return e, ErrConcurrent
	case e.Phase == Ongoing:
		e = e.abortAndFence(now)
		e.Previous = current
		return e, nil
	case known && current != producers.None && current == e.Previous && e.Producer.Epoch <= LastEpoch: // its answer was lost
	case !known || e.Producer.Epoch >= LastEpoch:
		e.Producer = producers.Producer{ID: unusedID}
	default:
		e.Producer.Epoch++
	}
	e.Previous, e.Phase, e.Timeout, e.Updated = current, Empty, timeout, now
	return e, nil
}

func (e Entry) fenced(p producers.Producer) error {
	return fmt.Errorf("%w: transactional id %.100q has epoch %d, not %d", ErrFenced, e.Name, e.Producer.Epoch, p.Epoch)
}

func (e Entry) check(p producers.Producer) error {
	switch {
	case e.Phase == "" || p.ID != e.Producer.ID:
		return fmt.Errorf("%w: %d for %.100q", ErrUnknownProducer, p.ID, e.Name)
	case p.Epoch != e.Producer.Epoch || p.Epoch > LastEpoch:
		return e.fenced(p)
	}
	return nil
}

// Add adds partitions to the transaction, and begins one if need be. It reports false if that changes nothing.
func (e Entry) Add(p producers.Producer, partitions []topicpart.Key, now time.Time) (next Entry, changed bool, err error) {
	if err := e.check(p); err != nil {
		return e, false, err
	}
	if e.Ending() {
		return e, false, ErrConcurrent
	}
	all := slices.Concat(e.Partitions, partitions)
	slices.SortFunc(all, topicpart.Key.Compare)
	if all = slices.Compact(all); len(all) == len(e.Partitions) {
		return e, false, nil
	}
	if e.Phase != Ongoing {
		e.Phase, e.Began, e.Previous = Ongoing, now, producers.None
	}
	e.Partitions, e.Updated = all, now
	return e, true, nil
}

// Admit says why the producer must not write to a partition now.
func (e Entry) Admit(p producers.Producer, partition topicpart.Key) error {
	if err := e.check(p); err != nil {
		return err
	}
	if !e.writesTo(partition) {
		return fmt.Errorf("%w: %s is not in an ongoing transaction of %.100q", ErrInvalidState, partition, e.Name)
	}
	return nil
}

func (e Entry) writesTo(partition topicpart.Key) bool {
	_, added := slices.BinarySearchFunc(e.Partitions, partition, topicpart.Key.Compare)
	return added && e.Phase == Ongoing
}

// End decides the transaction. It reports false for a repeat of the last decision.
func (e Entry) End(p producers.Producer, commit bool, now time.Time) (next Entry, changed bool, err error) {
	switch err := e.check(p); {
	case err != nil:
		return e, false, err
	case e.Phase == Ongoing:
		return e.decide(commit, now), true, nil
	case e.Phase == Empty || commit != e.commits():
		return e, false, fmt.Errorf("%w: the transaction of %.100q is %s", ErrInvalidState, e.Name, e.Phase)
	}
	return e, false, nil
}

func (e Entry) decide(commit bool, now time.Time) Entry {
	if e.Phase = PrepareAbort; commit {
		e.Phase = PrepareCommit
	}
	e.Updated = now
	return e
}

func (e Entry) abortAndFence(now time.Time) Entry {
	e.Producer.Epoch++
	return e.decide(false, now)
}

// Deadline is when the ongoing transaction times out, or zero if there is none.
func (e Entry) Deadline() time.Time {
	if e.Phase != Ongoing {
		return time.Time{}
	}
	return e.Began.Add(e.Timeout)
}

// Expire aborts a transaction that has timed out, and fences its producer.
func (e Entry) Expire(now time.Time) (next Entry, changed bool) {
	if e.Phase != Ongoing || now.Before(e.Deadline()) {
		return e, false
	}
	return e.abortAndFence(now), true
}

// Complete follows the last marker.
func (e Entry) Complete() Entry {
	if e.Phase == PrepareCommit {
		e.Phase = CompleteCommit
	} else {
		e.Phase = CompleteAbort
	}
	e.Began, e.Partitions = time.Time{}, nil
	return e
}

// Idle reports whether the entry has been unused for so long that it may be forgotten.
func (e Entry) Idle(now time.Time) bool { return e.Phase != Ongoing && now.Sub(e.Updated) > idleAge }

// Marker is what ends the decided transaction in each of its partitions.
func (e Entry) Marker() producers.Marker {
	return producers.Marker{Producer: e.Producer, Commit: e.commits()}
}

// Verdict gives the marker for a transaction that is found open in a partition, and that no Transact call is at work on.
// e is its producer's entry, or zero. It reports false if the transaction is ongoing.
func (e Entry) Verdict(open producers.Producer, partition topicpart.Key) (producers.Marker, bool) {
	switch {
	case e.Name != "" && e.writesTo(partition):
		return producers.Marker{}, false
	case e.Name != "":
		m := e.Marker()
		m.Commit = m.Commit && open == e.Producer
		return m, true
	case e.commits() && open.Epoch <= e.Producer.Epoch:
		return producers.Marker{Producer: open, Commit: true}, true
	}
	return Abort(open), true
}

// Abort is the marker of one of Transact's transactions that has no decision. Its epoch fences any batch that is late.
func Abort(p producers.Producer) producers.Marker {
	return producers.Marker{Producer: producers.Producer{ID: p.ID, Epoch: min(p.Epoch, LastEpoch) + 1}}
}
