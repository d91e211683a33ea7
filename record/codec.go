package record

import (
	"fmt"
	"sync"
)

// Codec is a way to compress a batch's records. The values are Kafka's.
type Codec uint8

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// String gives Kafka's name for the codec: none, gzip, snappy, lz4 or zstd.
func (c Codec) String() string {
	if c > Zstd {
		return fmt.Sprintf("codec(%d)", uint8(c))
	}
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c]
}

// MarshalText implements [encoding.TextMarshaler]. An unknown codec is [ErrInvalid].
func (c Codec) MarshalText() ([]byte, error) {
	if c > Zstd {
		return nil, unknownCodec(c.String())
	}
	return []byte(c.String()), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler]. An unknown name is [ErrInvalid].
func (c *Codec) UnmarshalText(text []byte) error {
	for known := range Zstd + 1 {
		if string(text) == known.String() {
			*c = known
			return nil
		}
	}
	return unknownCodec(string(text))
}

func unknownCodec(name string) error {
	return fmt.Errorf("%w: compression %.100q is not none, gzip, snappy, lz4 or zstd", ErrInvalid, name)
}

// Codecs keeps compressors and decompressors for reuse. It makes them when first
// needed, and the garbage collector takes idle ones. The zero value is ready and
// safe for concurrent use. It owns no goroutine and needs no Close. A nil *Codecs
// works too, and reuses nothing.
//
// Some of what it keeps holds channels, so a Codecs that was used in a
// testing/synctest bubble must stay in that bubble.
type Codecs struct {
	compressors, decompressors sync.Pool
}

// compress appends the compressed form of src to dst.
func (cs *Codecs) compress(c Codec, dst, src []byte) ([]byte, error) {
	if cs == nil {
		return new(compressor).compress(c, dst, src)
	}
	w := take[compressor](&cs.compressors)
	defer cs.compressors.Put(w)
	return w.compress(c, dst, src)
}

// decompress returns the contents of src: in into if they fit there, and otherwise in fresh memory.
func (cs *Codecs) decompress(c Codec, src, into []byte) ([]byte, error) {
	if cs == nil {
		return new(decompressor).decompress(c, src, into)
	}
	r := take[decompressor](&cs.decompressors)
	defer cs.decompressors.Put(r)
	return r.decompress(c, src, into)
}

func take[T compressor | decompressor](pool *sync.Pool) *T {
	if idle, ok := pool.Get().(*T); ok {
		return idle
	}
	return new(T)
}
