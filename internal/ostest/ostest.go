// Package ostest helps tests with what differs between operating systems.
package ostest

import (
	"io/fs"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// Symlink makes a link, or skips the test where that cannot be done.
func Symlink(t *testing.T, target, link string) {
	t.Helper()
	err := os.Symlink(target, link)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Lstat(link)
	}
	if runtime.GOOS == "windows" && (err != nil || info.Mode()&fs.ModeSymlink == 0) {
		t.Skip("links need a privilege on Windows, and Wine only pretends to make them")
	}
	require.NoError(t, err)
}
