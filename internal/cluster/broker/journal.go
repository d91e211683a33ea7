package broker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/log"
)

// openJournal comes before any of the broker's replicas is opened. folders are those that a crash may have left
// entries for.
func (b *Broker) openJournal(folders []string) (err error) {
	s := b.set
	if found, _ := journal.Exists(s.FS, b.dir); found { // a format file that was lost has been written again as 1
		if err := s.Format.Set(2); err != nil {
			return err
		}
	}
	b.journal, err = journal.Open(journal.Config{
		FS: s.FS, Dir: b.dir, Logger: s.Logger,
		MaxBytes: func() int64 { return min(s.JournalBytes.Load(), s.Budget.JournalBytes(len(s.running))) },
		Admit: func(bytes int64) (func(), error) {
			if err := s.Format.Set(2); err != nil { // the release of format 1 would ignore the journal
				return nil, err
			}
			return s.Budget.AdmitJournal(bytes)
		},
	}, folders)
	return err
}

// releaseJournal lets go of a folder that has no open log, if that no longer needs its entries or is gone.
func (b *Broker) releaseJournal(name string) {
	member, dir := b.journal.Member(name), filepath.Join(b.dir, name)
	if !member.Kept() {
		return
	}
	stored, err := logdir.ReadState(b.set.FS, dir)
	if err == nil && !stored.Journaled && (!stored.Found || logdir.SyncState(b.set.FS, dir) == nil) {
		member.Release()
	}
}

// linkJournal returns the config with which a replica's log uses the broker's journal.
func (r *Replica) linkJournal(config log.Config) log.Config {
	j, key := r.Broker.journal, r.Partition.Key
	owner := xxhash.Sum64(fmt.Appendf(nil, "%d %d %d", key.TopicID, key.Partition, r.since))
	hidden.Of(&config).Journal = journal.Link{Reader: j.Reader, Member: j.Member(key.String()), Owner: int64(owner)}
	return config
}

// ReadOnlyConfig completes a config with which to read a log in a broker's folder, whether that broker runs or not.
func (s *Set) ReadOnlyConfig(id int, config log.Config) log.Config {
	config.ReadOnly, config.FS, config.Codecs = true, s.FS, s.Codecs
	if id >= 0 && id < len(s.journalReaders) { // there may be no leader, or more brokers than at Open
		hidden.Of(&config).Journal.Reader = s.journalReaders[id]
	}
	return config
}

// SharesSync reports whether an append of that size to the partition is likely to return before its sync.
func (p *Partition) SharesSync(bytes int) bool {
	r := p.Leader()
	return r != nil && r.Broker.journal.Shares(bytes)
}

// RetireJournals has the journals give their room back. It does not wait.
func (s *Set) RetireJournals() {
	for _, b := range s.Running() {
		b.journal.Retire()
	}
}

// AwaitJournals waits up to a second for the journals that are giving their room back, and reports whether any just has.
func (s *Set) AwaitJournals(ctx context.Context) (freed bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, b := range s.Running() {
		freed = b.journal.AwaitRetired(ctx) || freed
	}
	return freed
}

// restoreFormat comes last in Close. It lets the release of format 1 open a folder that has nothing new left in it.
func (s *Set) restoreFormat() {
	if s.Registry.ReadOnly() || s.Registry.View().Format2 || s.Format.Is(1) {
		return
	}
	for id := range s.running {
		if s.showsJournal(datadir.Broker(s.Dir, id)) {
			return
		}
	}
	if err := s.Format.Set(1); err != nil {
		s.Logger.Warn("the folder stays in format 2", "error", err)
	}
}

// showsJournal reports whether a broker's folder may have a journal, or a log that has lost records with one.
func (s *Set) showsJournal(dir string) bool {
	if found, err := journal.Exists(s.FS, dir); found || err != nil {
		return true
	}
	names, err := datadir.ListReplicas(s.FS, dir)
	return err != nil && !errors.Is(err, fs.ErrNotExist) || slices.ContainsFunc(names, func(name string) bool {
		stored, err := logdir.ReadState(s.FS, filepath.Join(dir, name))
		return err != nil || stored.Journaled || stored.JournalLost
	})
}
