package logdir

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/internal/storage/dirlock"
	"github.com/partlog/partlog/vfs"
)

// What tells that a log is a replica, and that a folder is a cluster's.
const (
	replicaMarker = "replica.id"
	clusterFormat = "format"
	clusterLock   = "lock"
)

// Lock takes the lock of a log that is opened by itself. A running cluster holds
// one lock for all its replicas, so in a replica's folder that must be free too.
func Lock(fsys vfs.FS, dir string) (io.Closer, error) {
	entries, err := fsys.List(dir)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(entries, vfs.Entry{Name: replicaMarker}) {
		return dirlock.Take(fsys, dir, LockName)
	}
	// A link may lead to the replica, or from the cluster to another volume. Then these two differ.
	clusters := []string{dir + "/../..", filepath.Join(dir, "..", "..")}
	if err := checkNotRunning(fsys, clusters); err != nil {
		return nil, err
	}
	lock, err := dirlock.Take(fsys, dir, LockName)
	if err != nil {
		return nil, err
	}
	// A cluster that starts from now on meets the log's lock. One may have come just before.
	if err := checkNotRunning(fsys, clusters); err != nil {
		_ = lock.Close() // err is the cause
		return nil, err
	}
	return lock, nil
}

func checkNotRunning(fsys vfs.FS, clusters []string) error {
	for _, dir := range clusters {
		if _, err := fsys.Size(dir + "/" + clusterFormat); err != nil {
			continue
		}
		lock, err := dirlock.TakeIfUsed(fsys, dir, clusterLock)
		if err != nil {
			return fmt.Errorf("it is a replica of a running cluster, and can only be opened read-only: %w", err)
		}
		if lock != nil {
			_ = lock.Close() // it was only a look
		}
	}
	return nil
}
