package kafka

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/vfs"
)

var (
	// leftoverName matches a folder that a broker is deleting, is still copying, or has disowned, and captures its old name.
	leftoverName = regexp.MustCompile(`^(.+-[0-9]+)\.[0-9a-fA-F-]+-(?:delete|future|stray)$`)
	// lastNumber captures what stands before a name's last number, and that number.
	lastNumber = regexp.MustCompile(`^(.*?)([0-9]+)[^0-9]*$`)
)

func doubtful(format string, args ...any) error {
	return fmt.Errorf("%w: %s", partlog.ErrInvalid, fmt.Sprintf(format, args...))
}

// inPartitionOrder says which folder becomes which partition. It goes by their names where it can, and refuses
// whatever is in doubt: a partition that is left out or misplaced would move keys.
func inPartitionOrder(dirs []string, logger *slog.Logger) ([]string, error) {
	var live, numbered, unnumbered, leftovers []string
	for _, given := range dirs {
		dir, err := filepath.Abs(given)
		if err != nil || given == "" {
			return nil, errors.Join(doubtful("the folder %q", given), err)
		}
		if leftoverName.MatchString(filepath.Base(dir)) {
			leftovers = append(leftovers, dir)
			continue
		}
		if slices.Contains(live, dir) {
			return nil, doubtful("%s is given twice", dir)
		}
		live = append(live, dir)
		if _, _, ok := splitFolderName(dir); ok {
			numbered = append(numbered, dir)
		} else {
			unnumbered = append(unnumbered, dir)
		}
	}
	if err := skipLeftovers(leftovers, live, logger); err != nil {
		return nil, err
	}
	switch {
	case len(numbered) == 0:
		return live, checkNotShellSorted(live)
	case len(unnumbered) > 0:
		return nil, doubtful("%s is named as a partition, but %s is not; give only the topic's own folders", numbered[0], unnumbered[0])
	case len(dirs) == 1:
		if _, n, _ := splitFolderName(live[0]); n != 0 {
			logger.Warn("a folder that is imported alone becomes partition 0", "folder", live[0])
		}
		return live, nil
	}
	ordered, err := byNumber(live)
	if err != nil {
		return nil, err
	}
	return ordered, errors.Join(checkNoneFollows(ordered), checkOneTopicID(ordered))
}

// skipLeftovers refuses to leave a folder out if the topic may then lack a partition.
func skipLeftovers(leftovers, live []string, logger *slog.Logger) error {
	for _, dir := range leftovers {
		was := leftoverName.FindStringSubmatch(filepath.Base(dir))[1]
		if !slices.ContainsFunc(live, func(l string) bool { return filepath.Base(l) == was }) {
			_, n, _ := splitFolderName(was)
			return doubtful("partition %d has only %s, which the broker has left over; give its folder from its leader, or leave it out if it is not the topic's", n, dir)
		}
		logger.Warn("the import skips a folder that the broker has left over", "folder", dir)
	}
	return nil
}

func byNumber(dirs []string) ([]string, error) {
	ordered := make([]string, len(dirs))
	first, _, _ := splitFolderName(dirs[0])
	for _, dir := range dirs {
		switch topic, n, _ := splitFolderName(dir); {
		case topic != first:
			return nil, doubtful("%s and %s are of different topics", dirs[0], dir)
		case n >= len(dirs):
			return nil, doubtful("%s is partition %d, but only %d folders are given", dir, n, len(dirs))
		case ordered[n] != "":
			return nil, doubtful("%s and %s are both partition %d", ordered[n], dir, n)
		default:
			ordered[n] = dir
		}
	}
	return ordered, nil
}

// checkNotShellSorted notices a pattern that has put p10 before p2.
func checkNotShellSorted(dirs []string) error {
	if !slices.IsSorted(dirs) {
		return nil
	}
	for i := 1; i < len(dirs); i++ {
		a, b := lastNumber.FindStringSubmatch(filepath.Base(dirs[i-1])), lastNumber.FindStringSubmatch(filepath.Base(dirs[i]))
		if a != nil && b != nil && a[1] == b[1] && len(strings.TrimLeft(a[2], "0")) > len(strings.TrimLeft(b[2], "0")) {
			return doubtful("%s comes before %s, as a shell sorts them; give the folders in the partitions' order", dirs[i-1], dirs[i])
		}
	}
	return nil
}

// checkNoneFollows notices a pattern such as orders-? that has missed the last partitions.
func checkNoneFollows(ordered []string) error {
	topic, _, _ := splitFolderName(ordered[0])
	next := filepath.Join(filepath.Dir(ordered[len(ordered)-1]), topic+"-"+strconv.Itoa(len(ordered)))
	if _, err := vfs.OS().List(next); err == nil {
		return doubtful("%s is a partition of the topic too, but is not given", next)
	}
	return nil
}

// checkOneTopicID notices a folder from an earlier topic of the same name, which a broker that was down still has.
func checkOneTopicID(dirs []string) error {
	var firstDir, firstID string
	for _, dir := range dirs {
		text, err := vfs.ReadFile(vfs.OS(), filepath.Join(dir, "partition.metadata"), 4<<10)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		_, id, found := strings.Cut(string(text), "topic_id:")
		switch id = strings.TrimSpace(id); {
		case !found:
		case firstDir == "":
			firstDir, firstID = dir, id
		case id != firstID:
			return doubtful("%s and %s have different topic ids, so one is from a topic that has been deleted", firstDir, dir)
		}
	}
	return nil
}
