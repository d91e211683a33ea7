package main

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
)

// withPartitions is one c for each partition, for an engine that has no partitions of its own.
func withPartitions(c contender, name string) contender {
	return contender{name, c.role, func(cfg config) (engine, error) {
		var all partitioned
		for i := range cfg.partitions {
			one := cfg
			one.dir, one.partitions = filepath.Join(cfg.dir, fmt.Sprint(i)), 1
			if err := os.Mkdir(one.dir, 0o700); err != nil {
				return nil, errors.Join(err, all.Close())
			}
			e, err := c.open(one)
			if err != nil {
				return nil, errors.Join(err, all.Close())
			}
			all = append(all, e)
		}
		return all, nil
	}}
}

// placeOf says which of n partitions or topics a record's key belongs to.
func placeOf(record []byte, n int) int {
	// CRC is linear, and would deal out consecutive keys more evenly than a hash does.
	hash := uint64(crc32.Checksum(record[:keySize], castagnoli)) * 0x9e3779b97f4a7c15 >> 32
	return int(hash % uint64(n))
}

type partitioned []engine

func (p partitioned) Append(b batch) error {
	for i := range b.len() {
		if err := p[placeOf(b.at(i), len(p))].Append(batch{b.at(i), b.size}); err != nil {
			return err
		}
	}
	return nil
}

func (p partitioned) Scan(visit visitor) (err error) {
	more := true
	for i := 0; i < len(p) && more && err == nil; i++ {
		err = p[i].Scan(func(key, value []byte) bool {
			more = visit(key, value)
			return more
		})
	}
	return err
}

func (p partitioned) Get(int, visitor) error {
	return errors.New("an offset names no record across partitions")
}

func (p partitioned) Close() (err error) {
	for _, e := range p {
		err = errors.Join(err, e.Close())
	}
	return err
}
