package registry

import (
	"fmt"
	"slices"
	"strings"

	"github.com/partlog/partlog/record"
)

const legalInName = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

// isDevice reports whether Windows would take the name for a device, as it does whatever follows the dot.
func isDevice(name string) bool {
	stem, _, dotted := strings.Cut(strings.ToLower(name), ".")
	numbered := len(stem) == 4 && '0' <= stem[3] && stem[3] <= '9' && (stem[:3] == "com" || stem[:3] == "lpt")
	return dotted && (numbered || slices.Contains([]string{"con", "prn", "aux", "nul"}, stem))
}

// CheckName holds a topic's name to Kafka's rules, and to what every OS can store as a folder.
func CheckName(name string) error {
	switch {
	case len(name) < 1 || len(name) > 249:
		return fmt.Errorf("%w: a topic's name has 1 to 249 characters, not %d", record.ErrInvalid, len(name))
	case strings.Trim(name, legalInName) != "":
		return fmt.Errorf("topic %q: %w: a name has only ASCII letters, digits, '.', '_' and '-'", name, record.ErrInvalid)
	case name == "." || name == ".." || isDevice(name):
		return fmt.Errorf("topic %q: %w: the name is reserved by a file system", name, record.ErrInvalid)
	}
	return nil
}

// Collide reports whether two names are one to Kafka, or to a file system that ignores case.
func Collide(a, b string) bool {
	return len(a) == len(b) && strings.EqualFold(strings.ReplaceAll(a, ".", "_"), strings.ReplaceAll(b, ".", "_"))
}
