package sim

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync"

	"github.com/partlog/partlog"
)

var alwaysBank = flag.Bool("sim.bank", false, "give every seed a bank, and not one in three")

const (
	accountsTopic = "accounts"
	receiptsTopic = "receipts"
	accounts      = 6
)

func isBanks(topic string) bool {
	return topic == accountsTopic || topic == receiptsTopic || topic == noticesTopic
}

// A bank moves money between accounts that start empty, so their total is always 0. Each transfer writes both balances and
// a receipt, whose key is its idempotency key.
type bank struct {
	config partlog.TopicConfig

	sync.Mutex
	transfers []*transfer
}

type transfer struct {
	from, to, amount int
	versions         [2]int // that it gives the two accounts
	acknowledged     tick   // 0: not
	refused          bool
	stubbed          bool // it moves no money, and leaves a stub among the accounts instead
}

func (p *plan) addBank() {
	d := newDice(p.seed, 2)
	if !d.oneIn(3) && !*alwaysBank {
		return
	}
	p.bank = &bank{config: randomTopic(d, p.brokers)}
	c := &p.bank.config
	c.MaxAge, c.MaxBytes, c.UntilConsumedBy, c.Compact = 0, 0, nil, d.oneIn(2)
	if p.maxDiskBytes > 0 {
		p.maxDiskBytes += int64(3*c.Partitions*c.Replicas*32+p.brokers*32) << 10
	}
	p.operationMix = slices.Concat(p.operationMix, slices.Repeat([]operation{transferMoney}, 160),
		slices.Repeat([]operation{countMoney, followReceipt}, 25), []operation{backUpBank, backUpBank, backUpBank})
	p.faultMix = append(p.faultMix, disturbBank)
	if p.brokers == 1 && p.maxDiskBytes == 0 { // only there are transactions bundled
		p.operationMix = append(p.operationMix, slices.Repeat([]operation{transactInACrowd}, 25)...)
	}
}

// open makes the bank's topics, if need be.
func (b *bank) open(c *client) (balances, receipts *partlog.Topic, err error) {
	if balances, err = c.life.EnsureTopic(c.ctx, accountsTopic, b.config); err == nil {
		receipts, err = c.life.EnsureTopic(c.ctx, receiptsTopic, b.config)
	}
	return balances, receipts, err
}

type account struct {
	partlog.Expect
	balance, version int
}

func lookUpAccount(ctx context.Context, balances *partlog.Topic, n int) (account, error) {
	a := account{Expect: partlog.Expect{Topic: accountsTopic, Key: fmt.Append(nil, "account ", n)}}
	r, err := balances.Lookup(ctx, a.Key)
	if a.Last = r.Location; errors.Is(err, partlog.ErrNotFound) {
		return a, nil
	} else if err == nil {
		_, err = fmt.Sscan(string(r.Value), &a.balance, &a.version)
	}
	return a, err
}

func (a account) plus(amount int) partlog.Record {
	return partlog.Record{Key: a.Key, Value: fmt.Append(nil, a.balance+amount, a.version+1)}
}

var transferMoney = operation{"Transact", func(c *client) error {
	b, order := c.w.bank, c.Perm(accounts)
	balances, _, err := b.open(c)
	if err != nil {
		return err
	}
	from, err := lookUpAccount(c.ctx, balances, order[0])
	if err != nil {
		return err
	}
	to, err := lookUpAccount(c.ctx, balances, order[1])
	if err != nil {
		return err
	}
	t := &transfer{from: order[0], to: order[1], amount: 1 + c.IntN(1000), versions: [2]int{from.version + 1, to.version + 1}}
	id := b.add(t)
	// With the receipt beside the balances, some transactions are one ordinary batch.
	receipt := partlog.Expect{Topic: pick(c.dice, receiptsTopic, receiptsTopic, accountsTopic), Key: fmt.Append(nil, "receipt ", id)}
	tx := partlog.Tx{If: []partlog.Expect{from.Expect, to.Expect, receipt}, Then: []partlog.Write{
		{Topic: accountsTopic, Records: []partlog.Record{from.plus(-t.amount), to.plus(t.amount)}},
		{Topic: receipt.Topic, Records: []partlog.Record{{Key: receipt.Key, Value: []byte{}}}},
	}}
	return b.transact(c, id, t, tx)
}}

