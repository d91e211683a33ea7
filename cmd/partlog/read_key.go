package main

import (
	"context"
	"iter"
	"slices"

	"github.com/partlog/partlog"
)

// keyed is a source, less the records of other keys.
type keyed struct {
	source
	key string
}

func (k keyed) other(r partlog.Record) bool { return r.Key == nil || string(r.Key) != k.key }

func (k keyed) Read(ctx context.Context, from partlog.Start) iter.Seq2[partlog.Record, error] {
	if topic, whole := k.source.(*partlog.Topic); whole {
		return topic.ReadKey(ctx, []byte(k.key), from)
	}
	return func(yield func(partlog.Record, error) bool) {
		for r, err := range k.source.Read(ctx, from) {
			if (err != nil || !k.other(r)) && !yield(r, err) {
				return
			}
		}
	}
}

func (k keyed) TailBatches(ctx context.Context, from partlog.Start, most int) iter.Seq2[[]partlog.Record, error] {
	return func(yield func([]partlog.Record, error) bool) {
		for records, err := range k.source.TailBatches(ctx, from, most) {
			if !yield(slices.DeleteFunc(records, k.other), err) {
				return
			}
		}
	}
}
