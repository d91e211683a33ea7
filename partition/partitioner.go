package partition

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/partlog/partlog/record"
)

// Partitioner chooses a partition for each record of a topic.
//
// The built-in ones are safe for concurrent use and never change where a key
// goes. Given bad parameters they answer -1, and [Check] says why.
type Partitioner interface {
	// Name identifies the routing, parameters included. It is stored with the
	// topic, so two partitioners that share a name must route alike.
	Name() string
	// Route answers from 0 to Partitions-1. It may be called concurrently, and
	// must not keep or change Key.
	Route(Route) int
}

// Route is what a [Partitioner] knows about a record.
type Route struct {
	// Key is nil for a record without one. An empty key is a key.
	Key        []byte
	Partitions int
	// Seq counts the topic's records from 0, and restarts with the process. A
	// cluster starts its built-in partitioners further on, so that short runs spread.
	Seq uint64
}

// noRoute is the answer of a partitioner whose parameters do not fit.
const noRoute = -1

// builtIn is a partitioner that Parse restores.
type builtIn interface {
	check(partitions int) error
}

// Check reports with [record.ErrInvalid] why p cannot route among that many
// partitions. A custom partitioner needs a name that is not a built-in one's,
// which would take its place at the next start. A nil p stands for [Murmur2].
func Check(p Partitioner, partitions int) error {
	if p == nil {
		p = Murmur2()
	}
	if err := checkPartitioner(p, partitions); err != nil {
		return fmt.Errorf("%w: partitioner %.200q: %w", record.ErrInvalid, p.Name(), err)
	}
	return nil
}

func checkPartitioner(p Partitioner, partitions int) error {
	if partitions < 1 {
		return fmt.Errorf("cannot route among %d partitions", partitions)
	}
	if b, ok := p.(builtIn); ok {
		return b.check(partitions)
	}
	name := p.Name()
	if name == "" || !utf8.ValidString(name) {
		return fmt.Errorf("the name %.200q is empty or not UTF-8", name)
	}
	if _, taken := Parse(name); taken {
		return fmt.Errorf("the name %.200q belongs to a built-in partitioner", name)
	}
	return nil
}

// Parse restores a built-in partitioner from its Name, such as
//
//	murmur2
//	roundrobin
//	weighted(3,1,1)
//	ring(128)
//	canary(0,0.05,ring(128))
//
// It reports false for any other name, and for a canary around a custom partitioner.
func Parse(name string) (Partitioner, bool) {
	// A partitioner has one spelling, so this catches every malformed number and bracket.
	if p := parsePartitioner(name); p != nil && p.Name() == name {
		return p, true
	}
	return nil, false
}

func parsePartitioner(name string) Partitioner {
	kind, args, _ := strings.Cut(strings.TrimSuffix(name, ")"), "(")
	number := func(text string) int {
		n, _ := strconv.Atoi(text)
		return n
	}
	switch kind {
	case "murmur2":
		return Murmur2()
	case "roundrobin":
		return RoundRobin()
	case "ring":
		return Ring(number(args))
	case "weighted":
		var weights []int
		for weight := range strings.SplitSeq(args, ",") {
			weights = append(weights, number(weight))
		}
		return Weighted(weights...)
	case "canary":
		partition, args, _ := strings.Cut(args, ",")
		shareText, restName, _ := strings.Cut(args, ",")
		share, _ := strconv.ParseFloat(shareText, 64)
		if rest := parsePartitioner(restName); rest != nil {
			return Canary(number(partition), share, rest)
		}
	}
	return nil
}

// RoundRobin gives the partitions a record each in turn, whatever its key. It
// spreads load most evenly, and keeps no order by key.
func RoundRobin() Partitioner { return roundRobin{} }

type roundRobin struct{}

func (roundRobin) Name() string    { return "roundrobin" }
func (roundRobin) check(int) error { return nil }

func (roundRobin) Route(r Route) int {
	if r.Partitions < 1 {
		return noRoute
	}
	return int(r.Seq % uint64(r.Partitions))
}
