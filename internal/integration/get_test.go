package integration_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

func TestRecordsFromGetHaveBytesOfTheirOwn(t *testing.T) {
	topic := clustertest.EnsureTopic(t, clustertest.OpenOn(t, vfs.NewMem(), partlog.Options{}), "t", partlog.TopicConfig{})
	p := clustertest.PartitionOf(t, topic, 0)
	want := []partlog.Record{
		{Key: []byte("key"), Value: []byte("value"), Headers: []partlog.Header{{Key: "h", Value: []byte("1")}, {Key: "nil"}}},
		{Key: []byte{}, Headers: []partlog.Header{{Key: "empty", Value: []byte{}}}},
		{Value: []byte{}},
	}
	var got []partlog.Record
	for offset, r := range want {
		clustertest.Must(p.Produce(t.Context(), r))
		got = append(got, clustertest.Must(p.Get(t.Context(), int64(offset))))
	}
	_ = append(got[0].Key, "!"...)
	for i, r := range got {
		require.Equal(t, want[i], partlog.Record{Key: r.Key, Value: r.Value, Headers: r.Headers})
	}
}
