package kafkaserver_test

import (
	"bytes"
	"encoding/binary"
	"log/slog"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/kafkaserver"
	wire "github.com/partlog/partlog/kafkaserver/internal/wiretest"
	"github.com/partlog/partlog/partlogtest"
)

// FuzzRequests sends two requests to a fresh cluster. Neither may panic, hang, take much memory, get an answer that
// cannot be parsed, or store what cannot be read.
func FuzzRequests(f *testing.F) {
	all := append(wire.OneOfEach("t", "g"), wire.Produce("t", 0, wire.Batch([]string{"a", "b"}, gzipped)), wire.Grow("t", 4096),
		new(kmsg.ApiVersionsRequest), new(kmsg.SASLHandshakeRequest), new(kmsg.SASLAuthenticateRequest))
	for _, req := range all {
		newest := wire.Frame(req)[4:]
		req.SetVersion(req.GetVersion() / 2)
		f.Add(newest, wire.Frame(req)[4:])
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		synctest.Test(t, func(t *testing.T) {
			var logged bytes.Buffer
			// The budget keeps a request for thousands of partitions, which is its right, from counting as a fault.
			c := partlogtest.New(t, partlog.Options{MaxDiskBytes: 4 << 20, Logger: slog.New(slog.NewTextHandler(&logged, nil))})
			clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "a", "b")
			pipes, stop := serve(t, c.Cluster, kafkaserver.Config{AutoCreate: new(partlog.TopicConfig)})
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for _, request := range [][]byte{first, second} {
				send(t, pipes.Dial(t), request)
			}
			runtime.ReadMemStats(&after)
			require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(512<<20))
			require.NoError(t, pipes.Dial(t).Err(&kmsg.MetadataRequest{Version: 12}))
			for _, name := range c.Topics() {
				clustertest.ValuesOf(t, clustertest.Must(c.Topic(name)))
			}
			require.NoError(t, stop())
			require.NoError(t, c.Close())
			require.NotContains(t, logged.String(), "request panicked")
		})
	})
}

func send(t *testing.T, c *wire.Client, request []byte) {
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(time.Minute)) // acks=0 gets no answer
	_, _ = c.Write(kbin.AppendBytes(nil, request)) // it may be cut off
	frame, err := c.ReadFrame()
	if err != nil {
		return
	}
	require.Equal(t, request[4:8], frame[:4], "the correlation id")
	req := kmsg.RequestForKey(int16(binary.BigEndian.Uint16(request)))
	if version := int16(binary.BigEndian.Uint16(request[2:])); req.Key() != kmsg.ApiVersions.Int16() || version >= 0 && version <= 4 {
		req.SetVersion(version)
	}
	_, err = wire.Parse(req, frame)
	require.NoError(t, err)
}
