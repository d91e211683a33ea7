// Package linearizable checks histories of Transact, Produce and Lookup with porcupine. It is a module of its own, to keep
// that out of partlog's dependencies.
package linearizable
