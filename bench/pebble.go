package main

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// pebbleLog stores each record under its own sequential key. Unsynced writes wait in user space.
// Its partitions are key prefixes, which share one write-ahead log.
type pebbleLog struct {
	db         *pebble.DB
	write      *pebble.WriteOptions
	partitions int
}

const prefixSize = 2

func openPebble(cfg config) (engine, error) {
	opts := &pebble.Options{
		MemTableSize: 64 << 20, // the default of 4 MiB stalls writers on flushes
		Logger:       quietLogger{pebble.DefaultLogger},
	}
	if cfg.bigCache {
		opts.CacheSize = 512 << 20
	}
	opts.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	db, err := pebble.Open(cfg.dir, opts)
	return &pebbleLog{db, &pebble.WriteOptions{Sync: cfg.sync}, cfg.partitions}, err
}

func (l *pebbleLog) Append(b batch) error {
	pb := l.db.NewBatch()
	var prefixed [prefixSize + keySize]byte
	for i := range b.len() {
		key, value := split(b.at(i))
		if err := pb.Set(l.placed(prefixed[:0], key), value, nil); err != nil {
			return errors.Join(err, pb.Close())
		}
	}
	return errors.Join(pb.Commit(l.write), pb.Close())
}

// placed puts a key behind its partition's prefix, in room if that is large enough.
func (l *pebbleLog) placed(room, key []byte) []byte {
	if l.partitions <= 1 {
		return key
	}
	return append(binary.BigEndian.AppendUint16(room, uint16(placeOf(key, l.partitions))), key...)
}

// Settle leaves one sorted run, no log to replay and no compaction to run beside a timing.
func (l *pebbleLog) Settle() error {
	if err := l.db.Flush(); err != nil {
		return err
	}
	return l.db.Compact(context.Background(), []byte{0}, []byte{1}, true)
}

func (l *pebbleLog) Scan(visit visitor) error {
	it, err := l.db.NewIter(nil)
	if err != nil {
		return err
	}
	prefix := 0
	if l.partitions > 1 {
		prefix = prefixSize
	}
	for ok := it.First(); ok && visit(it.Key()[prefix:], it.Value()); {
		ok = it.Next()
	}
	return it.Close()
}

func (l *pebbleLog) Get(offset int, visit visitor) error {
	key := keyOf(offset)
	value, closer, err := l.db.Get(key)
	if err != nil {
		return err
	}
	visit(key, value)
	return closer.Close()
}

func (l *pebbleLog) DropBefore(offset int) error {
	return l.db.DeleteRange(keyOf(0), keyOf(offset), l.write)
}

func keyOf(offset int) []byte {
	key := make([]byte, keySize)
	putNumber(key, offset)
	return key
}

func (l *pebbleLog) Close() error { return l.db.Close() }

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}
