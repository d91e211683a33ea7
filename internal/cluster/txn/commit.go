package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/lookup"
	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// timeout bounds how long one of Transact's transactions holds up the readers of its other partitions, if one does not answer.
const timeout = time.Minute

// ErrAckLost is the unknown outcome that a test has asked for. The transaction is committed.
var ErrAckLost = fmt.Errorf("transaction: %w: the acknowledgement was lost", log.ErrUnknownOutcome)

// Commit writes all of a transaction or none of it, and returns the locations of Then's records. Only after
// [log.ErrUnknownOutcome] may an error's transaction be written. One with Batches in several partitions gives that only
// when ctx ends or the cluster closes, or as ErrAckLost.
func (c *Coordinator) Commit(ctx context.Context, tx Tx) ([]record.Location, error) {
	for alone := false; ; {
		p, err := c.try(ctx, &tx, alone)
		if err == nil {
			return p.locations(), nil
		} else if errors.Is(err, errUnbundled) {
			alone = true
			continue
		}
		// The other transaction may be a client's that needs our keys in order to end, so the wait holds no lock.
		if other, ok := errors.AsType[undecided](err); ok {
			_, _, err = other.home.Topic.Newest(ctx, other.Key, lookup.ToRead)
		}
		if err != nil && !errors.Is(err, errOvertaken) {
			return tx.Unwritten(), err
		}
	}
}

func (c *Coordinator) try(ctx context.Context, tx *Tx, alone bool) (*plan, error) {
	if err := c.checkWritable(ctx); err != nil {
		return nil, err
	}
	p, err := c.plan(tx)
	if err != nil {
		return nil, err
	}
	if err := c.syncPast(ctx, tx.Past); err != nil {
		return nil, err
	}
	if err := p.keys.Lock(ctx); err != nil {
		return nil, fmt.Errorf("transaction: waiting for its keys: %w", err)
	}
	defer p.keys.Unlock()
	if err := p.check(ctx); err != nil || len(p.parts) == 0 || p.outdated() {
		if p.outdated() {
			return nil, errOvertaken
		}
		return p, cmp.Or(err, p.confirm())
	}
	settle, err := c.admit(ctx, p)
	if err != nil {
		return nil, err
	}
	defer settle()
	switch {
	case p.inOnePartition():
		err = p.writeOne(ctx)
	case !alone && c.mayBundle(p):
		err = c.writeBundled(ctx, p)
	default:
		err = c.writeAll(ctx, p)
	}
	if err == nil && p.losesAck() {
		err = ErrAckLost
	}
	return p, err
}

func (c *Coordinator) syncPast(ctx context.Context, past []record.Position) error {
	var lazy syncs
	for _, next := range past {
		if in := c.engine.Partition(topicpart.Of(next)); in != nil {
			lazy.add(in, next)
		}
	}
	return lazy.run(ctx)
}

// admit reserves room for every batch and marker before the first is written.
func (c *Coordinator) admit(ctx context.Context, p *plan) (settle func(), err error) {
	var total int64
	settle = func() {
		if total > 0 {
			c.engine.Budget.Settle(total)
		}
	}
	markerBytes := 0
	if !p.inOnePartition() {
		markerBytes = producers.MarkerBytes
		err = c.load(ctx, p.Draining)
	}
	for i := 0; i < len(p.parts) && err == nil; i++ {
		var cost int64
		cost, err = p.parts[i].partition.Admit(ctx, p.parts[i].batch, markerBytes, p.Draining)
		total += cost
	}
	if err != nil {
		settle()
	}
	return settle, err
}

func (p *plan) losesAck() (lost bool) {
	for _, to := range p.parts {
		lost = to.partition.Replicas.LosesAck() || lost
	}
	return lost
}

// writeOne writes an ordinary batch. That cannot be taken back, so each new leader is asked about the Expects first.
func (p *plan) writeOne(ctx context.Context) error {
	to := p.parts[0]
	to.append.Admitted = true
	if len(p.guards) > 0 {
		to.append.CheckEachLeader(func(ctx context.Context, epoch int32) error {
			if p.guards[0].epoch == epoch && p.confirm() == nil {
				return nil
			}
			return cmp.Or(p.check(ctx), p.confirm())
		})
	}
	to.append.Start(ctx, to.partition, to.batch, partition.Target{})
	var err error
	if to.at, err = to.append.Await(ctx); errors.Is(err, log.ErrUnknownOutcome) {
		to.append.Disown()
		return unknown{err}
	} else if err != nil {
		return err
	}
	var lazy syncs
	lazy.add(to.partition, to.next())
	if err := lazy.run(ctx); err != nil {
		return unknown{err}
	}
	return nil
}

func (to *part) next() record.Position {
	next := record.Position(to.at)
	next.Offset += int64(to.batch.Count())
	return next
}

// writeAll takes three rounds of syncs, each shared with all other writers: the batches, the decision and the markers.
func (c *Coordinator) writeAll(caller context.Context, p *plan) error {
	producer, err := c.borrow()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(caller, timeout)
	defer cancel()
	if err = p.writeBatches(ctx, producer); err == nil && !p.fate.claim(committing) {
		err = errUnbundled
	}
	if err == nil {
		// The commit point. After a crash from here on, Open writes the markers.
		if err = c.store(ctx, txnstate.Decision(producer, time.Now())); errors.Is(err, log.ErrUnknownOutcome) {
			if len(p.Batches) > 0 { // a group must know what it has committed
				ctx = caller
			}
			return c.insist(ctx, p, producer, err)
		}
	}
	if err != nil {
		c.end(ctx, p, producer, txnstate.Abort(producer))
		if errors.Is(err, errOvertaken) || p.outdated() {
			return errOvertaken
		}
		return aborted(err)
	}
	c.end(ctx, p, producer, producers.Marker{Producer: producer, Commit: true})
	return nil
}

