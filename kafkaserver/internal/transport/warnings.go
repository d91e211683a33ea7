package transport

import (
	"log/slog"
	"net"
	"sync"
	"time"
)

const warningsAMinute = 20

// warnings keeps peers, who need no login to cause one, from filling the application's log.
type warnings struct {
	logger *slog.Logger

	mu             sync.Mutex
	minuteEnds     time.Time
	given, leftOut int
}

func (w *warnings) warn(what string, peer net.Conn, more ...any) {
	leftOut, ok := w.admit()
	if leftOut > 0 {
		more = append(more, "left_out", leftOut)
	}
	if ok {
		w.logger.Warn("the Kafka listener "+what, append([]any{"client", peer.RemoteAddr()}, more...)...)
	}
}

// admit also says how many were left out since the last that it admitted.
func (w *warnings) admit() (leftOut int, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); !now.Before(w.minuteEnds) {
		w.minuteEnds, w.given = now.Add(time.Minute), 0
	}
	if w.given == warningsAMinute {
		w.leftOut++
		return 0, false
	}
	w.given++
	leftOut, w.leftOut = w.leftOut, 0
	return leftOut, true
}
