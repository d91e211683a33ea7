package group

import (
	"context"

	"github.com/partlog/partlog/internal/attach"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/record"
)

// OffsetStore keeps groups' commits: for each partition, the position to read
// next. Calls for one group never overlap; calls for different groups may.
// A store should give back every field of a position: without TopicID a
// recreated topic goes unnoticed, and without Epoch a lost tail does.
type OffsetStore interface {
	// Load returns every group's commits. It is called at Open.
	Load(ctx context.Context) (map[string][]record.Position, error)
	// Save stores the commits for these partitions only, all or nothing.
	Save(ctx context.Context, group string, next []record.Position) error
	// Delete forgets all of a group's commits.
	Delete(ctx context.Context, group string) error
}

// Config configures a [Coordinator].
type Config struct {
	Assignor Assignor    // nil: Sticky
	Offsets  OffsetStore // nil: a compacted, replicated internal topic
}

// A Coordinator runs the consumer groups of one cluster at a time, and loads their commits at each Open.
type Coordinator struct{ part }

type part = hidden.Field[attach.Part[Config]]

// NewCoordinator returns a coordinator for partlog.Options.
func NewCoordinator(c Config) (*Coordinator, error) {
	coordinator := new(Coordinator)
	hidden.Of(&coordinator.part).Config = c
	return coordinator, nil
}
