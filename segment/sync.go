package segment

import (
	"fmt"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// limitedFile is a file of a [vfs.Limited], which may give up its descriptor at any time.
type limitedFile interface {
	PutAsideUnsynced()
	SyncUnchecked() (readBack bool, err error)
}

// Sync makes the batches durable. It may run beside Append.
func (s *Segment) Sync() error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	file, err := s.existing()
	if file == nil {
		return err
	}
	limited, ok := file.(limitedFile)
	if !ok {
		return file.Sync()
	}
	size := s.Mark().Bytes
	readBack, err := limited.SyncUnchecked()
	if readBack {
		s.readBackDue.Store(true)
	}
	if err == nil && s.readBackDue.Load() {
		err = s.readBack(file, s.readBackFrom.Load())
	}
	if err == nil {
		s.readBackFrom.Store(size)
		s.readBackDue.Store(false)
	}
	return err
}

// readBack checks the batches from a position on. While the system remembers that a write was lost, the sync fails.
// It forgets that only along with the file's cache, and then the loss shows here.
func (s *Segment) readBack(file vfs.File, position int64) error {
	w := scanWindow(file)
	for w.limit = s.Mark().Bytes; position < w.limit; {
		b, err := w.at(position, record.HeaderSize)
		if err != nil {
			return err
		}
		size, fault := record.Size(b)
		if fault == nil {
			if b, err = w.at(position, size); err != nil {
				return err
			}
			fault = record.Batch(b).Check()
		}
		if fault != nil { // not ErrCorrupt: like any failed sync, it is mended by opening the log again
			return fmt.Errorf("%s: position %d: the disk has lost a write: %s", s.path, position, fault.Error())
		}
		position += int64(size)
	}
	return nil
}
