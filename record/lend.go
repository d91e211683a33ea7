package record

import (
	"slices"

	"github.com/partlog/partlog/internal/hidden"
)

// hiddenLends is set for a Decoder whose records need last only until it gives the next.
type hiddenLends = hidden.Field[bool]

// A lending decoder remembers this many header keys, of at most this size.
const (
	mostKnownKeys     = 256
	mostKnownKeyBytes = 256
)

// lent is the memory that a lending decoder uses again and again.
type lent struct {
	body    []byte
	headers []Header
	keys    map[string]string // a string may be kept, so its bytes are never reused
}

func (d *Decoder) lends() bool { return *hidden.Of(&d.hiddenLends) }

func (d *Decoder) decompress(c Codec, src []byte, with *Codecs) (body []byte, err error) {
	if body, err = with.decompress(c, src, d.lent.body); d.lends() {
		d.lent.body = body
	}
	return body, err
}

// knownKey is keyString, but copies a key that keeps coming only once.
func (d *Decoder) knownKey(key []byte) string {
	if known, ok := d.lent.keys[string(key)]; ok {
		return known
	}
	if len(d.lent.keys) == mostKnownKeys || len(key) > mostKnownKeyBytes {
		return d.keyString(key)
	}
	if d.lent.keys == nil {
		d.lent.keys = map[string]string{}
	}
	known := string(key)
	d.lent.keys[known] = known
	return known
}

// sized returns n elements: those of old, if it has the room.
func sized[T byte | Header](old []T, n int) []T {
	if old == nil {
		return make([]T, n)
	}
	return slices.Grow(old[:0], n)[:n]
}
