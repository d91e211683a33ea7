package sim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/partlog/partlog"
)

// The bank has a pipeline, which emits one notice for each receipt in the receipts' own topic.
const (
	noticesTopic   = "notices"
	noticesResumed = "pipelines run to their end in a backup"
)

// notifier joins the pipeline's group again and again until the life is over.
func (w *world) notifier(l *life, d dice) {
	for l.over.Err() == nil {
		asked := w.begin()
		ctx, cancel := context.WithTimeout(context.Background(), d.between(time.Second, time.Minute))
		err := w.bank.notify(ctx, l.Cluster.Cluster, d)
		cancel()
		w.notef("a notifier leaves: %v", err)
		if w.tolerateSince(asked, "notifier", err, partlog.ErrUnknownOutcome); err != nil {
			nap(l.over, d.between(100*time.Millisecond, 5*time.Second))
		}
	}
}

func (b *bank) notify(ctx context.Context, cluster *partlog.Cluster, d dice) error {
	notices := b.config
	notices.Compact = false // which would hide a repeat
	if _, err := cluster.EnsureTopic(ctx, noticesTopic, notices); err != nil {
		return err
	}
	if _, err := cluster.EnsureTopic(ctx, receiptsTopic, b.config); err != nil {
		return err
	}
	g := partlog.GroupConfig{Name: "notifier", Topics: []string{receiptsTopic}, Workers: pick(d, 1, 4), Drain: time.Second, DurableRetries: d.oneIn(2)}
	return cluster.Consume(ctx, g, func(ctx context.Context, r partlog.Record) error {
		_, id := b.transferOf(r)
		err := partlog.Emit(ctx, noticesTopic, partlog.Record{Key: r.Key, Value: []byte{}})
		nap(ctx, time.Duration(id%4)*time.Millisecond)
		switch due := r.Time.Add(time.Second); {
		case err != nil:
			return err
		case id%5 == 0 && time.Now().Before(due):
			return partlog.Later(due)
		case id%7 == 0 && partlog.Attempt(ctx) == 1:
			return errHandler
		}
		return nil
	})
}

// unnoticed counts the receipts that have no notice. A notice that is repeated, or has no receipt, is an error.
func unnoticed(cluster *partlog.Cluster) (int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var records [2][]partlog.Record
	for i, name := range []string{noticesTopic, receiptsTopic} {
		topic, err := cluster.Topic(name)
		if err == nil {
			records[i], err = collect(topic.Read(ctx, partlog.Earliest()))
		}
		if without(err, partlog.ErrNotFound) != nil {
			return 0, err
		}
	}
	due := map[string]bool{}
	for _, receipt := range records[1] {
		due[string(receipt.Key)] = true
	}
	for _, notice := range records[0] {
		if !due[string(notice.Key)] {
			return 0, fmt.Errorf("the notice of %s at %+v is a repeat, or has no receipt", notice.Key, notice.Location)
		}
		delete(due, string(notice.Key))
	}
	return len(due), nil
}

// finishNotices runs the pipeline of a restored cluster, which must go on exactly where its notices end.
func (b *bank) finishNotices(restored *partlog.Cluster, d dice) error {
	for began := time.Now(); ; {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		left := b.notify(ctx, restored, d)
		<-ctx.Done()
		cancel()
		if missing, err := unnoticed(restored); err != nil || missing == 0 {
			return err
		} else if time.Since(began) > patience/5 {
			return errors.Join(fmt.Errorf("%d receipts get no notice", missing), left)
		}
	}
}

// awaitNotices comes once the faults and the transfers have ended.
func (w *world) awaitNotices() {
	w.eventually(func() string {
		missing, err := unnoticed(w.life.Cluster.Cluster)
		if err != nil {
			w.failf("the pipeline: %v", err)
		}
		if missing > 0 && w.maxDiskBytes == 0 { // the other topics may keep a budget full for good
			return fmt.Sprint(missing, " receipts have no notice")
		}
		return ""
	})
}
