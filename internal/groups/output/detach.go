package output

import (
	"bytes"
	"slices"
	"strings"

	"github.com/partlog/partlog/record"
)

// Detach gives a record memory of its own.
func Detach(r *record.Record) {
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i, h := range r.Headers {
		r.Headers[i] = record.Header{Key: strings.Clone(h.Key), Value: bytes.Clone(h.Value)}
	}
}
