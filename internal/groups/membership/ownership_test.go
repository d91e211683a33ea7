package membership

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/group"
)

// script drives the state machine from a transcript. A line is a command, "=>",
// and the owners after it: "1" owns, "1>2" is asked to hand over, "->2" is held back.
type script struct {
	ownership
	catalog map[string]Topic
	members map[int]*assignee
}

func (s *script) run(t *testing.T, words []string) {
	number := func(i int) int {
		n, err := strconv.Atoi(words[i])
		require.NoError(t, err)
		return n
	}
	switch words[0] {
	case "topic": // name id partitions
		s.catalog[words[1]] = Topic{Name: words[1], ID: int64(number(2)), Partitions: number(3)}
	case "delete":
		delete(s.catalog, words[1])
	case "join":
		s.members[number(1)] = s.join(group.MemberID(number(1)), words[2:])
	case "leave":
		s.leave(s.members[number(1)])
	case "poll":
		h := s.members[number(1)]
		for _, assignment := range s.show(h) {
			if assignment.target != h {
				s.release(h, assignment.Key, assignment.lease)
			}
		}
		return
	case "save":
		s.beginSave(s.assignments[words[1]][number(2)].Key)
		return
	case "saved":
		s.endSave(s.assignments[words[1]][number(2)].Key)
		return
	default:
		t.Fatalf("unknown command %q", words[0])
	}
	var topics []Topic
	for _, name := range s.subscribed() {
		if topic, ok := s.catalog[name]; ok {
			topics = append(topics, topic)
		}
	}
	s.setTopics(topics)
	plan, err := decide(group.Sticky, s.request("g"))
	require.NoError(t, err)
	s.adopt(plan)
}

func (s *script) state() []string {
	name := func(h *assignee) string {
		if h == nil {
			return "-"
		}
		return fmt.Sprint(h.id)
	}
	state := []string{}
	for _, topic := range s.topics {
		state = append(state, topic.Name+":")
		for _, assignment := range s.assignments[topic.Name] {
			state = append(state, strings.Join(slices.Compact([]string{name(assignment.owner), name(assignment.target)}), ">"))
		}
	}
	return state
}

func TestRebalanceTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			s := script{newOwnership(), map[string]Topic{}, map[int]*assignee{}}
			for n, line := range strings.Split(string(text), "\n") {
				if command, want, ok := strings.Cut(line, "=>"); ok {
					s.run(t, strings.Fields(command))
					require.Equal(t, strings.Fields(want), s.state(), "line %d: %s", n+1, line)
				}
			}
		})
	}
}
