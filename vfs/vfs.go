// Package vfs is partlog's only door to the disk.
//
// [OS] is the real disk. [NewMem] is one in memory that can be killed, lose
// power, stall, fill up and fail any call. [Limit] wraps either, to bound open
// descriptors and mappings and to count bytes.
//
// All three follow the same strict rules. A file's bytes and size are durable
// only after [File.Sync], and its name only after [FS.SyncDir] of its folder.
// Errors name the path. A missing file matches [io/fs.ErrNotExist], a full
// disk [ErrDiskFull], and use after Close [record.ErrClosed].
//
// The interfaces are sealed, so that they can gain methods.
package vfs

import "io"

// Mode says how a file is opened.
type Mode uint8

const (
	// ReadOnly opens an existing file for reading.
	ReadOnly Mode = iota
	// ReadWrite opens an existing file for reading and writing.
	ReadWrite
	// Create is ReadWrite, but makes the file if it is missing. It never truncates.
	Create
)

// Entry is one name in a folder.
type Entry struct {
	Name string
	Dir  bool
}

// FS is a file system. It is safe for concurrent use.
type FS interface {
	// Open opens a file.
	Open(path string, mode Mode) (File, error)
	// Map maps a whole file, which may be empty, for reading.
	Map(path string) (Mapping, error)
	// Mkdir makes one folder. A name that is taken matches fs.ErrExist.
	Mkdir(path string) error
	// List gives a folder's entries, sorted by name.
	List(dir string) ([]Entry, error)
	// Size gives a file's length, and 0 for a folder.
	Size(path string) (int64, error)
	// Rename moves a file or a folder atomically. It replaces a file, never a folder.
	Rename(from, to string) error
	// Remove deletes a file or an empty folder. Any other folder matches fs.ErrExist.
	Remove(path string) error
	// SyncDir makes the changes to a folder's names durable.
	SyncDir(dir string) error
	// Lock locks a file, made if missing, until Close or the end of the process.
	// If it is held, even by this process, Lock fails at once with ErrLocked.
	// It locks a folder too, where the system can, and otherwise holds nothing.
	Lock(path string) (io.Closer, error)

	stat(path string) (pathInfo, error)
}

// File is an open file. It is safe for concurrent use. Close is idempotent,
// does not sync, and lets calls in flight finish.
type File interface {
	io.ReaderAt
	io.WriterAt
	// Size gives the file's length.
	Size() (int64, error)
	// Truncate sets the file's length.
	Truncate(size int64) error
	// Sync makes the file's bytes and length durable. After a failure the
	// unsynced bytes may be lost for good, even if a later Sync succeeds.
	Sync() error
	// Allocate extends the file with zeros up to size, and reserves the space.
	// It never shortens the file, and must not race with a write past the end.
	// A failure may leave the file partly extended.
	Allocate(size int64) error

	resource
}

// Mapping is a file mapped for reading. It is safe for concurrent use. Close is
// idempotent and does not wait: the last view unmaps.
type Mapping interface {
	// View calls f with the file's bytes, which f must neither change nor keep.
	// A fault, as when the file was shortened, ends f with record.ErrCorrupt.
	View(f func(data []byte)) error

	resource
}

// resource is what files and mappings share.
type resource interface {
	io.Closer
	describe() (fileInfo, error)
}

type pathInfo struct {
	size int64
	dir  bool
}

type fileInfo struct {
	size int64
	id   fileID
}

// fileID tells a file from another that has taken its name.
type fileID struct {
	device, inode uint64
	born          int64 // inode numbers are reused; 0 where the system does not say
}
