package logdir

import (
	"fmt"
	"strings"
)

// IsRedpandas reports whether a file is named as Redpanda's segments are: <offset>-<term>-v1.log. Redpanda speaks
// Kafka's protocol, but has a format of its own on disk.
func IsRedpandas(name string) bool {
	var number uint64
	_, err := fmt.Sscanf(name, "%d-%d-v%d.log", &number, &number, &number) // regexp would add 128 KiB to every program
	return err == nil && strings.HasSuffix(name, Log)
}
