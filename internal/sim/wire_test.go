package sim

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/replica"
)

const replyAcrossTopics = "wire: reply repeated across a recreated topic"

var errDropped = errors.New("the message was dropped")

// A wire is a Replicator that sends everything through JSON, and delays, repeats and drops it.
type wire struct {
	*history
	life  context.Context // ends the repeats that are still on their way
	calls atomic.Int64    // under way; Close does not wait for an application's code

	mu      sync.Mutex
	dice    dice
	mended  bool
	replies map[route]replica.FetchReply // an earlier one, to be delivered again
}

// A route has no topic id, so that a reply may come again to a topic that was deleted and made anew.
type route struct {
	topic               string
	partition, follower int
}

func (w *wire) mend(mended bool) (was bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	was, w.mended = w.mended, mended
	return was
}

func (w *wire) Fetch(ctx context.Context, leader replica.Source, request replica.FetchRequest) (replica.FetchReply, error) {
	w.calls.Add(1)
	defer w.calls.Add(-1)
	w.mu.Lock()
	d, mended := w.dice.fork(), w.mended
	w.mu.Unlock()
	request = throughJSON(w.history, request)
	if !mended && d.oneIn(20) {
		w.count("wire: request repeated", 1)
		go w.repeat(leader, request, d.between(time.Microsecond, 30*time.Second))
	}
	if err := w.carry(ctx, d, mended); err != nil {
		return replica.FetchReply{}, err
	}
	reply, err := leader.Fetch(ctx, request)
	if err != nil {
		return replica.FetchReply{}, errors.New(err.Error()) // only its text would cross a network
	}
	if !mended && d.oneIn(20) {
		to := route{request.Topic, request.Partition, request.Follower}
		if d.oneIn(3) { // or to any fetch at all
			to = route{}
		}
		reply = w.swap(to, reply)
	}
	return throughJSON(w.history, reply), w.carry(ctx, d, mended)
}

func (w *wire) carry(ctx context.Context, d dice, mended bool) error {
	switch n := d.IntN(1000); {
	case mended:
	case n < 30:
		w.count("wire: dropped", 1)
		return errDropped
	case n < 32:
		w.count("wire: delayed for seconds", 1)
		nap(ctx, d.between(time.Second, 20*time.Second))
	case n < 300:
		w.count("wire: delayed", 1)
		nap(ctx, d.between(10*time.Microsecond, 20*time.Millisecond))
	}
	return ctx.Err()
}

func (w *wire) repeat(leader replica.Source, request replica.FetchRequest, after time.Duration) {
	if nap(w.life, after) {
		w.calls.Add(1)
		defer w.calls.Add(-1)
		ctx, cancel := context.WithTimeout(w.life, time.Second)
		defer cancel()
		_, _ = leader.Fetch(ctx, request) // nobody waits for this answer
	}
}

// swap keeps a reply, and gives the one that it kept before.
func (w *wire) swap(to route, reply replica.FetchReply) replica.FetchReply {
	w.mu.Lock()
	defer w.mu.Unlock()
	earlier, ok := w.replies[to]
	if w.replies[to] = reply; !ok {
		return reply
	}
	w.count("wire: reply repeated", 1)
	if was, now := earlier.Request, reply.Request; was.Topic == now.Topic && was.TopicID != now.TopicID {
		w.count(replyAcrossTopics, 1)
	}
	return earlier
}

func throughJSON[T any](h *history, message T) (copied T) {
	text, err := json.Marshal(message)
	if err == nil {
		err = json.Unmarshal(text, &copied)
	}
	if err != nil {
		h.failf("a %T does not survive JSON: %v", message, err)
	}
	return copied
}

// nap reports whether ctx outlasted it.
func nap(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
