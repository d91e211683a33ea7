package log_test

import (
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

func TestAPowerCutAsANewLogsFilesGetTheirNamesLeavesNoDamage(t *testing.T) {
	f := newFixture(t, log.Config{})
	var before *vfs.Mem
	f.disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpSyncDir && filepath.ToSlash(c.Path) == dir {
			before = f.disk.Clone()
		}
		return nil
	})
	f.add(1)
	for seed := range uint64(100) {
		disk := before.Clone()
		disk.PowerCut("/", rand.New(rand.NewPCG(seed, 0)))
		disk.Revive("/")
		damage, err := openOn(t, disk, log.Config{}).Verify(t.Context())
		require.NoError(t, err)
		require.Empty(t, damage, "seed %d", seed)
	}
}
