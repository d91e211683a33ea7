package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/partlog/partlog"
)

const (
	keyLifetime = 30 * 24 * time.Hour
	maxJobBytes = 1 << 20
)

// A job is what a client posts.
type job struct {
	Task string    `json:"task"`
	At   time.Time `json:"at,omitzero"` // zero: now
}

// A service takes jobs over HTTP, and does each at least once. do gets the idempotency key, to pass on to whoever it calls.
type service struct {
	cluster *partlog.Cluster
	do      func(ctx context.Context, key string, j job) error
}

func (s *service) ensureTopics(ctx context.Context) error {
	for name, cfg := range map[string]partlog.TopicConfig{
		"keys": {MaxAge: keyLifetime},
		"jobs": {Partitions: 4, UntilConsumedBy: []string{"workers"}},
		"dead": {UntilConsumedBy: []string{"revive"}},
	} {
		if _, err := s.cluster.EnsureTopic(ctx, name, cfg); err != nil {
			return err
		}
	}
	return nil
}

// work does jobs until ctx ends. Ten attempts span about 17 hours, however often the process restarts meanwhile.
func (s *service) work(ctx context.Context) error {
	return s.cluster.Consume(ctx, partlog.GroupConfig{
		Name: "workers", Topics: []string{"jobs"}, Workers: 16,
		DurableRetries: true, MaxAttempts: 10, DeadLetter: "dead",
		Backoff: func(attempt int, _ error) time.Duration { return time.Minute << attempt },
	}, func(ctx context.Context, r partlog.Record) error {
		var j job
		if err := json.Unmarshal(r.Value, &j); err != nil {
			return partlog.Permanent(err)
		}
		if time.Now().Before(j.At) {
			return partlog.Later(j.At)
		}
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		return s.do(ctx, string(r.Key), j)
	})
}

func (s *service) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /jobs", s.submit)
	mux.HandleFunc("POST /dead/revive", func(w http.ResponseWriter, r *http.Request) {
		if n, err := s.revive(r.Context()); err != nil {
			http.Error(w, fmt.Sprintf("after %d jobs: %v", n, err), http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "revived", n)
		}
	})
	mux.HandleFunc("GET /stats", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(s.cluster.Stats().Groups["workers"]) // it fails only if the client has gone
	})
	return mux
}

// submit writes a job and its key as one, and only if the key is new. So a client may repeat a request after any error.
func (s *service) submit(w http.ResponseWriter, r *http.Request) {
	key := []byte(r.Header.Get("Idempotency-Key"))
	var j job
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxJobBytes)).Decode(&j)
	var value []byte
	if err == nil {
		value, err = json.Marshal(j)
	}
	if err != nil || len(key) == 0 || j.Task == "" {
		http.Error(w, `send an Idempotency-Key header, and {"task": "...", "at": "2030-01-02T15:04:05Z"} with or without "at"`, http.StatusBadRequest)
		return
	}
	_, err = s.cluster.Transact(r.Context(), partlog.Tx{
		If: []partlog.Expect{{Topic: "keys", Key: key}},
		Then: []partlog.Write{
			{Topic: "keys", Records: []partlog.Record{{Key: key, Value: []byte{}}}},
			{Topic: "jobs", Records: []partlog.Record{{Key: key, Value: value}}}, // with a key of its own, it holds up no other job
		},
	})
	switch {
	case err == nil:
		w.WriteHeader(http.StatusAccepted)
	case errors.Is(err, partlog.ErrConflict):
		fmt.Fprintln(w, "already accepted")
	default:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// revive moves the dead letters back among the jobs, each exactly once. It ends when none has come for a second.
func (s *service) revive(ctx context.Context) (revived int, err error) {
	letters, err := s.cluster.NewConsumer(ctx, partlog.ConsumerConfig{Group: "revive", Topics: []string{"dead"}})
	if err != nil {
		return 0, err
	}
	defer letters.Close()
	for began := time.Now().Truncate(time.Millisecond); ; {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		records, err := letters.Poll(brief, 10)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil || err == nil && records[0].Time.After(began) {
			return revived, nil // newer letters may be of jobs that this call has revived
		}
		if err == nil {
			_, err = letters.CommitWith(ctx, partlog.Tx{Then: []partlog.Write{{Topic: "jobs", Records: records}}})
		}
		if err != nil {
			return revived, err
		}
		revived += len(records)
	}
}
