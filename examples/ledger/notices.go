package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/partlog/partlog"
)

// notify is a projection of the transfers. Emit stores each notice with the group's progress, so none is written twice.
func notify(ctx context.Context, r partlog.Record) error {
	var t transfer
	if err := json.Unmarshal(r.Value, &t); err != nil {
		return partlog.Permanent(err)
	}
	text := fmt.Appendf(nil, "%s has received %d from %s", t.To, t.Amount, t.From)
	return partlog.Emit(ctx, "notices", partlog.Record{Key: r.Key, Value: text})
}

// whileNotifying runs the projection beside some work.
func (l ledger) whileNotifying(ctx context.Context, work func(context.Context) error) error {
	ctx, stop := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		defer stop()
		ended <- l.cluster.Consume(ctx, partlog.GroupConfig{Name: "notices", Topics: []string{"transfers"}}, notify)
	}()
	err := work(ctx)
	stop()
	return errors.Join(err, <-ended)
}

// awaitNotices visits the first n notices.
func (l ledger) awaitNotices(ctx context.Context, n int, visit func(partlog.Record)) error {
	for r, err := range l.notices.Tail(ctx, partlog.Earliest()) {
		if err != nil {
			return err
		}
		visit(r)
		if n--; n == 0 {
			break
		}
	}
	return nil
}
