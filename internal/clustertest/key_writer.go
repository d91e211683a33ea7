package clustertest

import (
	"context"
	"encoding/binary"
	"testing"

	"github.com/partlog/partlog"
)

// KeyWriter produces 100-byte values, going round a number of 8-byte keys.
type KeyWriter struct {
	topic   *partlog.Topic
	records []partlog.Record
	keys    uint64
	Written uint64
}

func NewKeyWriter(topic *partlog.Topic, keys uint64, perCall int) *KeyWriter {
	w := &KeyWriter{topic: topic, keys: keys, records: make([]partlog.Record, perCall)}
	for i := range w.records {
		w.records[i] = partlog.Record{Key: make([]byte, 8), Value: make([]byte, 100)}
	}
	return w
}

func (w *KeyWriter) Write(b *testing.B, records int) {
	for end := w.Written + uint64(records); w.Written < end; {
		for i := range w.records {
			binary.BigEndian.PutUint64(w.records[i].Key, w.Written%w.keys)
			w.Written++
		}
		if _, err := w.topic.Produce(context.Background(), w.records...); err != nil {
			b.Fatal(err)
		}
	}
}
