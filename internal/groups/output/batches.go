package output

import (
	"errors"
	"fmt"
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/record"
)

// Batches encodes lists of outputs in their order, in as many batches for each partition as they need. The caller may
// call reuse once nothing reads the batches any more.
func (r *Router) Batches(lists []*List) (batches []txn.Batch, reuse func(), err error) {
	var builders []*record.Builder
	last, now := map[*engine.Partition]*record.Builder{}, time.Now()
	for _, list := range lists {
		for it, output := range list.all {
			builder := last[it.partition]
			if builder != nil {
				err = builder.Add(output, now, int(it.limit))
			}
			if builder == nil || err != nil && errors.Is(err, record.ErrTooLarge) {
				builder = get[record.Builder](&r.builders)
				builder.Reset()
				last[it.partition] = builder
				batches, builders = append(batches, txn.Batch{Partition: it.partition}), append(builders, builder)
				err = builder.Add(output, now, int(it.limit))
			}
			if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", it.partition, err)
			}
		}
	}
	for i, builder := range builders {
		codec := batches[i].Partition.Topic.State().Settings.Compression
		if batches[i].Batch, err = builder.Finish(codec, &r.Engine.Codecs); err != nil {
			return nil, nil, err
		}
	}
	return batches, func() {
		for _, builder := range builders {
			r.builders.Put(builder)
		}
	}, nil
}
