package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/partlog/partlog"
)

func TestATransferIsMadeOnceAndNeverOverdraws(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Equal(t, `transfer "car": not enough money
alice: salary +100 leaves 100
alice: rent -70 leaves 30
alice has received 100 from mint
bob has received 70 from alice
`, out.String())
}

const (
	folderVariable = "LEDGER_FOLDER"
	senders, each  = 8, 30
)

// sendAll sends the same transfers each time, and tells of each one that is made.
func sendAll(ctx context.Context, l ledger, made func(id string)) error {
	var all errgroup.Group
	for s := range senders {
		all.Go(func() error {
			for i := range each {
				t := transfer{fmt.Sprint(s, "-", i), mint, fmt.Sprint("user ", s), 2}
				if i%2 == 1 {
					t.From, t.To, t.Amount = t.To, fmt.Sprint("user ", (s+1)%senders), 1
				}
				if err := l.send(ctx, t); err != nil {
					return err
				}
				made(t.ID)
			}
			return nil
		})
	}
	return all.Wait()
}

func withLedger(t *testing.T, dir string, use func(ledger)) {
	c, err := partlog.Open(dir, partlog.Options{})
	require.NoError(t, err)
	l, err := openLedger(t.Context(), c)
	require.NoError(t, err)
	use(l)
	require.NoError(t, c.Close())
}

// audit returns the transfers in the accounts' histories, each of which must have its two sides and its receipt.
func audit(t *testing.T, l ledger) map[string]int {
	sides, names, total := map[string]int{}, []string{mint}, int64(0)
	for s := range senders {
		names = append(names, fmt.Sprint("user ", s))
	}
	for _, name := range names {
		entries, err := l.history(t.Context(), name)
		require.NoError(t, err)
		var balance int64
		for _, e := range entries {
			balance += e.Change
			require.Equal(t, balance, e.Balance)
			sides[e.Transfer]++
		}
		total += balance
	}
	require.Zero(t, total)
	receipts := 0
	for r, err := range l.transfers.Read(t.Context(), partlog.Earliest()) {
		require.NoError(t, err)
		require.Equal(t, 2, sides[string(r.Key)])
		receipts++
	}
	require.Len(t, sides, receipts)
	return sides
}

func TestKillsLeaveEveryTransferWholeAndOnce(t *testing.T) {
	if dir := os.Getenv(folderVariable); dir != "" {
		withLedger(t, dir, func(l ledger) {
			require.NoError(t, l.whileNotifying(t.Context(), func(ctx context.Context) error {
				return sendAll(ctx, l, func(id string) { fmt.Println(id) })
			}))
		})
		return
	}
	dir := t.TempDir()
	for kill := 1; kill <= 5; kill++ {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
		child.Env = append(os.Environ(), folderVariable+"="+dir)
		out, err := child.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, child.Start())
		var made []string
		for lines := bufio.NewScanner(out); len(made) < 35*kill && lines.Scan(); {
			made = append(made, lines.Text())
		}
		_ = child.Process.Kill() // it may have finished
		_ = child.Wait()
		require.Len(t, made, 35*kill)
		withLedger(t, dir, func(l ledger) {
			written := audit(t, l)
			for _, id := range made {
				require.Contains(t, written, id)
			}
		})
	}
	withLedger(t, dir, func(l ledger) {
		require.NoError(t, sendAll(t.Context(), l, func(string) {}))
		require.Len(t, audit(t, l), senders*each)

		noticed := map[string]bool{}
		require.NoError(t, l.whileNotifying(t.Context(), func(ctx context.Context) error {
			return l.awaitNotices(ctx, senders*each, func(r partlog.Record) { noticed[string(r.Key)] = true })
		}))
		require.Len(t, noticed, senders*each, "a notice came twice")
	})
}