// Many transactions at one moment, on keys of their own.
var transactInACrowd = operation{"Transact in a crowd", func(c *client) error {
	b := c.w.bank
	if _, _, err := b.open(c); err != nil {
		return err
	}
	var crowd sync.WaitGroup
	for range 10 + c.IntN(15) {
		t := &transfer{stubbed: true}
		id := b.add(t)
		receipt := partlog.Expect{Topic: receiptsTopic, Key: fmt.Append(nil, "receipt ", id)}
		tx := partlog.Tx{If: []partlog.Expect{receipt}, Then: []partlog.Write{
			{Topic: accountsTopic, Records: []partlog.Record{{Key: stubKey(id), Value: []byte{}}}},
			{Topic: receiptsTopic, Records: []partlog.Record{{Key: receipt.Key, Value: []byte{}}}},
		}}
		crowd.Go(func() { c.tolerate(c.w, c.asked, "Transact in a crowd", b.transact(c, id, t, tx)) })
	}
	crowd.Wait()
	return nil
}}

const stubPrefix = "stub "

func stubKey(id int) []byte { return fmt.Append(nil, stubPrefix, id) }

func (b *bank) add(t *transfer) (id int) {
	b.Lock()
	defer b.Unlock()
	b.transfers = append(b.transfers, t)
	return len(b.transfers) - 1
}

func (b *bank) transact(c *client, id int, t *transfer, tx partlog.Tx) error {
	at, err := c.life.Transact(c.ctx, tx)
	inDoubt := errors.Is(err, partlog.ErrUnknownOutcome)
	if c.notef("transfer %d, %+v: %v, %v", id, *t, at, err); inDoubt {
		at, err = c.life.Transact(c.ctx, tx)
		c.notef("transfer %d again: %v, %v", id, at, err)
	}
	now := c.w.begin()
	b.Lock()
	defer b.Unlock()
	if t.refused = err != nil && !inDoubt; err == nil {
		t.acknowledged = now
		c.w.count("transfers acknowledged", 1)
	}
	return without(err, partlog.ErrConflict, partlog.ErrUnknownOutcome)
}

func without(err error, expected ...error) error {
	if slices.ContainsFunc(expected, func(kind error) bool { return errors.Is(err, kind) }) {
		return nil
	}
	return err
}

// A transaction with no writes confirms that all the balances held at one instant.
var countMoney = operation{"Transact, to check", func(c *client) error {
	balances, _, err := c.w.bank.open(c)
	var tx partlog.Tx
	total := 0
	for n := 0; n < accounts && err == nil; n++ {
		var a account
		a, err = lookUpAccount(c.ctx, balances, n)
		total, tx.If = total+a.balance, append(tx.If, a.Expect)
	}
	if err == nil {
		_, err = c.life.Transact(c.ctx, tx)
	}
	if err == nil && total != 0 {
		c.failf("the bank holds %d at %+v", total, tx.If)
	}
	return without(err, partlog.ErrConflict)
}}

// Whoever has seen a receipt must find its balances, and must not be told later that it was refused.
var followReceipt = operation{"Read receipts", func(c *client) error {
	b := c.w.bank
	balances, receipts, err := b.open(c)
	if err != nil {
		return err
	}
	records, err := collect(receipts.Read(c.ctx, partlog.Earliest()))
	if err != nil || len(records) == 0 {
		return err
	}
	t, id := b.transferOf(slices.MaxFunc(records, func(x, y partlog.Record) int { return x.Time.Compare(y.Time) }))
	if t.refused {
		c.failf("a reader sees the refused transfer %d", id)
	}
	for i, n := range []int{t.from, t.to} {
		a, err := lookUpAccount(c.ctx, balances, n)
		if err != nil {
			return err
		}
		if a.version < t.versions[i] {
			c.failf("a reader has seen transfer %d, and then %+v", id, a)
		}
	}
	return nil
}}

func (b *bank) transferOf(receipt partlog.Record) (t transfer, id int) {
	if _, err := fmt.Sscanf(string(receipt.Key), "receipt %d", &id); err != nil {
		return t, -1
	}
	b.Lock()
	defer b.Unlock()
	return *b.transfers[id], id
}

