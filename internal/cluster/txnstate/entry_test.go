package txnstate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/record"
)

// A transcript has lines of "command => result". A producer is written id/epoch, and a partition by its number.
type transcript struct {
	entry, stored Entry
	now           time.Time
	unusedID      int64
}

func producer(text string) producers.Producer {
	p := producers.None
	_, _ = fmt.Sscanf(text, "%d/%d", &p.ID, &p.Epoch) // "none" is None
	return p
}

func partition(text string) topicpart.Key {
	n, _ := strconv.Atoi(text)
	return topicpart.Key{Topic: "t", TopicID: 1, Partition: n}
}

func (s *transcript) run(t *testing.T, words []string) string {
	next, changed, err := s.entry, true, error(nil)
	switch words[0] {
	case "init":
		timeout, _ := time.ParseDuration(words[2])
		s.unusedID++
		next, err = next.Init(producer(words[1]), timeout, s.unusedID, s.now)
	case "add":
		next, changed, err = next.Add(producer(words[1]), []topicpart.Key{partition(words[2])}, s.now)
	case "write":
		changed, err = false, next.Admit(producer(words[1]), partition(words[2]))
	case "commit", "abort":
		next, changed, err = next.End(producer(words[1]), words[0] == "commit", s.now)
	case "wait":
		d, _ := time.ParseDuration(words[1])
		s.now = s.now.Add(d)
		next, changed = next.Expire(s.now)
	case "markers":
		next = next.Complete()
	case "decide":
		next = Decision(producer(words[1]), s.now)
	case "epoch":
		next.Producer = producer(words[1])
	case "restart":
		r, err := s.stored.Record()
		require.NoError(t, err)
		all := Entries{}
		require.NoError(t, all.Apply(&r))
		next = all.Of(s.stored.Producer.ID)
	case "found":
		m, ends := next.Verdict(producer(words[1]), partition(words[2]))
		if !ends {
			return "ongoing"
		}
		return fmt.Sprintf("%s %d/%d", map[bool]string{true: "commit", false: "abort"}[m.Commit], m.ID, m.Epoch)
	default:
		t.Fatalf("no command %q", words[0])
	}
	switch {
	case err != nil:
		return cause(err).Error()
	case !changed:
		return "ok"
	case words[0] != "markers":
		s.stored = next
	}
	s.entry = next
	text := fmt.Sprintf("%s %d/%d", next.Phase, next.Producer.ID, next.Producer.Epoch)
	for _, p := range next.Partitions {
		text += fmt.Sprint(" ", p.Partition)
	}
	return text
}

func cause(err error) error {
	if inner := errors.Unwrap(err); inner != nil {
		return inner
	}
	return err
}

func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			s := transcript{entry: Entry{Name: "id"}, now: time.Unix(1000, 0)}
			for line := range strings.Lines(string(text)) {
				if command, want, ok := strings.Cut(line, "=>"); ok {
					require.Equal(t, strings.TrimSpace(want), s.run(t, strings.Fields(command)), command)
				}
			}
		})
	}
}

func TestARecordThatMakesNoSenseIsRefused(t *testing.T) {
	for _, r := range []record.Record{{Key: []byte("d1"), Value: []byte("12")}, {Key: []byte("tid"), Value: []byte("{}")}, {Value: []byte{}}} {
		require.ErrorIs(t, Entries{}.Apply(&r), record.ErrCorrupt)
	}
	require.ErrorIs(t, Entries{}.Apply(&record.Record{Key: []byte("x")}), errors.ErrUnsupported)
}
