package diskwatch_test

import (
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/storage/diskwatch"
	"github.com/partlog/partlog/vfs"
)

type broker struct{ diskwatch.Listener }

func TestAPendingTickKeepsNoClosedClusterInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watch, b, dir := diskwatch.New(vfs.NewMem(), "/"), new(broker), filepath.FromSlash("/broker-0")
		watch.Listen(dir, b)
		require.NoError(t, watch.Mkdir(dir))

		left := weak.Make(b)
		runtime.GC()
		require.Nil(t, left.Value())
	})
}
