package main

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	_ "modernc.org/sqlite"

	"github.com/partlog/partlog"
)

const (
	transferCallers  = 64
	transferAccounts = 100_000
	transferTime     = 2 * time.Second
	openingBalance   = 1000
	accountsACall    = 1000 // when they are opened
)

var sqliteDB = contender{"sqlite", peer, openSQLite}

func transferWorkload() workload {
	return workload{"T1", "64 callers transfer among 100k accounts in 16 partitions", thousandsASecond, 8, config{sync: true, partitions: 16},
		transferring(transferAccounts, transferTime), []contender{pebbleDB, sqliteDB, underTest}, []target{{0.4, pebbleDB.name}, {5, sqliteDB.name}}}
}

// A bank also keeps balances. It is loaded by Append, with one record for each account.
type bank interface {
	// Transfer reads both balances, and durably moves 1 between them. It is safe for concurrent use.
	Transfer(from, to int) error
	Balance(account int) (int64, error)
}

func accountKey(account int) []byte {
	key := make([]byte, keySize)
	putNumber(key, account)
	return key
}

func encodeBalance(balance int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(balance)) }
func decodeBalance(value []byte) int64   { return int64(binary.BigEndian.Uint64(value)) }

func transferring(accounts int, length time.Duration) func(contender, config, dataset) (trial, error) {
	return func(c contender, cfg config, _ dataset) (trial, error) {
		return onNewLog(c, cfg, func(e engine) (float64, error) {
			b, ok := e.(bank)
			if !ok {
				return 0, errors.New("it keeps no balances")
			}
			if err := openAccounts(e, accounts); err != nil {
				return 0, err
			}
			changes := make([]atomic.Int64, accounts)
			if err := checkBalances(b, changes); err != nil { // which also warms each engine's index or cache
				return 0, err
			}
			began := time.Now()
			n, err := transferUntil(b, changes, began.Add(length))
			rate := float64(n) / time.Since(began).Seconds() / 1e3
			return rate, errors.Join(err, checkBalances(b, changes))
		}), nil
	}
}

func openAccounts(e engine, accounts int) (err error) {
	for first := 0; first < accounts && err == nil; first += accountsACall {
		opening := batch{size: keySize + 8}
		for account := first; account < min(first+accountsACall, accounts); account++ {
			opening.bytes = append(append(opening.bytes, accountKey(account)...), encodeBalance(openingBalance)...)
		}
		err = e.Append(opening)
	}
	return err
}

func transferUntil(b bank, changes []atomic.Int64, deadline time.Time) (int64, error) {
	var made atomic.Int64
	var callers sync.WaitGroup
	errs := make([]error, transferCallers)
	for i := range errs {
		callers.Go(func() {
			for errs[i] == nil && time.Now().Before(deadline) {
				from := rand.IntN(len(changes))
				to := (from + 1 + rand.IntN(len(changes)-1)) % len(changes)
				errs[i] = b.Transfer(from, to)
				changes[from].Add(-1)
				changes[to].Add(1)
				made.Add(1)
			}
		})
	}
	callers.Wait()
	return made.Load(), errors.Join(errs...)
}

func checkBalances(b bank, changes []atomic.Int64) error {
	for account := range changes {
		if got, err := b.Balance(account); err != nil {
			return err
		} else if want := openingBalance + changes[account].Load(); got != want {
			return fmt.Errorf("account %d has %d, want %d", account, got, want)
		}
	}
	return nil
}

func (l *partLog) Balance(account int) (int64, error) {
	r, err := l.topic.Lookup(context.Background(), accountKey(account))
	if err != nil {
		return 0, err
	}
	return decodeBalance(r.Value), nil
}

