// Package conformance runs other people's clients and test suites against partlog serve, and compares its answers with a
// real broker's. It is a module of its own, to keep those clients out of partlog's. Run it with .ci/listener.
package conformance
