package offsets

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/record"
)

const (
	goldenKey   = "\x01\x00\x00\x00\x00\x00\x00\x00\x07\x00\x00\x00\x03billing"
	goldenValue = "\x01\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x02orders"
)

func TestStoredFormatDoesNotChange(t *testing.T) {
	group, next, err := decode([]byte(goldenKey), []byte(goldenValue))
	require.NoError(t, err)
	require.Equal(t, "billing", group)
	require.Equal(t, record.Position{Topic: "orders", TopicID: 7, Partition: 3, Offset: 256, Epoch: 2}, next)
}

func TestNewerVersionIsToldFromDamage(t *testing.T) {
	for _, c := range []struct {
		key, value string
		want       error
	}{
		{"\x02", goldenValue, errors.ErrUnsupported},
		{goldenKey, "\x02", errors.ErrUnsupported},
		{goldenKey[:fixedSize], goldenValue, record.ErrCorrupt},
		{goldenKey, "", record.ErrCorrupt},
		{goldenKey, "\x01\xff" + goldenValue[2:], record.ErrCorrupt},
	} {
		_, _, err := decode([]byte(c.key), []byte(c.value))
		require.ErrorIs(t, err, c.want, "%q %q", c.key, c.value)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(goldenKey), []byte(goldenValue))
	f.Add([]byte(goldenKey[:5]), []byte{2})
	f.Fuzz(func(t *testing.T, key, value []byte) {
		group, next, err := decode(key, value)
		if err != nil {
			require.True(t, errors.Is(err, record.ErrCorrupt) || errors.Is(err, errors.ErrUnsupported), err)
			return
		}
		require.Equal(t, key, appendKey(nil, group, topicpart.Of(next)))
		if value != nil {
			require.Equal(t, value, appendValue(nil, next))
		}
	})
}
