package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// AppendLetter routes a dead letter and writes it, even on a full budget.
func (t *Topic) AppendLetter(ctx context.Context, letter record.Record) error {
	router := t.Router(Routed, 1)
	n, err := router.Next(letter.Key)
	if err = cmp.Or(t.Err(), err); err != nil {
		return err
	}
	p := router.Partitions[n]
	var builder record.Builder
	if err := builder.Add(&letter, time.Now(), router.Settings.MaxBatchBytes); err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	batch, err := builder.Finish(router.Settings.Compression, &t.engine.Codecs)
	if err != nil {
		return err
	}
	a := Append{Drains: true}
	a.Start(ctx, p, batch, partition.Target{})
	_, err = a.Await(ctx)
	return err
}
