// Package datadir guards a cluster's folder: whose it is, its format, and its one writer.
//
//	format            "partlog 1\n" or "partlog 2\n"
//	lock              held by the writer
//	metadata.0, .1    the registry's two copies
//	broker-<id>/      one folder a replica
package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/partlog/partlog/internal/storage/dirlock"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	formatFile = "format"
	lockFile   = "lock"
)

// MetadataFiles are the registry's two copies.
var MetadataFiles = [2]string{"metadata.0", "metadata.1"}

// litter is what operating systems leave in an empty volume or folder.
var litter = []string{"lost+found", "Thumbs.db", "desktop.ini", "System Volume Information", "$RECYCLE.BIN"}

// IsLitter reports whether a folder that holds this name may still count as empty.
func IsLitter(name string) bool { return slices.Contains(litter, name) }

// numberAfter returns the number in text, or -1 unless text is exactly the prefix and a number.
func numberAfter(prefix, text string) int {
	n, err := strconv.Atoi(strings.TrimPrefix(text, prefix))
	if err != nil || n < 0 || text != prefix+strconv.Itoa(n) {
		return -1
	}
	return n
}

// Broker returns a broker's folder.
func Broker(dir string, id int) string { return filepath.Join(dir, "broker-"+strconv.Itoa(id)) }

// A Dir is a folder that has been found to be a cluster's.
type Dir struct {
	HasBrokers bool
	Format     *Format
	lock       io.Closer
}

// Open checks a folder and, unless readOnly, makes and locks it. A folder that it refuses is left untouched.
func Open(disk vfs.FS, dir string, readOnly bool) (*Dir, error) {
	d := &Dir{Format: &Format{disk: disk, dir: dir, lock: wake.NewLock(), version: 1}}
	marked, err := d.inspect(disk, dir)
	if readOnly && err == nil && !marked && !d.HasBrokers {
		err = fmt.Errorf("%s: %w: it holds no cluster to read", dir, record.ErrInvalid)
	}
	if readOnly && errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %w", record.ErrInvalid, err)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = vfs.MkdirAll(disk, dir)
	}
	if err != nil || readOnly {
		return d, err
	}
	if d.lock, err = dirlock.Take(disk, dir, lockFile); err != nil {
		return nil, err
	}
	if marked, err = d.inspect(disk, dir); err == nil && !marked { // another process may have come first
		// A run that was killed may have made the folder and not synced its name.
		if err = disk.SyncDir(filepath.Dir(filepath.Clean(dir))); err == nil || errors.Is(err, fs.ErrPermission) {
			err = WriteFormat(disk, dir, 1)
		}
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// inspect reports whether the folder has its format file.
func (d *Dir) inspect(disk vfs.FS, dir string) (marked bool, err error) {
	entries, err := disk.List(dir)
	if err != nil {
		if size, sizeErr := disk.Size(dir); sizeErr == nil && !errors.Is(err, fs.ErrPermission) && isFile(disk, dir) {
			err = fmt.Errorf("%s: %w: it is a file of %d bytes, not a folder", dir, record.ErrInvalid, size)
		}
		return false, err
	}
	foreign, hasMetadata := "", false
	for _, e := range entries {
		switch {
		case e.Name == formatFile && !e.Dir:
			marked = true
		case numberAfter("broker-", e.Name) >= 0:
			d.HasBrokers = true
		case slices.Contains(MetadataFiles[:], e.Name):
			hasMetadata = true
		case e.Name != lockFile && e.Name != formatFile+".tmp" && !strings.HasPrefix(e.Name, ".") && !IsLitter(e.Name):
			foreign = e.Name
		}
	}
	switch {
	case marked:
		d.Format.version, err = readFormat(disk, filepath.Join(dir, formatFile))
		return true, err
	case d.HasBrokers && !hasMetadata:
		return false, fmt.Errorf("%s: %w: there are brokers' folders, but no %s file and no metadata", dir, record.ErrCorrupt, formatFile)
	case foreign != "" && !hasMetadata:
		return false, fmt.Errorf("%s: %w: the folder is neither empty nor partlog's: it holds %q", dir, record.ErrInvalid, foreign)
	}
	return false, nil
}

func isFile(disk vfs.FS, path string) bool {
	entries, _ := disk.List(filepath.Dir(path)) // if this fails too, the first error stands
	return slices.Contains(entries, vfs.Entry{Name: filepath.Base(path)})
}

// Close releases the lock.
func (d *Dir) Close() error {
	if d.lock == nil {
		return nil
	}
	return d.lock.Close()
}
