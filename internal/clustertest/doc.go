// Package clustertest holds the rigs and helpers that tests in several packages use to drive a cluster through the public API.
// Only tests import it.
package clustertest
