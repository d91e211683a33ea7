// Jobs is an HTTP service that takes jobs, does them at their time, and retries them over hours. All of that survives a
// restart or a kill. Here a job is done by printing it, and one whose task is "fail" never succeeds.
//
//	go run ./examples/jobs /tmp/jobs
//	curl $URL/jobs -H 'Idempotency-Key: 1' -d '{"task": "greet", "at": "2030-01-02T15:04:05Z"}'
//	curl $URL/stats
//	curl -X POST $URL/dead/revive
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/partlog/partlog"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: jobs DIR")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, dir string, out io.Writer) (err error) {
	cluster, err := partlog.Open(dir, partlog.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	s := &service{cluster: cluster, do: func(ctx context.Context, key string, j job) error {
		fmt.Fprintf(out, "job %q, attempt %d: %q\n", key, partlog.Attempt(ctx), j.Task)
		if j.Task == "fail" {
			return errors.New("it was asked to fail")
		}
		return nil
	}}
	if err := s.ensureTopics(ctx); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Serving http://%s\n", listener.Addr())

	ctx, stop := context.WithCancel(ctx)
	server, served := &http.Server{Handler: s.routes(), ReadHeaderTimeout: 10 * time.Second}, make(chan error, 1)
	go func() {
		defer stop()
		served <- server.Serve(listener)
	}()
	err = errors.Join(s.work(ctx), server.Close()) // a client that is cut off repeats its request
	if failed := <-served; !errors.Is(failed, http.ErrServerClosed) {
		err = errors.Join(err, failed)
	}
	return err
}
