// Package rapidtest makes property tests repeatable. Only tests import it.
package rapidtest

import (
	"flag"
	"testing"

	_ "pgregory.net/rapid" // defines the flag
)

// RunSeeded is a TestMain that gives every run the same cases. The flag -rapid.seed=0 tries new ones.
func RunSeeded(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
