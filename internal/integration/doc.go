// Package integration holds the tests of a whole cluster, in files by subject. It has no code of its own.
package integration
