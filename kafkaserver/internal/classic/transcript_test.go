package classic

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
	"github.com/twmb/franz-go/pkg/kerr"
)

// A transcript has commands, each followed by what it causes, indented. Sessions last 10 s, and rebalances 30 s.
//
//	join ID [new] [promise] [skip] [instance=I] [protocols=P,Q] [metadata=M] [type=T] [session=D]
//	sync ID GENERATION [ID=ASSIGNMENT...]     heartbeat ID GENERATION     commit ID GENERATION [txn]
//	leave ID     wait DURATION
//
// A new member is given ID. Any command may have instance=I, and "-" is no id.
type player struct {
	group   *Group
	now     time.Time
	tickets []string
}

func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		want, err := os.ReadFile(path)
		require.NoError(t, err)
		p := &player{group: New(), now: time.Unix(0, 0)}
		var got strings.Builder
		for line := range strings.Lines(string(want)) {
			if strings.HasPrefix(line, " ") {
				continue
			}
			if got.WriteString(line); line[0] != '#' && line[0] != '\n' {
				for _, effect := range p.play(strings.Fields(line)) {
					fmt.Fprintln(&got, " ", effect)
				}
			}
		}
		require.Equal(t, string(want), got.String(), path)
	}
}

func (p *player) play(words []string) (effects []string) {
	options := map[string]string{"protocols": "range", "type": "consumer", "session": "10s"}
	assignments := map[string][]byte{}
	for _, word := range words[2:] {
		name, value, _ := strings.Cut(word, "=")
		options[name], assignments[name] = value, []byte(value)
	}
	has := func(name string) bool { _, ok := options[name]; return ok }
	who := Identity{strings.Trim(words[1], "-"), options["instance"]}
	generation, _ := strconv.Atoi(append(words, "")[2])
	p.tickets = append(p.tickets, words[0]+" "+words[1])
	ticket, g, before := Ticket(len(p.tickets)), p.group, p.summary()
	switch words[0] {
	case "join":
		r := JoinRequest{Identity: who, RebalanceTimeout: 30 * time.Second, ProtocolType: options["type"], CanTakeID: has("promise"), CanSkipAssignment: has("skip")}
		if r.SessionTimeout, _ = time.ParseDuration(options["session"]); has("new") {
			r.MemberID, r.FreshID = "", who.MemberID
		}
		for name := range strings.SplitSeq(options["protocols"], ",") {
			r.Protocols = append(r.Protocols, Protocol{name, []byte(options["metadata"])})
		}
		g.Join(p.now, ticket, r)
	case "sync":
		g.Sync(p.now, ticket, SyncRequest{Identity: who, Generation: int32(generation), Assignments: assignments})
	case "heartbeat":
		effects = append(effects, name(g.Heartbeat(p.now, int32(generation), who)))
	case "commit":
		effects = append(effects, name(g.CheckCommit(p.now, int32(generation), who, has("txn"))))
	case "leave":
		effects = append(effects, name(g.Leave(p.now, who)))
	case "wait":
		d, _ := time.ParseDuration(words[1])
		p.now = p.now.Add(d)
		for due := g.Deadline(); !due.IsZero() && !due.After(p.now); due = g.Deadline() {
			g.Tick(due)
		}
	}
	for _, r := range g.Replies() {
		effects = append(effects, p.tickets[r.Ticket-1]+": "+describe(r))
	}
	if after := p.summary(); after != before {
		effects = append(effects, after)
	}
	return effects
}

func (p *player) summary() string {
	d := p.group.Describe()
	return fmt.Sprint(d.State, " ", ids(d.Members))
}

func ids(members []Member) (all []string) {
	for _, m := range members {
		all = append(all, m.MemberID)
	}
	return all
}

func describe(r Reply) string {
	switch {
	case r.Err != nil:
		return name(r.Err)
	case r.Leader == "":
		return fmt.Sprintf("%q", r.Assignment)
	case r.SkipAssignment:
		return fmt.Sprintf("generation %d, %s, leader %s %v, skip", r.Generation, r.Protocol, r.Leader, ids(r.Members))
	}
	return fmt.Sprintf("generation %d, %s, leader %s %v", r.Generation, r.Protocol, r.Leader, ids(r.Members))
}

func name(err error) string {
	if e, ok := errors.AsType[*kerr.Error](err); ok {
		return e.Message
	}
	return "ok"
}
