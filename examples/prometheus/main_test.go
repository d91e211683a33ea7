package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestScrapeShowsTheClustersState(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	printed, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := run(ctx, out, 0)
		out.CloseWithError(err)
		ended <- err
	}()
	var url string
	if _, err := fmt.Fscanf(printed, "Serving %s\n", &url); err != nil || !strings.HasPrefix(url, "http://127.0.0.1:") {
		t.Fatalf("serving %q: %v", url, err)
	}
	response, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"partlog_running_brokers 2",
		"partlog_under_replicated_partitions 2", // the topic's, and that of the groups' commits
		"partlog_offline_partitions 0",
		"partlog_expired_offsets_total 4",
		"partlog_cleanup_failures_total 0",
		"partlog_budget_refusals_total 0",
		"# TYPE partlog_compactions_total counter",
		"# TYPE partlog_topic_in_records_total counter",
		`partlog_topic_in_records_total{topic="orders"} 10`,
		`partlog_group_lag{group="billing"} 6`,
		`partlog_group_unfinished{group="billing"} 6`,
		`partlog_group_waiting{group="billing"} 0`,
		"# TYPE partlog_group_dead_letters_total counter",
	} {
		if !strings.Contains(string(page), "\n"+want+"\n") {
			t.Errorf("no line %q in:\n%s", want, page)
		}
	}
	interrupt()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
}
