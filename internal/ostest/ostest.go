// Package ostest helps tests with what differs between operating systems.
package ostest

import (
	"io/fs"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// TrySymlink makes a link, and reports false on a Windows that cannot.
func TrySymlink(t *testing.T, target, link string) bool {
	t.Helper()
	err := os.Symlink(target, link)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Lstat(link)
	}
	if runtime.GOOS == "windows" && (err != nil || info.Mode()&fs.ModeSymlink == 0) {
		t.Log("links need a privilege on Windows, and Wine only pretends to make them")
		return false
	}
	require.NoError(t, err)
	return true
}
