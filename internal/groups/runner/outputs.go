package runner

import (
	"sync"

	"github.com/partlog/partlog/internal/groups/output"
)

// maxOutputBytes bounds the outputs that wait to be stored, unless the disk budget does.
const maxOutputBytes = 32 << 20

// outputRoom bounds the outputs of all lanes. Any of them may share one transaction, so their sum must be small beside
// the disk budget. One attempt's may pass the bound.
type outputRoom struct {
	mostOutputs   int
	unsent, sent  int // bytes
	outputsStored sync.Cond
}

// outputsFull leaves half of the room to fill while the other half is being stored.
func (o *outputRoom) outputsFull() bool {
	return o.unsent >= o.mostOutputs/2 || o.unsent+o.sent >= o.mostOutputs
}

// emitting is the outputs of a lane's finished records. They go with its next commit, which is the first to pass those.
type emitting struct {
	unsent, sent pendingOutputs // sent are in the commit under way
}

type pendingOutputs struct {
	list    *output.List // nil: none
	letters int64
}

func (p pendingOutputs) size() int {
	if p.list == nil {
		return 0
	}
	return p.list.Size()
}

// awaitOutputRoom comes before a record that has outputs is finished.
func (l *Lane) awaitOutputRoom() {
	for r := l.runner; r.outputsFull() && !l.expired; {
		r.outputsStored.Wait()
	}
}

// overflows reports whether the lane should start no record, since it would only keep a worker waiting.
func (l *Lane) overflows() bool { return l.unsent.list != nil && l.runner.outputsFull() }

// queueOutputs takes what a finished record has left to write.
func (l *Lane) queueOutputs(outputs *output.List, letter bool) {
	if l.unsent.list == nil {
		l.unsent.list = l.runner.config.Outputs.NewList()
	}
	if l.unsent.list.Append(outputs); letter {
		l.unsent.letters++
	}
	l.runner.unsent += outputs.Size()
	l.saveNow()
}

// sendOutputs returns those for the commit that is beginning.
func (l *Lane) sendOutputs() *output.List {
	r, size := l.runner, l.unsent.size()
	l.sent, l.unsent = l.unsent, pendingOutputs{}
	if size > 0 {
		r.unsent, r.sent = r.unsent-size, r.sent+size
		r.outputsStored.Broadcast()
		l.schedule()
	}
	return l.sent.list
}

// settleOutputs follows a commit. One that has failed has written nothing, and neither has one that gave the lane up.
func (l *Lane) settleOutputs(stored bool) {
	r, sent := l.runner, l.sent
	if sent.list == nil {
		return
	}
	l.sent = pendingOutputs{}
	r.sent -= sent.size()
	r.outputsStored.Broadcast()
	switch {
	case l.closed:
	case stored:
		r.config.Counts.DeadLetters.Add(sent.letters)
		r.config.Outputs.Reuse(sent.list)
	default:
		if r.unsent += sent.size(); l.unsent.list != nil {
			sent.list.Append(l.unsent.list)
		}
		l.unsent = pendingOutputs{sent.list, sent.letters + l.unsent.letters}
	}
}

// dropOutputs is for a lane that closes.
func (l *Lane) dropOutputs() {
	l.runner.unsent -= l.unsent.size()
	l.unsent = pendingOutputs{}
	l.runner.outputsStored.Broadcast()
}
