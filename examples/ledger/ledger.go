package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/partlog/partlog"
)

// mint is the account that money comes from, and the only one that may be overdrawn. So all balances add up to 0.
const mint = "mint"

var errOverdrawn = errors.New("not enough money")

// A transfer is made once, however often its ID is sent.
type transfer struct {
	ID, From, To string
	Amount       int64
}

// An entry is one record of an account. The newest has its balance, and all of them are its history.
type entry struct {
	Transfer        string
	Change, Balance int64
}

type ledger struct {
	cluster                      *partlog.Cluster
	accounts, transfers, notices *partlog.Topic
}

func openLedger(ctx context.Context, c *partlog.Cluster) (l ledger, err error) {
	l.cluster = c
	if l.accounts, err = c.EnsureTopic(ctx, "accounts", partlog.TopicConfig{Partitions: 4, MaxAge: partlog.Forever}); err != nil {
		return l, err
	}
	if l.notices, err = c.EnsureTopic(ctx, "notices", partlog.TopicConfig{}); err != nil {
		return l, err
	}
	// An ID is known for as long as its record is kept.
	l.transfers, err = c.EnsureTopic(ctx, "transfers", partlog.TopicConfig{MaxAge: partlog.Forever})
	return l, err
}

// balance also returns the condition that the account has not changed since.
func (l ledger) balance(ctx context.Context, account string) (int64, partlog.Expect, error) {
	var newest entry
	r, err := l.accounts.Lookup(ctx, []byte(account))
	if err == nil {
		err = json.Unmarshal(r.Value, &newest)
	} else if errors.Is(err, partlog.ErrNotFound) {
		err = nil
	}
	return newest.Balance, partlog.Expect{Topic: "accounts", Key: []byte(account), Last: r.Location}, err
}

// send returns nil once the transfer has been made, by this call or an earlier one.
func (l ledger) send(ctx context.Context, t transfer) error {
	if t.Amount <= 0 || t.From == t.To {
		return fmt.Errorf("transfer %q: it needs two accounts and a positive amount", t.ID)
	}
	for {
		if _, err := l.transfers.Lookup(ctx, []byte(t.ID)); !errors.Is(err, partlog.ErrNotFound) {
			return err
		}
		// Another transfer came first, or this one may have been written. The next turn finds out.
		if err := l.try(ctx, t); !errors.Is(err, partlog.ErrConflict) && !errors.Is(err, partlog.ErrUnknownOutcome) {
			return err
		}
	}
}

func (l ledger) try(ctx context.Context, t transfer) error {
	from, fromUnchanged, err := l.balance(ctx, t.From)
	if err != nil {
		return err
	}
	to, toUnchanged, err := l.balance(ctx, t.To)
	if err != nil {
		return err
	}
	tx := partlog.Tx{If: []partlog.Expect{fromUnchanged, toUnchanged, {Topic: "transfers", Key: []byte(t.ID)}}}
	if from < t.Amount && t.From != mint {
		_, err := l.cluster.Transact(ctx, tx) // it only checks: the money may have gone in this very transfer
		if err == nil {
			err = fmt.Errorf("transfer %q: %w", t.ID, errOverdrawn)
		}
		return err
	}
	debit, errDebit := json.Marshal(entry{t.ID, -t.Amount, from - t.Amount})
	credit, errCredit := json.Marshal(entry{t.ID, t.Amount, to + t.Amount})
	receipt, errReceipt := json.Marshal(t)
	if err := errors.Join(errDebit, errCredit, errReceipt); err != nil {
		return err
	}
	tx.Then = []partlog.Write{
		{Topic: "accounts", Records: []partlog.Record{{Key: []byte(t.From), Value: debit}, {Key: []byte(t.To), Value: credit}}},
		{Topic: "transfers", Records: []partlog.Record{{Key: []byte(t.ID), Value: receipt}}},
	}
	_, err = l.cluster.Transact(ctx, tx)
	return err
}

func (l ledger) history(ctx context.Context, account string) (entries []entry, err error) {
	for r, err := range l.accounts.ReadKey(ctx, []byte(account), partlog.Earliest()) {
		if err != nil {
			return nil, err
		}
		var e entry
		if err := json.Unmarshal(r.Value, &e); err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}
