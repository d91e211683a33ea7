package offsets

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/record"
)

const (
	goldenKey      = "\x01\x00\x00\x00\x00\x00\x00\x00\x07\x00\x00\x00\x03billing"
	goldenValue    = "\x01\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x02orders"
	goldenFrontier = "\x02\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x02" +
		"\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00\x04\x00\x00\x00\x00\x00\x00\x00\x09orders"
	goldenPageKey = "\x02\x00\x00\x00\x00\x00\x00\x00\x07\x00\x00\x00\x03\x00\x00\x00\x00\x00\x00\x00\x08billing"
)

func TestStoredFormatDoesNotChange(t *testing.T) {
	key, orders := commitKey{"billing", 7, 3}, topicpart.Key{Topic: "orders", TopicID: 7, Partition: 3}
	for stored, want := range map[[2]string]entry{
		{goldenKey, goldenValue}:    {commitKey: key, number: noPage, next: orders.At(256, 2)},
		{goldenKey, goldenFrontier}: {commitKey: key, number: noPage, next: orders.At(256, 2), frontier: orders.At(512, 4), checksum: 9},
		{goldenPageKey, "\x02page"}: {commitKey: key, number: 8, page: "page"},
	} {
		got, err := decode([]byte(stored[0]), []byte(stored[1]))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestNewerVersionIsToldFromDamage(t *testing.T) {
	for _, c := range []struct {
		key, value string
		want       error
	}{
		{"\x03", goldenValue, errors.ErrUnsupported},
		{goldenKey, "\x03", errors.ErrUnsupported},
		{goldenPageKey, "\x03page", errors.ErrUnsupported},
		{goldenKey[:fixedSize], goldenValue, record.ErrCorrupt},
		{goldenKey, "", record.ErrCorrupt},
		{goldenPageKey, "\x02", record.ErrCorrupt},
		{goldenKey, "\x01\xff" + goldenValue[2:], record.ErrCorrupt},
		{goldenKey, "\x02\x01" + goldenFrontier[2:], record.ErrCorrupt},
	} {
		_, err := decode([]byte(c.key), []byte(c.value))
		require.ErrorIs(t, err, c.want, "%q %q", c.key, c.value)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(goldenKey), []byte(goldenValue))
	f.Add([]byte(goldenKey), []byte(goldenFrontier))
	f.Add([]byte(goldenPageKey), []byte("\x02page"))
	f.Add([]byte(goldenKey[:5]), []byte{3})
	f.Fuzz(func(t *testing.T, key, value []byte) {
		e, err := decode(key, value)
		if err != nil {
			require.True(t, errors.Is(err, record.ErrCorrupt) || errors.Is(err, errors.ErrUnsupported), err)
			return
		}
		require.Equal(t, key, e.appendKey(nil))
		require.Equal(t, value, e.appendValue(nil))
	})
}
