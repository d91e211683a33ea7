package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/vfs"
)

// findCluster only looks, where Open would create.
func (a clusterArg) findCluster() error {
	_, err := datadir.Open(vfs.OS(), a.Dir, true)
	return err
}

// useOrCreate runs work on a cluster that may be missing. If work fails and leaves a new one with no topic, that goes again.
func (a clusterArg) useOrCreate(c *console, work func(*partlog.Cluster) error) error {
	isNew, newFolders := errors.Is(a.findCluster(), partlog.ErrInvalid), missingFolders(a.Dir)
	opened := false
	err := a.open(c, writing, func(cluster *partlog.Cluster) error {
		opened = true
		return work(cluster)
	})
	if err != nil && isNew && opened {
		removeIfUnused(a.Dir)
		for _, folder := range newFolders {
			_ = os.Remove(folder) // only if it is empty
		}
	}
	return err
}

// missingFolders lists a path and its parents, up to the first that exists.
func missingFolders(path string) (missing []string) {
	for path = filepath.Clean(path); path != filepath.Dir(path); path = filepath.Dir(path) {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		missing = append(missing, path)
	}
	return missing
}

// removeIfUnused removes the files of a one-broker cluster that has no topic. It looks under the lock, since an
// application may have come in between. It reports nothing: the command's own error matters more.
func removeIfUnused(dir string) {
	locked, err := datadir.Open(vfs.OS(), dir, false)
	if err != nil {
		return
	}
	defer locked.Close()
	cluster, err := partlog.Open(dir, partlog.Options{ReadOnly: true})
	if err != nil {
		return
	}
	unused := len(cluster.Topics()) == 0 && cluster.Stats().Brokers == 1
	// The broker's folder goes first, because one with no metadata would be refused as damage.
	if cluster.Close() != nil || !unused || os.RemoveAll(datadir.Broker(dir, 0)) != nil {
		return
	}
	for _, name := range append(datadir.MetadataFiles[:], "format") {
		_ = os.Remove(filepath.Join(dir, name))
	}
	// Unix must remove the lock while it is held. Windows cannot, but then it also keeps one that another has taken.
	if lock := filepath.Join(dir, "lock"); os.Remove(lock) != nil && locked.Close() == nil {
		_ = os.Remove(lock)
	}
}
