package logdir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/vfs"
)

// What tells that a log is a cluster's replica. The path is not cleaned, since the folder may be a link.
const (
	replicaMarker = "replica.id"
	clusterLock   = "/../../lock"
)

// Lock takes the lock of a log that is opened by itself. A running cluster holds
// one lock for all its replicas, so in a replica's folder that must be free too.
func Lock(fsys vfs.FS, dir string) (io.Closer, error) {
	if _, err := fsys.Size(dir + clusterLock); err == nil {
		entries, err := fsys.List(dir)
		if err != nil {
			return nil, err
		}
		if slices.Contains(entries, vfs.Entry{Name: replicaMarker}) {
			cluster, err := fsys.Lock(dir + clusterLock)
			if err != nil {
				return nil, fmt.Errorf("it is a replica of a running cluster, and can only be opened read-only: %w", err)
			}
			defer cluster.Close() // a cluster that starts later meets the log's own lock
		}
	}
	return fsys.Lock(filepath.Join(dir, LockName))
}

// HasLock reports whether the log has ever been opened by itself, to be written.
func HasLock(fsys vfs.FS, dir string) (bool, error) {
	_, err := fsys.Size(filepath.Join(dir, LockName))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}