func (l *partLog) Transfer(from, to int) error {
	for ctx := context.Background(); ; {
		payer, errPayer := l.topic.Lookup(ctx, accountKey(from))
		payee, errPayee := l.topic.Lookup(ctx, accountKey(to))
		if err := errors.Join(errPayer, errPayee); err != nil {
			return err
		}
		_, err := l.cluster.Transact(ctx, partlog.Tx{
			If: []partlog.Expect{{Topic: topicName, Key: payer.Key, Last: payer.Location}, {Topic: topicName, Key: payee.Key, Last: payee.Location}},
			Then: []partlog.Write{{Topic: topicName, Records: []partlog.Record{
				{Key: payer.Key, Value: encodeBalance(decodeBalance(payer.Value) - 1)},
				{Key: payee.Key, Value: encodeBalance(decodeBalance(payee.Value) + 1)},
			}}},
		})
		if !errors.Is(err, partlog.ErrConflict) {
			return err
		}
	}
}

// accountLocks serve whichever Pebble is being measured.
var accountLocks [transferAccounts]sync.Mutex

func (l *pebbleLog) Balance(account int) (int64, error) {
	value, closer, err := l.db.Get(l.placed(nil, accountKey(account)))
	if err != nil {
		return 0, err
	}
	balance := decodeBalance(value)
	return balance, closer.Close()
}

func (l *pebbleLog) Transfer(from, to int) error {
	for _, account := range []int{min(from, to), max(from, to)} {
		accountLocks[account].Lock()
		defer accountLocks[account].Unlock()
	}
	payer, errPayer := l.Balance(from)
	payee, errPayee := l.Balance(to)
	if err := errors.Join(errPayer, errPayee); err != nil {
		return err
	}
	b := l.db.NewBatch()
	err := errors.Join(b.Set(l.placed(nil, accountKey(from)), encodeBalance(payer-1), nil), b.Set(l.placed(nil, accountKey(to)), encodeBalance(payee+1), nil))
	if err == nil {
		err = b.Commit(pebble.Sync)
	}
	return errors.Join(err, b.Close())
}

// sqliteBank is only a bank. SQLite has one writer at a time, so callers queue for one connection and never find it busy.
type sqliteBank struct {
	engine
	db          *sql.DB
	read, write *sql.Stmt
}

func openSQLite(cfg config) (engine, error) {
	db, err := sql.Open("sqlite", filepath.Join(cfg.dir, "bank.db")+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=cache_size(-65536)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	s, ctx := &sqliteBank{db: db}, context.Background()
	if _, err = db.ExecContext(ctx, "CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL)"); err == nil {
		s.read, err = db.PrepareContext(ctx, "SELECT balance FROM accounts WHERE id = ?")
	}
	if err == nil {
		s.write, err = db.PrepareContext(ctx, "REPLACE INTO accounts VALUES (?, ?)")
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

func (s *sqliteBank) inTransaction(work func(read, write *sql.Stmt) error) error {
	tx, err := s.db.BeginTx(context.Background(), nil)
	if err != nil {
		return err
	}
	if err := work(tx.Stmt(s.read), tx.Stmt(s.write)); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func (s *sqliteBank) Append(b batch) error {
	return s.inTransaction(func(_, write *sql.Stmt) (err error) {
		for i := 0; i < b.len() && err == nil; i++ {
			key, value := split(b.at(i))
			_, err = write.Exec(number(key), decodeBalance(value))
		}
		return err
	})
}

func (s *sqliteBank) Balance(account int) (balance int64, err error) {
	err = s.read.QueryRow(account).Scan(&balance)
	return balance, err
}

func (s *sqliteBank) Transfer(from, to int) error {
	return s.inTransaction(func(read, write *sql.Stmt) error {
		var payer, payee int64
		if err := errors.Join(read.QueryRow(from).Scan(&payer), read.QueryRow(to).Scan(&payee)); err != nil {
			return err
		}
		_, errPayer := write.Exec(from, payer-1)
		_, errPayee := write.Exec(to, payee+1)
		return errors.Join(errPayer, errPayee)
	})
}

func (s *sqliteBank) Close() error { return s.db.Close() }
