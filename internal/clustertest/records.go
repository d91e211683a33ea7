package clustertest

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
)

// Change turns "key=value" into a record, and "key" into its tombstone.
func Change(text string) partlog.Record {
	if key, value, ok := strings.Cut(text, "="); ok {
		return partlog.Record{Key: []byte(key), Value: []byte(value)}
	}
	return partlog.Record{Key: []byte(text)}
}

func ChangeText(r partlog.Record) string {
	if r.Value == nil {
		return fmt.Sprintf("%d:%s", r.Offset, r.Key)
	}
	return fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value)
}

var Kibibyte = strings.Repeat("x", 1<<10)

func WithValues(values ...string) []partlog.Record {
	rs := make([]partlog.Record, len(values))
	for i, v := range values {
		rs[i].Value = []byte(v)
	}
	return rs
}

// Numbered returns the values "from" to "to-1".
func Numbered(from, to int) []string {
	var values []string
	for i := from; i < to; i++ {
		values = append(values, fmt.Sprint(i))
	}
	return values
}

type Producer interface {
	Produce(context.Context, ...partlog.Record) ([]partlog.Location, error)
}

// Put produces the values as one batch.
func Put(t testing.TB, to Producer, values ...string) []partlog.Location {
	t.Helper()
	locations, err := to.Produce(t.Context(), WithValues(values...)...)
	require.NoError(t, err)
	return locations
}

// PutEach produces each value as a batch of its own.
func PutEach(t testing.TB, to Producer, values ...string) {
	t.Helper()
	for _, v := range values {
		Put(t, to, v)
	}
}

// Collect returns the values before the end or the error.
func Collect(records iter.Seq2[partlog.Record, error]) (values []string, err error) {
	for r, err := range records {
		if err != nil {
			return values, err
		}
		values = append(values, string(r.Value))
	}
	return values, nil
}

type Reader interface {
	Read(context.Context, partlog.Start) iter.Seq2[partlog.Record, error]
}

func ValuesFrom(t testing.TB, r Reader, from partlog.Start) []string {
	t.Helper()
	values, err := Collect(r.Read(t.Context(), from))
	require.NoError(t, err)
	return values
}

func ValuesOf(t testing.TB, r Reader) []string {
	t.Helper()
	return ValuesFrom(t, r, partlog.Earliest())
}

func ReadError(t *testing.T, r Reader, from partlog.Start) error {
	t.Helper()
	values, err := Collect(r.Read(t.Context(), from))
	require.Empty(t, values)
	return err
}

// SmallRecords have 16-byte keys and 100-byte values.
func SmallRecords(n int) []partlog.Record {
	rs := make([]partlog.Record, n)
	for i := range rs {
		rs[i] = partlog.Record{Key: fmt.Appendf(nil, "%016d", i), Value: make([]byte, 100)}
	}
	return rs
}

// Copies turns what Scan lends into records that may be kept. Then it spoils what was lent, as a caller may.
func Copies(lent iter.Seq2[*partlog.Record, error]) iter.Seq2[partlog.Record, error] {
	return func(yield func(partlog.Record, error) bool) {
		for r, err := range lent {
			kept := *r
			kept.Key, kept.Value, kept.Headers = slices.Clone(r.Key), slices.Clone(r.Value), slices.Clone(r.Headers)
			for i, h := range kept.Headers {
				kept.Headers[i].Value = slices.Clone(h.Value)
			}
			clear(r.Value)
			clear(r.Headers)
			if *r = (partlog.Record{}); !yield(kept, err) {
				return
			}
		}
	}
}
