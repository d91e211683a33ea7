package logdir

import "regexp"

var redpandaSegment = regexp.MustCompile(`^[0-9]+-[0-9]+-v[0-9]+\.log$`)

// IsRedpandas reports whether a file is named as Redpanda's segments are: <offset>-<term>-v1.log. Redpanda speaks
// Kafka's protocol, but has a format of its own on disk.
func IsRedpandas(name string) bool { return redpandaSegment.MatchString(name) }