// writeBatches gives nil once every batch is durable, and the Expects still hold.
func (p *plan) writeBatches(ctx context.Context, producer producers.Producer) (err error) {
	for _, to := range p.parts {
		producers.Sign(to.batch, producer, producers.NoSequence, true)
		to.append.Admitted = true
	}
	// A partition's batches go one after another, which keeps their order through a failover.
	var lazy syncs
	for rest := p.parts; len(rest) > 0 && err == nil; {
		var round []*part
		round, rest = p.firstOfEach(rest)
		for _, to := range round {
			to.append.Start(ctx, to.partition, to.batch, partition.Target{})
		}
		for _, to := range round {
			to.append.Flush()
		}
		for _, to := range round {
			if to.at, to.err = to.append.Await(ctx); to.err == nil {
				lazy.add(to.partition, to.next())
			} else if err == nil {
				err = to.explain()
			}
			to.written = to.err == nil || errors.Is(to.err, log.ErrUnknownOutcome)
		}
	}
	if err == nil {
		if err = lazy.run(ctx); errors.Is(err, partition.ErrDiverged) {
			err = errOvertaken
		}
	}
	return cmp.Or(err, p.confirm())
}

// firstOfEach splits off each partition's first part.
func (p *plan) firstOfEach(parts []*part) (first, rest []*part) {
	if len(p.Batches) == 0 {
		return parts, nil
	}
	seen := map[*engine.Partition]bool{}
	for _, to := range parts {
		if seen[to.partition] {
			rest = append(rest, to)
		} else {
			first, seen[to.partition] = append(first, to), true
		}
	}
	return first, rest
}

// explain gives a part's error the kind that its unknown outcome hides.
func (to *part) explain() error {
	state := to.partition.Replicas.State()
	if errors.Is(to.err, log.ErrUnknownOutcome) && (state.Offline || len(state.ISR) < to.partition.Replicas.Settings().MinISR) {
		return fmt.Errorf("%w: %w", replica.ErrNotEnoughReplicas, to.err)
	}
	return to.err
}

// insist repeats a decision that may have been stored until it surely is, even if the caller gives up.
func (c *Coordinator) insist(ctx context.Context, p *plan, producer producers.Producer, doubt error) error {
	committed, failed := make(chan struct{}), make(chan struct{})
	c.mu.Lock()
	spawned := c.spawn(func() {
		if !c.persist("store a transaction's decision", func(error) error { return c.store(c.ctx, txnstate.Decision(producer, time.Now())) }) {
			close(failed)
			return
		}
		c.end(c.ctx, p, producer, producers.Marker{Producer: producer, Commit: true})
		close(committed)
	})
	c.mu.Unlock()
	if spawned {
		select {
		case <-committed:
		case <-failed:
		case <-ctx.Done():
		}
	}
	if wake.Received(committed) {
		return nil
	}
	return unknown{errors.Join(doubt, ctx.Err(), c.engine.Err())}
}

// end writes a decided transaction's markers. Those that fail are left to the background: the outcome stands without them.
func (c *Coordinator) end(ctx context.Context, p *plan, producer producers.Producer, m producers.Marker) {
	parts, _ := p.firstOfEach(p.parts)
	parts = slices.DeleteFunc(slices.Clone(parts), func(to *part) bool { return !to.written })
	markers := make([]marker, len(parts))
	for i, to := range parts {
		markers[i].Marker, markers[i].partition = m, to.partition
	}
	failed := mark(ctx, markers) != nil

	c.mu.Lock()
	defer c.mu.Unlock()
	if m.Commit {
		c.decided[producer.ID] = decision{producer.Epoch, time.Now()}
		c.expireSoon()
	}
	delete(c.running, producer.ID)
	if unused := !slices.ContainsFunc(p.parts, (*part).isWritten); (m.Commit || unused) && !failed && producer.Epoch < txnstate.LastEpoch {
		c.spare = append(c.spare, producers.Producer{ID: producer.ID, Epoch: producer.Epoch + 1})
	}
	for i, to := range parts {
		if to.markErr = markers[i].err; to.markErr != nil {
			c.settleLaterLocked(to.partition)
		}
	}
	c.idle.Broadcast()
}

func (to *part) isWritten() bool { return to.written }

func aborted(cause error) error { return fmt.Errorf("transaction aborted: %w", unwritten{cause}) }

// An unwritten error is its cause, but no unknown outcome: whatever was written has been aborted.
type unwritten struct{ error }

func (e unwritten) Is(target error) bool {
	return target != log.ErrUnknownOutcome && errors.Is(e.error, target)
}

// An unknown error is an unknown outcome. It matches none of the errors which say that nothing is written.
type unknown struct{ error }

func (e unknown) Error() string {
	return fmt.Sprintf("transaction: %v: %v", log.ErrUnknownOutcome, e.error)
}

func (e unknown) Is(target error) bool {
	nothingWritten := target == errOvertaken || target == log.ErrConflict || target == replica.ErrNotEnoughReplicas
	return target == log.ErrUnknownOutcome || !nothingWritten && errors.Is(e.error, target)
}
