package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partlogtest"
)

const day = 24 * time.Hour

func post(s *service, path, key, body string) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Idempotency-Key", key)
	s.routes().ServeHTTP(reply, request)
	return reply
}

func TestAWeekWithDeploysAndPowerCuts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, cluster := time.Now(), partlogtest.New(t, partlog.Options{})
		var mu sync.Mutex
		tries := map[string][]time.Duration{}
		s := &service{cluster: cluster.Cluster, do: func(_ context.Context, key string, j job) error {
			mu.Lock()
			defer mu.Unlock()
			tries[key] = append(tries[key], time.Since(began))
			if down, _ := time.ParseDuration(j.Task); time.Since(began) < down {
				return errors.New("the endpoint is down")
			}
			return nil
		}}
		require.NoError(t, s.ensureTopics(t.Context()))
		jobs := map[string]string{
			"now": `{"task": "0s"}`, "flaky": `{"task": "10m"}`, "dead": `{"task": "48h"}`,
			"friday": fmt.Sprintf(`{"task": "0s", "at": %q}`, began.Add(4*day).Format(time.RFC3339)),
		}
		require.Equal(t, http.StatusBadRequest, post(s, "/jobs", "", jobs["now"]).Code)
		require.Equal(t, http.StatusBadRequest, post(s, "/jobs", "bad", `{"task": "x", "at": "soon"}`).Code)

		const uptime = 7 * time.Hour
		for life := range int(7 * day / uptime) {
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			ended := make(chan error, 1)
			go func() { ended <- s.work(ctx) }()
			for key, body := range jobs { // the client never hears an answer, and keeps asking
				require.Equal(t, []int{http.StatusAccepted, http.StatusOK}[min(life, 1)], post(s, "/jobs", key, body).Code)
			}
			if life == 10 || life == 11 {
				require.Equal(t, fmt.Sprintln("revived", 11-life), post(s, "/dead/revive", "", "").Body.String())
			}
			time.Sleep(time.Until(began.Add(time.Duration(life+1) * uptime)))
			if life%2 == 0 {
				stop()
				require.NoError(t, <-ended)
				cluster = cluster.PowerCut()
			} else {
				cluster = cluster.PowerCut()
				require.ErrorIs(t, <-ended, partlog.ErrClosed)
			}
			s.cluster = cluster.Cluster
		}

		const m = time.Minute
		require.Equal(t, map[string][]time.Duration{
			"now": {0}, "flaky": {0, 2 * m, 6 * m, 14 * m}, "friday": {4 * day},
			"dead": {0, 2 * m, 6 * m, 14 * m, 30 * m, 62 * m, 126 * m, 254 * m, 510 * m, 1022 * m, 10 * uptime},
		}, tries)
		require.Zero(t, cluster.Stats().Groups["workers"].Unfinished)
	})
}

func TestTheProgramServesOnLoopback(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	printed, out := io.Pipe()
	dir, ended := t.TempDir(), make(chan error, 1)
	go func() {
		err := run(ctx, dir, out)
		out.CloseWithError(err)
		ended <- err
	}()
	lines := bufio.NewScanner(printed)
	require.True(t, lines.Scan(), lines.Err())
	url := strings.TrimPrefix(lines.Text(), "Serving ")
	require.Regexp(t, `^http://127\.0\.0\.1:\d+$`, url)

	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/jobs", strings.NewReader(`{"task": "greet"}`))
	require.NoError(t, err)
	request.Header.Set("Idempotency-Key", "1")
	reply, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	require.NoError(t, reply.Body.Close())
	require.True(t, lines.Scan(), lines.Err())
	require.Equal(t, `job "1", attempt 1: "greet"`, lines.Text())
	interrupt()
	require.NoError(t, <-ended)
}
