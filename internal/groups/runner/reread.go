package runner

import (
	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/storage/replay"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

// Bounds on the records that have been read again and have yet to start. One read may pass them.
const (
	laneCacheBytes = 1 << 20
	maxCacheBytes  = 16 << 20
	cacheOverhead  = 160 // for each record
)

// rereading is how a lane gets its parked records back from the source.
type rereading struct {
	cache      map[int64]*record.Record // by offset; nil for one that compaction has removed
	cacheBytes int
	deleted    [2]int64 // retention has taken the offsets from the first up to the second
	asked      bool     // the source has a request to answer
	noRereads  bool
}

// A Reread asks the source for a parked record, and for those that follow it as far as they come cheaply. The source
// answers with [Lane.Reread].
type Reread struct {
	Lane   *Lane
	Lease  int64
	Offset int64
	// End is where the lane's records end. If the log has diverged before there, what is read may be other records.
	End record.Position
}

// NextReread returns a request if there is one now. Otherwise Wake says when to ask again.
func (r *Runner) NextReread() (Reread, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.rereads.len > 0 && (r.cached < maxCacheBytes || r.starved()) {
		l := r.rereads.pop()
		if offset, ok := l.missing(); ok {
			return Reread{l, l.lease, offset, l.end}, true
		}
		l.asked = false
		l.closeIfDone()
	}
	return Reread{}, false
}

// Reread answers a request with all the records from one offset up to another. It copies those that it keeps. If the
// range is empty, the lane asks again.
func (l *Lane) Reread(from, to int64, records []record.Record) {
	r := l.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.asked = false; l.expired {
		return
	}
	if l.cacheBytes >= laneCacheBytes || r.cached >= maxCacheBytes {
		l.dropCache()
	}
	// Many of the neighbours may wait for much longer, so keep no more than could soon start.
	keep := 4 * (len(l.due) + len(l.dueRetries) + l.keys.count[unfinished.Turn])
	for offset := range l.list.Offsets(from, to) {
		for len(records) > 0 && records[0].Offset < offset {
			records = records[1:]
		}
		if len(records) > 0 && records[0].Offset == offset {
			l.putCached(offset, new(records[0]))
		} else {
			l.putCached(offset, nil)
		}
		if keep--; keep <= 0 || l.cacheBytes >= laneCacheBytes {
			break
		}
	}
	l.closeIfDone()
	l.schedule()
	r.wakeWorker()
}

// Deleted says that retention has taken some offsets. Parked records among them count as finished, due or not.
func (l *Lane) Deleted(from, to int64) {
	r := l.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.expired {
		return
	}
	l.deleted = [2]int64{from, to}
	var left waiters
	for _, w := range l.timed {
		if l.isDeleted(w.offset) {
			l.makeDue(w)
		} else {
			left.push(w)
		}
	}
	l.timed = left
	l.schedule()
	r.wakeWorker()
}

// OldestParked returns the offset of the oldest record that may have to be read again, or else a default.
func (l *Lane) OldestParked(otherwise int64) int64 {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	if l.keys.total() > 0 && l.list.Len() > 0 && !l.isDeleted(l.list.Oldest().Offset) {
		return min(otherwise, l.list.Oldest().Offset)
	}
	return otherwise
}

// StopRereads tells a closing lane that its request will not be answered.
func (l *Lane) StopRereads() {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	l.stopRereads()
}

func (l *Lane) stopRereads() {
	l.noRereads = true
	l.closeIfDone()
}

func (l *Lane) isDeleted(offset int64) bool { return l.deleted[0] <= offset && offset < l.deleted[1] }

// atHand reports whether a parked record can start, or be given up, without a read.
func (l *Lane) atHand(offset int64) bool {
	_, cached := l.cache[offset]
	return cached || !l.runner.config.Rereads || l.isDeleted(offset)
}

// missing returns the offset that must be read before another parked record can start.
func (l *Lane) missing() (offset int64, ok bool) {
	due := l.nextDue()
	if due == nil || l.expired || l.noRereads {
		return 0, false
	}
	return (*due)[0].offset, !l.atHand((*due)[0].offset)
}

// tendCache asks for a record that is missing, and drops the cache once nothing is about to use it.
func (l *Lane) tendCache() {
	if _, ok := l.missing(); ok && !l.asked {
		l.asked = true
		l.runner.rereads.push(l)
		wake.Offer(l.runner.wake)
	} else if l.cache != nil && l.resumedRunning == 0 && l.nextDue() == nil {
		l.dropCache()
	}
}

func (l *Lane) putCached(offset int64, r *record.Record) {
	if _, cached := l.cache[offset]; cached {
		return
	}
	if l.cache == nil {
		l.cache = map[int64]*record.Record{}
	}
	if r != nil {
		replay.Detach(r)
	}
	l.cache[offset] = r
	l.addCacheBytes(cachedSize(r))
}

// takeCached reports false if the record no longer exists.
func (l *Lane) takeCached(offset int64, into *record.Record) bool {
	r, cached := l.cache[offset]
	if cached {
		delete(l.cache, offset)
		l.addCacheBytes(-cachedSize(r))
	}
	if r == nil || l.isDeleted(offset) {
		return false
	}
	*into = *r
	return true
}

func (l *Lane) dropCache() {
	l.cache = nil
	l.addCacheBytes(-l.cacheBytes)
}

func (l *Lane) addCacheBytes(n int) {
	r := l.runner
	l.cacheBytes += n
	if r.cached += n; r.cached < maxCacheBytes && r.cached-n >= maxCacheBytes {
		wake.Offer(r.wake)
	}
}

func cachedSize(r *record.Record) int {
	if r == nil {
		return cacheOverhead
	}
	return cacheOverhead + Size(r)
}
