package transport

import (
	"context"
	"math/bits"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// A pool is memory that connections share.
type pool struct {
	size    int64
	free    *semaphore.Weighted
	waiting atomic.Int64
}

func newPool(size int64) *pool { return &pool{size: size, free: semaphore.NewWeighted(size)} }

// A reservation is part of a pool. The zero value holds nothing.
type reservation struct {
	pool  *pool
	bytes int64
}

// reserve gives the whole pool to one who asks for more.
func (p *pool) reserve(ctx context.Context, bytes int) (reservation, error) {
	r := reservation{p, min(int64(bytes), p.size)}
	if p.free.TryAcquire(r.bytes) {
		return r, nil
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	if err := p.free.Acquire(ctx, r.bytes); err != nil {
		return reservation{}, err
	}
	return r, nil
}

func (r *reservation) shrink(to int) {
	if spare := r.bytes - int64(to); spare > 0 {
		r.pool.free.Release(spare)
		r.bytes -= spare
	}
}

// An Exchange is one request and its response.
type Exchange struct {
	Request  []byte // valid until Handle returns, or ReleaseRequest
	Response []byte // to append to; it begins with room for its size
	// AnswerEmpty has a response sent though nothing was appended.
	AnswerEmpty bool

	server         *server
	held, reserved reservation // for the request, and for the response
}

// ReleaseRequest gives the request's memory to others.
func (x *Exchange) ReleaseRequest() {
	x.server.buffers.keep(x.Request)
	x.Request = nil
	x.held.shrink(0)
}

// CoverResponse waits for memory for a response that is large, and had none reserved.
func (x *Exchange) CoverResponse(ctx context.Context) error {
	if x.reserved.bytes > 0 || len(x.Response) <= x.server.FreeBytes {
		return nil
	}
	return x.Reserve(ctx, len(x.Response))
}

// Reserve waits for memory for a large response, in place of what the exchange had.
func (x *Exchange) Reserve(ctx context.Context, bytes int) (err error) {
	x.reserved.shrink(0)
	x.reserved, err = x.server.responses.reserve(ctx, bytes)
	return err
}

// Keep gives back what was reserved beyond bytes.
func (x *Exchange) Keep(bytes int) { x.reserved.shrink(bytes) }

// Grow makes room in Response for this many more bytes.
func (x *Exchange) Grow(bytes int) {
	x.Response = append(x.server.buffers.take(len(x.Response) + bytes)[:0], x.Response...)
}

// buffers are reused by size: the nth has those of 1<<n bytes. Larger ones are too rare to keep.
type buffers [25]sync.Pool

func (b *buffers) take(size int) []byte {
	class := bits.Len(uint(max(size, 1) - 1))
	if class >= len(b) {
		return make([]byte, size)
	}
	if kept, ok := b[class].Get().(*[]byte); ok {
		return (*kept)[:size]
	}
	return make([]byte, size, 1<<class)
}

func (b *buffers) keep(buffer []byte) {
	if class := bits.Len(uint(cap(buffer))) - 1; class >= 0 && class < len(b) && cap(buffer) == 1<<class {
		b[class].Put(&buffer)
	}
}
