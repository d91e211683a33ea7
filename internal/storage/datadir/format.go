package datadir

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// newestFormat is the highest that this release can read.
const newestFormat = 2

// Format is the number in a folder's format file. A release refuses a higher one than it knows, so the number rises
// before anything is stored that the release of format 1 would misread. It is safe for concurrent use.
type Format struct {
	disk    vfs.FS
	dir     string
	lock    wake.Lock
	version int // 0: either may be on the disk
}

// Is reports whether the folder is known to be in that format.
func (f *Format) Is(version int) bool {
	f.lock.Lock()
	defer f.lock.Unlock()
	return f.version == version
}

// Set makes version the folder's format. The file's replacement is the one commit point of an upgrade.
func (f *Format) Set(version int) error {
	f.lock.Lock()
	defer f.lock.Unlock()
	if f.version == version {
		return nil
	}
	f.version = 0
	if err := WriteFormat(f.disk, f.dir, version); err != nil {
		return fmt.Errorf("change to format %d: %w", version, err)
	}
	f.version = version
	return nil
}

// WriteFormat marks a folder as a cluster's.
func WriteFormat(disk vfs.FS, dir string, version int) error {
	return vfs.WriteFile(disk, filepath.Join(dir, formatFile), fmt.Appendf(nil, "partlog %d\n", version))
}

func readFormat(disk vfs.FS, path string) (int, error) {
	text, err := vfs.ReadFile(disk, path, 4<<10)
	if err != nil {
		return 0, err
	}
	found := numberAfter("partlog ", strings.TrimSpace(string(text)))
	if found < 1 {
		return 0, fmt.Errorf("%s: %w: it reads %.40q, not \"partlog 1\" or the like", path, record.ErrCorrupt, text)
	}
	if found > newestFormat {
		return 0, fmt.Errorf("%s: %w: %w: format %d is newer than this release's %d", path, record.ErrInvalid, errors.ErrUnsupported, found, newestFormat)
	}
	return found, nil
}
