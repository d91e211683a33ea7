package main

import (
	"context"
	"iter"

	"github.com/partlog/partlog"
)

// wants reports whether --key lets a record through.
func (cmd readCommand) wants(r *partlog.Record) bool {
	return cmd.Key == nil || r.Key != nil && string(r.Key) == *cmd.Key
}

// candidates yields at least the records that are wanted. Only a whole topic can be read by the key index.
func (cmd readCommand) candidates(ctx context.Context, from source) iter.Seq2[partlog.Record, error] {
	if topic, whole := from.(*partlog.Topic); whole && cmd.Key != nil {
		return topic.ReadKey(ctx, []byte(*cmd.Key), cmd.From.start)
	}
	return from.Read(ctx, cmd.From.start)
}
