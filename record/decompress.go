package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	// maxBody bounds a batch's records once they are decompressed.
	maxBody = MaxBatchBytes - HeaderSize
	// onTrust is how much memory compressed bytes get before they have shown their true size.
	onTrust = 4 << 20
)

// errBomb marks a body that inflates past maxBody.
var errBomb = errors.New("inflates past the limit")

// decompressor is one goroutine's state for every codec, each made when first needed.
type decompressor struct {
	gzip    *gzip.Reader
	lz4     *lz4.Reader
	zstd    *zstd.Decoder
	in      bytes.Reader
	limited io.LimitedReader
	scratch bytes.Buffer
}

func (r *decompressor) decompress(c Codec, src, into []byte) (body []byte, err error) {
	switch c {
	case Snappy:
		body, err = decodeSnappy(src, into)
	case Zstd:
		body, err = r.decodeZstd(src, into)
	default:
		body, err = r.inflate(c, src, into)
	}
	r.in.Reset(nil)
	switch {
	case errors.Is(err, errBomb):
		return nil, oversized(c.String()+" records inflate", MaxBatchBytes)
	case err != nil:
		// Not wrapped: a codec's io.ErrUnexpectedEOF must not pass for a short file.
		return nil, corrupt(c.String() + " records: " + err.Error())
	}
	return body, nil
}

// inflate reads a stream that does not say how long it is. A long one is read
// twice, first only to measure it, so that a bomb is refused without the memory
// that it asks for.
func (r *decompressor) inflate(c Codec, src, into []byte) ([]byte, error) {
	stream, err := r.open(c, src)
	if err != nil {
		return nil, err
	}
	r.scratch.Reset()
	r.limited = io.LimitedReader{R: stream, N: onTrust}
	size, err := r.scratch.ReadFrom(&r.limited)
	if err != nil {
		return nil, err
	}
	if size < onTrust {
		return append(into[:0], r.scratch.Bytes()...), nil
	}

	r.limited.N = maxBody + 1 - size
	more, err := io.Copy(io.Discard, &r.limited)
	if size += more; size > maxBody {
		return nil, errBomb
	}
	if err != nil {
		return nil, err
	}
	if stream, err = r.open(c, src); err != nil {
		return nil, err
	}
	body := sized(into, int(size))
	_, err = io.ReadFull(stream, body)
	return body, err
}

func (r *decompressor) open(c Codec, src []byte) (io.Reader, error) {
	r.in.Reset(src)
	switch c {
	case Gzip:
		if r.gzip == nil {
			r.gzip = new(gzip.Reader)
		}
		return r.gzip, r.gzip.Reset(&r.in)
	case LZ4:
		if r.lz4 == nil {
			r.lz4 = lz4.NewReader(nil)
		}
		r.lz4.Reset(&r.in)
		return r.lz4, nil
	case Zstd:
		return r.zstd, r.zstd.Reset(&r.in)
	}
	return nil, fmt.Errorf("%v is not a stream", c)
}

func (r *decompressor) decodeZstd(src, into []byte) ([]byte, error) {
	if r.zstd == nil {
		// With a concurrency of 1 the decoder starts no goroutine.
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxBatchBytes), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return nil, err
		}
		r.zstd = decoder
	}
	var frame zstd.Header
	if frame.Decode(src) == nil && frame.HasFCS {
		if frame.FrameContentSize > maxBody {
			return nil, errBomb
		}
		if frame.FrameContentSize <= max(onTrust, 16*uint64(len(src))) {
			// A stream that was left unfinished still holds the decoder's only block.
			if err := r.zstd.Reset(nil); err != nil {
				return nil, err
			}
			const slack = 16 // lets the decoder copy whole words at the end
			body, err := r.zstd.DecodeAll(src, sized(into, int(frame.FrameContentSize)+slack)[:0])
			// The size is only the first frame's. If more follow, they are measured below.
			if err == nil && len(body) <= maxBody {
				return body, nil
			}
		}
	}
	return r.inflate(Zstd, src, into)
}
