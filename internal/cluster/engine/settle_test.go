package engine_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/partlogtest"
)

func TestEnsureTopicFindsATopicThatAnotherCallHasJustCreated(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	e := *hidden.Of(c.Cluster)
	for i := range 500 {
		name, created := fmt.Sprint("t", i), make(chan error, 1)
		go func() {
			_, err := c.EnsureTopic(t.Context(), name, partlog.TopicConfig{})
			created <- err
		}()
		for e.Registry.View().Topics[name] == nil && len(created) == 0 {
			runtime.Gosched()
		}
		_, err := c.EnsureTopic(t.Context(), name, partlog.TopicConfig{})
		require.NoError(t, <-created)
		require.NoError(t, err)
		require.NoError(t, c.DeleteTopic(t.Context(), name))
	}
}
