package log_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

func (f *fixture) reader() *fixture { return openOn(f.t, f.disk, log.Config{ReadOnly: true}) }

func TestAReadOnlyLogChangesNothing(t *testing.T) {
	f := killedWithTail(t, 2)
	f.flip(firstLog, 8*(12*batchSize-5))
	calls := f.calls(func() {
		r := f.reader()
		r.holds(0, 11)
		_, appendErr := r.tryAppend()
		_, repairErr := r.Repair(t.Context())
		for _, err := range []error{
			appendErr, repairErr, r.Sync(), r.Roll(), r.Truncate(0), r.Reset(0), r.DeleteBefore(1), r.SetCleaned(1),
			r.BeginEpoch(9), r.AdoptEpochs(nil), r.Copy(log.Chunk{}), r.compact(0, 1, even),
		} {
			require.ErrorIs(t, err, record.ErrInvalid)
		}
		r.close()
	})
	require.Zero(t, count(calls, "", append(changes, vfs.OpLock, vfs.OpMkdir)...))
	_, err := log.Open("/absent", log.Config{FS: f.disk, ReadOnly: true})
	require.ErrorIs(t, err, log.ErrNotFound)
}

func TestRefreshFollowsEveryKindOfChange(t *testing.T) {
	for stride := 1; stride < 5; stride++ {
		writer := unborn(t)
		steps := shortLife()
		require.NoError(t, steps[0].do(writer))
		reader := writer.reader()
		for i, s := range steps[1 : len(steps)-1] {
			require.NoError(t, s.do(writer))
			if i%stride == 0 && s.name != "close" {
				require.NoError(t, reader.Refresh())
				require.Equal(t, picture(writer), picture(reader), s.name)
				require.Equal(t, writer.Bytes(), reader.Bytes())
				require.Subset(t, writer.Epochs(), reader.Epochs())
				reader.healthy()
			}
		}
		require.ErrorIs(t, writer.Refresh(), record.ErrInvalid)
		writer.close()
		reader.close()
		writer.noHandles()
	}
}

// The writer takes its steps in the middle of the reader's own calls to the disk.
func TestAReaderBesideALiveWriterSeesNoDamage(t *testing.T) { synctest.Test(t, readBesideALiveWriter) }

func readBesideALiveWriter(t *testing.T) {
	for seed := range uint64(300) {
		writer, steps, rnd := unborn(t), shortLife(), rand.New(rand.NewPCG(seed, 5))
		require.NoError(t, steps[0].do(writer))
		steps = steps[1:]
		reader, writing := writer.reader(), false
		writer.disk.Intercept(func(vfs.Call) error {
			for !writing && len(steps) > 0 && rnd.IntN(2+int(seed%20)) == 0 {
				writing = true
				require.NoError(t, steps[0].do(writer))
				steps, writing = steps[1:], false
			}
			return nil
		})
		for len(steps) > 0 {
			require.NoError(t, reader.Refresh(), "seed %d", seed)
			first, _ := reader.Offsets()
			if _, err := reader.read(first); !errors.Is(err, log.ErrOutOfRange) {
				require.NoError(t, err, "seed %d", seed)
			}
			damage, err := reader.Verify(t.Context())
			require.NoError(t, err, "seed %d", seed)
			require.Empty(t, damage, "seed %d", seed)
			require.NoError(t, reader.Health().Damage, "seed %d", seed)
		}
		require.NoError(t, reader.Refresh())
		require.Equal(t, []int64{5, 6, 7}, reader.offsets(), "seed %d", seed)
		reader.close()
		writer.noHandles()
	}
}

// kafkaFolder is a compacted partition as a running broker leaves it.
func kafkaFolder(t *testing.T) *fixture {
	f := unborn(t)
	require.NoError(t, vfs.MkdirAll(f.disk, dir))
	padding := make([]byte, 100_000)
	f.put(firstLog, slices.Concat(batchOf(t, 4, 2, 0), batchOf(t, 9, 1, 0), padding))
	f.put(segmentFile(18, ".log"), slices.Concat(batchOf(t, 18, 1, 3), batchOf(t, 19, 1, 3), padding))
	f.put(segmentFile(18, ".index"), padding)
	f.put(segmentFile(18, ".timeindex"), padding)
	f.put("leader-epoch-checkpoint", []byte("0\n2\n0 0\n3 18\n"))
	return f
}

func TestKafkasFoldersOpen(t *testing.T) {
	f := kafkaFolder(t)
	reader := f.reader()
	require.Equal(t, []int64{4, 5, 9, 18, 19}, reader.offsets())
	require.Equal(t, []log.Epoch{{0, 4}, {3, 18}}, reader.Epochs())
	reader.healthy()

	f.open()
	f.add(1)
	f.reopen()
	require.Equal(t, []int64{4, 5, 9, 18, 19, 20}, f.offsets())
	f.healthy()
	f.close()
}

func TestDamageInKafkasFoldersIsReported(t *testing.T) {
	for _, name := range []string{firstLog, segmentFile(18, ".log")} {
		f := kafkaFolder(t)
		f.flip(name, 8*70)
		reader := f.reader()
		_, err := reader.read(0)
		require.ErrorIs(t, err, record.ErrCorrupt)
		require.ErrorContains(t, reader.Health().Damage, name)
	}
}

func TestALegacyFormatIsRefusedByName(t *testing.T) {
	f := kafkaFolder(t)
	f.flip(firstLog, 8*16+1)
	for _, readOnly := range []bool{true, false} {
		_, err := log.Open(dir, log.Config{FS: f.disk, ReadOnly: readOnly})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "magic 0")
		f.noHandles()
	}
}

func TestAReaderWaitsOutABurstOfRewritesButNotForEver(t *testing.T) {
	for burst, want := range map[time.Duration]error{time.Second: nil, time.Hour: log.ErrConflict} {
		synctest.Test(t, func(t *testing.T) {
			writer := newFixture(t, log.Config{})
			writer.add(40)
			reader, began, writing := writer.reader(), time.Now(), false
			require.NoError(t, writer.Truncate(writer.end()-1)) // an unchanged folder is not listed
			writer.on(vfs.OpList, "", func() error {
				if !writing && time.Since(began) < burst {
					writing = true
					require.NoError(t, writer.Truncate(writer.end()-1))
					writing = false
				}
				return nil
			})
			require.ErrorIs(t, reader.Refresh(), want)
			require.Less(t, time.Since(began), 5*time.Second)
			writer.disk.Intercept(nil)
			require.NoError(t, reader.Refresh())
			reader.holds(0, writer.end())
		})
	}
}
