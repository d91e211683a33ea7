package membership

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/hidden"
)

// hostLoadWait is how long Open waits for the host's store, before it leaves loading to the first call that needs it.
const hostLoadWait = 15 * time.Second

// Topic is what a session needs to know of a topic.
type Topic = offsets.Topic

// Host is what a coordinator needs from the cluster that it serves.
type Host struct {
	// Topic looks a topic up. Call [Session.TopicsChanged] when its answers change.
	Topic func(name string) (Topic, bool)
	// Offsets is used if the coordinator has no store of its own. Failing to load it does
	// not fail Open, so that the host can still repair it; calls that need commits try again.
	Offsets group.OffsetStore
	Logger  *slog.Logger // nil: silent
}

// Open loads a coordinator's commits, and has it serve host until the session is closed.
func Open(ctx context.Context, c *group.Coordinator, host Host) (*Session, error) {
	// This waits for a save left over from the last session, which could otherwise land on a newer commit.
	part := hidden.Of(c)
	attachment, err := part.Attach(ctx)
	if err != nil {
		return nil, fmt.Errorf("coordinator: %w", err)
	}
	s := &Session{
		config: part.Config, attachment: attachment, topic: host.Topic, groups: map[string]*groupState{},
		logger: cmp.Or(host.Logger, slog.New(slog.DiscardHandler)),
	}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	store := s.config.Offsets
	if store == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, hostLoadWait)
		defer cancel()
		store = host.Offsets
	}
	s.Offsets = offsets.NewTable(s.ctx, store, host.Topic)
	if err := s.Offsets.Load(ctx); err != nil {
		if s.config.Offsets != nil {
			s.Close()
			return nil, err
		}
		s.logger.Error("consumer groups are unavailable", "error", err)
	}
	return s, nil
}
