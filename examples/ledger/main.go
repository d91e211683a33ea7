// Ledger keeps accounts with a history. A transfer changes two of them as one, and only once for its idempotency key,
// whenever the process dies. A projection writes one notice for each transfer.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/partlog/partlog"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "ledger")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c, err := partlog.Open(dir, partlog.Options{})
	if err != nil {
		return err
	}
	defer c.Close()
	l, err := openLedger(ctx, c)
	if err != nil {
		return err
	}

	rent := transfer{"rent", "alice", "bob", 70}
	for _, t := range []transfer{{"salary", mint, "alice", 100}, rent, rent, {"car", "alice", "carol", 50}} {
		if err := l.send(ctx, t); errors.Is(err, errOverdrawn) {
			fmt.Fprintln(out, err)
		} else if err != nil {
			return err
		}
	}
	entries, err := l.history(ctx, "alice")
	if err != nil {
		return err
	}
	for _, e := range entries {
		fmt.Fprintf(out, "alice: %s %+d leaves %d\n", e.Transfer, e.Change, e.Balance)
	}
	return l.whileNotifying(ctx, func(ctx context.Context) error {
		return l.awaitNotices(ctx, len(entries), func(r partlog.Record) { fmt.Fprintf(out, "%s\n", r.Value) })
	})
}
