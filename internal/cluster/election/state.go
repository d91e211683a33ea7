package election

import (
	"maps"
	"slices"
)

// NoLeader is the Leader of a partition that has none.
const NoLeader = -1

// A Partition is a value: rules return a new one, and never change a slice or map in place. Its JSON is stored.
type Partition struct {
	Leader   int   `json:"leader"`
	Epoch    int32 `json:"epoch"`   // 0 until the first election
	Version  int32 `json:"version"` // rises with each change of the leader, the replicas or the ISR
	Replicas []int `json:"replicas"`
	ISR      []int `json:"isr"` // sorted, and never empty

	// Eligible left the ISR as it fell below MinISR. That froze the high watermark, so they hold all that is committed.
	Eligible []int `json:"eligible,omitempty"`
	// Start is where a leader's log must begin at the least. It keeps a deletion that eligible replicas have missed.
	Start int64 `json:"start,omitempty"`
	// Target is what Replicas will be once a move is done.
	Target []int `json:"target,omitempty"`
	// Since is the Version at which a move added a replica. It tells its folder from one left by an earlier assignment.
	Since map[int]int32 `json:"since,omitempty"`
	// LossEpoch is the latest epoch whose leader may have lacked committed records.
	LossEpoch int32 `json:"lossEpoch,omitempty"`

	Dice     uint16          `json:"-"` // a random number, from which the next epoch takes how many to skip
	Forced   bool            `json:"-"` // the leader was chosen by hand, from outside the ISR
	Offline  bool            `json:"-"` // no election is possible until a replica returns or is repaired
	Previous int             `json:"-"` // the last leader, which wins a tie
	Judged   map[int]Opening `json:"-"` // the replicas as the rules last saw them
}

// A Condition is the state of a replica's files.
type Condition uint8

// The conditions.
const (
	Unknown  Condition = iota // not reported yet
	Healthy                   // nothing is known against it
	Damaged                   // some records cannot be read
	Stopped                   // a disk call failed, so it may take no writes
	Wiped                     // its files are gone
	Unopened                  // its files cannot be opened
)

func (c Condition) readable() bool { return c == Healthy || c == Damaged || c == Stopped }

// An Opening is a replica from one open of its log to the next. A new incarnation may have lost records.
type Opening struct {
	Incarnation int64
	Condition   Condition
}

// A Report is what a broker says of one replica.
type Report struct {
	Opening
	Since   int32 // the assignment that it is about: see Partition.Since
	Unclean bool  // it did not close cleanly, and has not been in sync since

	// A leaderless partition's replicas say where their logs end, as of the epoch that fenced them.
	AsOf      int32
	LastEpoch int32
	End       int64
	Committed int64 // as far as it knows
	Short     bool  // it ends before what is known to be committed
}

// Presence is the state of a broker.
type Presence uint8

// The presences.
const (
	Down   Presence = iota
	Frozen          // running, but without a registration
	Live
)

// A Member is a replica as the registry knows it.
type Member struct {
	Presence Presence
	Report
}

// World is all that the rules know beyond the partition.
type World struct {
	Member func(broker int) Member
	Leads  func(broker int) int // how many partitions it leads
	MinISR int
	Lazy   bool // committed records may not have been synced
}

// ReliesOn reports whether a broker's replica is taken to hold all that is committed.
func (p *Partition) ReliesOn(broker int) bool {
	return slices.Contains(p.ISR, broker) || slices.Contains(p.Eligible, broker)
}

// SameStored reports whether two states would be saved alike.
func (p Partition) SameStored(q Partition) bool {
	return p.Version == q.Version && p.Epoch == q.Epoch && p.Start == q.Start &&
		slices.Equal(p.Eligible, q.Eligible) && slices.Equal(p.Target, q.Target)
}

// Same reports whether a broker would see no difference between two states.
func (p Partition) Same(q Partition) bool {
	return p.SameStored(q) && p.Offline == q.Offline && maps.Equal(p.Judged, q.Judged)
}

func filter(brokers []int, keep func(int) bool) []int {
	var kept []int
	for _, b := range brokers {
		if keep(b) {
			kept = append(kept, b)
		}
	}
	return kept
}

func in(brokers []int) func(int) bool {
	return func(b int) bool { return slices.Contains(brokers, b) }
}

func notIn(brokers []int) func(int) bool {
	return func(b int) bool { return !slices.Contains(brokers, b) }
}
