package vfs

import "os"

// Permissions before the umask: the owner writes, and the group reads.
const (
	filePerm = 0o640
	dirPerm  = 0o750
)

// OS returns the operating system's file system.
//
// What root makes in another user's folder is given to that user, so that a
// command run with sudo does not lock a service out of its own files.
//
// On Windows, SyncDir does nothing, and a call that meets another program's
// handle is retried for up to two seconds. Then it matches [syscall.EBUSY].
func OS() FS { return osFS{} }

type osFS struct{}

func (osFS) Open(path string, mode Mode) (File, error) {
	if mode > Create {
		return nil, pathError(OpOpen, path, errMode)
	}
	if mode == Create {
		if err := createForOwner(path); err != nil {
			return nil, pathError(OpOpen, path, err)
		}
	}
	f, err := openFile(path, mode)
	if err != nil {
		return nil, pathError(OpOpen, path, err)
	}
	return &osFile{file: newDescriptor(f), path: path, mode: mode}, nil
}

func (osFS) Map(path string) (Mapping, error) {
	m, err := mapFile(path)
	if err != nil {
		return nil, pathError(OpMap, path, err)
	}
	return m, nil
}

func (osFS) Mkdir(path string) error {
	err := os.Mkdir(path, dirPerm)
	if err == nil {
		err = giveToOwner(path)
	}
	return pathError(OpMkdir, path, err)
}

func (osFS) List(dir string) ([]Entry, error) {
	found, err := readDir(dir)
	if err != nil {
		return nil, pathError(OpList, dir, err)
	}
	entries := make([]Entry, len(found))
	for i, e := range found {
		entries[i] = Entry{Name: e.Name(), Dir: e.IsDir()}
	}
	return entries, nil
}

func (o osFS) Size(path string) (int64, error) {
	info, err := o.stat(path)
	return info.size, err
}

func (osFS) stat(path string) (pathInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return pathInfo{}, pathError(OpSize, path, err)
	}
	if info.IsDir() {
		return pathInfo{dir: true}, nil
	}
	return pathInfo{size: info.Size()}, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (osFS) Rename(from, to string) error { return renameError(from, to, rename(from, to)) }

func (osFS) Remove(path string) error { return pathError(OpRemove, path, remove(path)) }

func (osFS) SyncDir(dir string) error { return pathError(OpSyncDir, dir, syncDir(dir)) }
