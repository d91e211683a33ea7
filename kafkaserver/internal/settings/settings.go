// Package settings translates between Kafka's topic settings and a TopicConfig.
//
// What clients have set is stored beside the TopicConfig as they gave it. But the TopicConfig is the truth, since the
// Go API changes it too: a stored value is shown only while it still agrees.
package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/controller"
	"github.com/partlog/partlog/log"
)

// Given are the settings that a topic does not leave to their defaults, by Kafka's names.
type Given map[string]string

// An Entry is a setting as clients are shown it.
type Entry struct {
	Name, Value, Default string
	Kind                 kmsg.ConfigType
	IsSet                bool
	Acts                 bool // false: it is only stored and shown
}

// Describe lists every setting of a topic, by name. c has its defaults filled in, as for Of and Apply.
func Describe(c config, stored Given) []Entry {
	given := Of(c, stored)
	var all []Entry
	for _, s := range catalog() {
		value, isSet := given[s.name]
		if !isSet {
			value = s.fallback
		}
		if !isSet && s.name == flushMessages && c.Sync.Lazy() {
			value = unlimited
		}
		all = append(all, Entry{s.name, value, s.fallback, s.kind, isSet, s.acts()})
	}
	return all
}

// Of returns what is set for a topic now, through either API.
func Of(c config, stored Given) Given {
	given := Given{}
	maps.Copy(given, stored)
	show := func(name, value, fallback string) {
		if given[name] = value; value == fallback {
			delete(given, name)
		}
	}
	limited := c.MaxAge > 0 || c.MaxBytes > 0
	if given.has("compact") != c.Compact || limited && !given.has("delete") {
		show(cleanupPolicy, policy(c.Compact, limited), "delete")
	}
	if given.sync() != c.Sync {
		messages, interval := flushOf(c.Sync)
		show(flushMessages, messages, "1")
		show(flushMs, interval, unlimited)
	}
	for _, s := range catalog() {
		if s.get == nil || given.suspends(s.name) {
			continue
		}
		asStored := c
		if s.set(&asStored, given[s.name]); given[s.name] == "" || s.get(&asStored) != s.get(&c) {
			show(s.name, s.get(&c), s.fallback)
		}
	}
	return given
}

// Apply changes c from one set of settings to the next, and touches only the fields of those that differ. It returns
// the names of those that were set and do nothing.
func Apply(c *config, old, next Given) (idle []string, err error) {
	all := catalog()
	for _, name := range slices.Sorted(maps.Keys(next)) {
		s, err := find(all, name)
		if was, ok := old[name]; ok && was == next[name] {
			continue
		} else if err != nil {
			return nil, err
		}
		if want := s.check(next[name]); want != nil {
			return nil, fmt.Errorf("%w: %s is %.100q, but must be %w", kerr.InvalidConfig, name, next[name], want)
		}
		if !s.acts() && next[name] != s.fallback {
			idle = append(idle, name)
		}
	}
	for _, s := range all {
		switch {
		case s.set == nil:
		case next.suspends(s.name):
			s.set(c, "")
		case old[s.name] != next[s.name] || old.suspends(s.name):
			s.set(c, next[s.name])
		}
	}
	c.Compact = next.has("compact")
	if old[flushMessages] != next[flushMessages] || old[flushMs] != next[flushMs] {
		c.Sync = next.sync()
	}
	return idle, nil
}

// ToStore is next, less what it only shows of the Go API's choices.
func ToStore(stored, old, next Given) Given {
	kept := maps.Clone(next)
	maps.DeleteFunc(kept, func(name, value string) bool {
		was, shown := old[name]
		return shown && was == value && stored[name] != value && name != cleanupPolicy && !next.suspends(name)
	})
	return kept
}

// Clear begins AlterConfigs, which replaces everything. A sync policy that the Go API chose stays, unless the request
// has one of its own.
func (g Given) Clear(stored Given, requested []string) {
	keepSync := !stored.flushes() && !slices.Contains(requested, flushMessages) && !slices.Contains(requested, flushMs)
	maps.DeleteFunc(g, func(name, _ string) bool { return !keepSync || name != flushMessages && name != flushMs })
}

// Edit makes one of IncrementalAlterConfigs' changes.
func (g Given) Edit(name string, op kmsg.IncrementalAlterConfigOp, value string) error {
	s, err := find(catalog(), name)
	if err != nil {
		return err
	}
	current, isSet := g[name]
	if !isSet {
		current = s.fallback
	}
	switch items, named := split(current), split(value); {
	case op == kmsg.IncrementalAlterConfigOpSet:
		g[name] = strings.TrimSpace(value)
	case op == kmsg.IncrementalAlterConfigOpDelete:
		delete(g, name)
	case op != kmsg.IncrementalAlterConfigOpAppend && op != kmsg.IncrementalAlterConfigOpSubtract:
		return fmt.Errorf("%w: there is no operation %d", kerr.InvalidRequest, op)
	case s.kind != kmsg.ConfigTypeList || len(value) > maxValueBytes:
		return fmt.Errorf("%w: %s is not a list, or the value is too long", kerr.InvalidConfig, name)
	case op == kmsg.IncrementalAlterConfigOpAppend:
		g[name] = strings.Join(slices.Concat(items, without(named, items)), ",")
	default:
		g[name] = strings.Join(without(items, named), ",")
	}
	return nil
}

// Deletes reports whether the clean-up policy lets records be deleted other than by their keys.
func (g Given) Deletes() bool { return g.has("delete") }

// MaxAhead is how far in the future a client's record may be. It is negative if there is no limit.
func (g Given) MaxAhead() time.Duration { return cmp.Or(age(g[maxAheadMs]), time.Hour) }

func find(all []setting, name string) (*setting, error) {
	if i := slices.IndexFunc(all, func(s setting) bool { return s.name == name }); i >= 0 {
		return &all[i], nil
	}
	return nil, fmt.Errorf("%w: there is no topic setting %.100q", kerr.InvalidConfig, name)
}

func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

func without(items, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(items), func(item string) bool { return slices.Contains(unwanted, item) })
}

// has reports whether the clean-up policy includes a word.
func (g Given) has(word string) bool {
	list, isSet := g[cleanupPolicy]
	return slices.Contains(split(list), word) || !isSet && word == "delete"
}

func (g Given) suspends(name string) bool {
	return (name == retentionMs || name == retentionBytes) && !g.has("delete")
}

func policy(compact, limited bool) string {
	switch {
	case compact && limited:
		return "compact,delete"
	case compact:
		return "compact"
	}
	return "delete"
}

func (g Given) flushes() bool { return g[flushMessages] != "" || g[flushMs] != "" }

// sync errs towards safety: there is no policy that counts records, so any count without a time syncs them all.
func (g Given) sync() log.SyncPolicy {
	messages, interval := cmp.Or(g[flushMessages], unlimited), age(cmp.Or(g[flushMs], unlimited))
	switch {
	case !g.flushes() || positive(messages) == 1 || g[flushMs] == "0" || messages != unlimited && interval == controller.Forever:
		return log.SyncAlways()
	case interval == controller.Forever:
		return log.SyncNever()
	}
	return log.SyncEvery(interval)
}

func flushOf(p log.SyncPolicy) (messages, interval string) {
	if !p.Lazy() {
		return "1", unlimited
	}
	every, _ := time.ParseDuration(strings.TrimPrefix(p.String(), "every ")) // 0 for SyncNever
	if every > 0 {
		return "1", millis(every, unlimited) // the default, which flush.ms overrides
	}
	return unlimited, unlimited
}
