package output

import (
	"fmt"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/record"
)

// Attempt is the outputs of one attempt. The zero value has none.
type Attempt struct {
	List
	sizes map[*engine.Partition]int // kept only once some partition's batch could be full
}

// Add takes all the outputs, or none if they would outgrow a batch.
func (a *Attempt) Add(outputs *List) error {
	bytes, limit := record.HeaderSize+a.bytes+outputs.bytes, record.MaxBatchBytes
	if bytes > limit {
		return fmt.Errorf("%w: the attempt's outputs take more than %d bytes", record.ErrTooLarge, limit)
	}
	for i := range outputs.items {
		limit = min(limit, int(outputs.items[i].limit))
	}
	if a.sizes == nil && bytes > limit {
		a.sizes = map[*engine.Partition]int{}
		a.count(&a.List, 1)
	}
	if a.sizes != nil {
		a.count(outputs, 1)
		for _, it := range outputs.items {
			if record.HeaderSize+a.sizes[it.partition] > int(it.limit) {
				a.count(outputs, -1)
				return fmt.Errorf("%s: %w: the attempt's outputs outgrow a batch of %d bytes", it.partition, record.ErrTooLarge, it.limit)
			}
		}
	}
	a.Append(outputs)
	return nil
}

func (a *Attempt) count(outputs *List, sign int) {
	for _, it := range outputs.items {
		a.sizes[it.partition] += sign * int(it.size)
	}
}

// Reset drops the outputs.
func (a *Attempt) Reset() {
	if a.sizes = nil; a.Size() > mostKept {
		a.List = List{}
	}
	a.List.Reset()
}