// audit reads a cluster in which no money moves. It must have what was acknowledged before a moment.
func (b *bank) audit(cluster *partlog.Cluster, before tick) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stored, due [accounts]int
	written, stubs := map[int]bool{}, map[string]int{}
	for _, name := range slices.DeleteFunc(cluster.Topics(), func(name string) bool { return !isBanks(name) || name == noticesTopic }) {
		topic, err := cluster.Topic(name)
		if err != nil {
			return err
		}
		for r, err := range topic.Read(ctx, partlog.Earliest()) {
			if err != nil {
				return err
			}
			switch t, id := b.transferOf(r); {
			case bytes.HasPrefix(r.Key, []byte(stubPrefix)):
				stubs[string(r.Key)]++
			case id < 0:
				_, _ = fmt.Sscan(string(r.Value), &stored[r.Key[len(r.Key)-1]-'0']) // a bad value shows in the balance
			case written[id] || t.refused:
				return fmt.Errorf("transfer %d is written twice, or was refused: %+v", id, t)
			default:
				written[id] = true
				due[t.from], due[t.to] = due[t.from]-t.amount, due[t.to]+t.amount
			}
		}
	}
	if stored != due {
		return fmt.Errorf("the balances are %v, and the receipts add up to %v", stored, due)
	}
	b.Lock()
	defer b.Unlock()
	for id, t := range b.transfers {
		if t.acknowledged > 0 && t.acknowledged < before && !written[id] {
			return fmt.Errorf("transfer %d was acknowledged, and is missing", id)
		}
		if n := stubs[string(stubKey(id))]; n > 1 || (n == 1) != (t.stubbed && written[id]) {
			return fmt.Errorf("transfer %d has %d stubs, and a receipt: %t", id, n, written[id])
		}
	}
	return nil
}

// closeBooks comes after the last operation.
func (w *world) closeBooks() {
	if w.bank == nil || w.failed() {
		return
	}
	if err := w.bank.audit(w.life.Cluster.Cluster, w.begin()); err != nil {
		w.failf("the bank: %v", err)
	}
	w.awaitNotices()
}

var backUpBank = operation{"Backup of the bank", func(c *client) error {
	c.w.guests.Add(1)
	defer c.w.guests.Add(-1)
	dir, source, readOnly := fmt.Sprint("/bank-", c.asked), c.life.Cluster.Cluster, c.oneIn(2)
	var err error
	if readOnly {
		if source, err = partlog.Open(clusterDir, partlog.Options{FS: c.w.disk.Mem, ReadOnly: true}); err != nil {
			return c.withoutKnownDamage(err, c.asked)
		}
		defer source.Close()
	}
	err = source.Backup(c.ctx, dir)
	if c.notef("Backup to %s, read-only %t: %v", dir, readOnly, err); err != nil {
		return c.withoutKnownDamage(without(err, partlog.ErrConflict, partlog.ErrDiverged), c.asked)
	}
	var lostPower bool // a read-only cluster may have read the disk of a broker that lost some of it
	if c.locked(func() { lostPower = readOnly && slices.Max(c.cuts) > c.asked }); lostPower {
		return nil
	}
	c.auditBackup(dir, readOnly)
	return nil
}}

// auditBackup checks the bank and its pipeline in a backup, if the run has them.
func (c *client) auditBackup(dir string, ofReadOnly bool) {
	b := c.w.bank
	if b == nil {
		return
	}
	disk, runs := c.w.disk.Clone(), c.oneIn(2)
	disk.PowerCut("/", nil)
	disk.Revive("/")
	restored, err := partlog.Open(dir, partlog.Options{FS: disk, ReadOnly: !runs})
	if err == nil {
		_, err = unnoticed(restored)
		if err = errors.Join(err, b.audit(restored, c.asked)); err == nil && runs {
			err = b.finishNotices(restored, c.dice)
			c.w.count(noticesResumed, 1)
		}
		err = errors.Join(err, restored.Close())
	}
	if c.w.count("backups of the bank audited", 1); err != nil {
		c.failf("%s, made with ReadOnly %t: %v", dir, ofReadOnly, err)
	}
}

// The other faults that aim at a topic never choose the bank's.
var disturbBank = fault{"bank disturbed", func(w *world, d dice) {
	name, config := pick(d, accountsTopic, receiptsTopic, noticesTopic), w.bank.config
	if _, err := w.life.Topic(name); err != nil {
		return
	}
	w.fired("bank disturbed", "%s", name)
	if w.life.LoseNextAck(name); w.maxDiskBytes > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), d.between(1e6, 1e10))
	defer cancel()
	err := w.life.Reassign(ctx, name, d.IntN(config.Partitions), d.Perm(w.brokers)[:config.Replicas])
	w.tolerate("Reassign", without(err, partlog.ErrConflict, partlog.ErrUnknownOutcome))
}}
