package sim

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/vfs"
)

const (
	someReplica = "/partlog/broker-0/t0-1"
	someSegment = someReplica + "/00000000000000000007"
)

func corruptAt(path string) error { return fmt.Errorf("%s: %w", path, partlog.ErrCorrupt) }

func TestAHarmedReplicaExcusesOnlyItselfUntilItIsMended(t *testing.T) {
	m := &model{}
	mend, during := m.harmReplica(someReplica), m.now()
	harmed := corruptAt(someSegment + ".log")
	require.NoError(t, m.withoutKnownDamage(harmed, during))
	for _, other := range []string{"/partlog/broker-1/t0-1/x", "/partlog/broker-0/t0-10/x", "/partlog/metadata.0", "an index"} {
		require.EqualError(t, m.withoutKnownDamage(errors.Join(harmed, corruptAt(other)), during), corruptAt(other).Error())
	}
	mend()
	require.NoError(t, m.withoutKnownDamage(harmed, during))
	require.Error(t, m.withoutKnownDamage(harmed, m.now()))
}

func TestAHarmedIndexIsExcusedUntilItsSegmentIsDurablySealedAgain(t *testing.T) {
	index, seal := someSegment+".index", someSegment+".seal"
	for name, calls := range map[string][]vfs.Call{
		"rewritten": {{Op: vfs.OpSync, Path: seal}, {Op: vfs.OpWrite, Path: seal}, {Op: vfs.OpSync, Path: seal}},
		"replaced":  {{Op: vfs.OpRename, Path: seal + ".cleaned", To: seal}, {Op: vfs.OpSyncDir, Path: someReplica}},
		"removed":   {{Op: vfs.OpRemove, Path: seal}, {Op: vfs.OpSyncDir, Path: someReplica}},
	} {
		m := &model{}
		m.harmFile(index)
		m.harmFile(someSegment + ".log")
		require.False(t, m.namesHarm(someSegment+".log "+someSegment+".timeindex", m.now()))
		for _, call := range calls {
			require.True(t, m.namesHarm(index, m.now()), name)
			m.admitted(call)
		}
		require.False(t, m.namesHarm(index, m.now()), name)
	}
}

func TestARefusedCallExcusesSideFilesOnlyOnABrokerThatLostPower(t *testing.T) {
	for _, cuts := range [][]tick{{0, 1}, {1, 0}} {
		m := &model{cuts: cuts}
		m.refused(vfs.Call{Op: vfs.OpOpen, Path: someSegment + ".index"})
		require.Equal(t, cuts[0] > 0, m.namesHarm(someSegment+".seal", m.now()))
		require.False(t, m.namesHarm(someReplica+"/00000000000000000008.seal", m.now()))
	}
}
