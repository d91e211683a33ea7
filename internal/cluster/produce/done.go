package produce

import (
	"reflect"
	"runtime"
)

// callDones keeps its own frame, which insideDone looks for.
//
//go:noinline
func callDones(b *batch) {
	at := b.at
	for _, done := range b.dones {
		if done != nil {
			done(at, b.err)
		}
		if b.err == nil {
			at.Offset++
		}
	}
}

// insideDone reports whether the caller runs within a done, of any Sender. Such a call must not wait for done calls,
// and as done is given no context, only the stack can tell. It is asked only by a call that is about to wait.
func insideDone() bool {
	entry := reflect.ValueOf(callDones).Pointer()
	var stack [32]uintptr
	for skip := 0; ; skip += len(stack) {
		n := runtime.Callers(skip, stack[:])
		for _, pc := range stack[:n] {
			if f := runtime.FuncForPC(pc - 1); f != nil && f.Entry() == entry {
				return true
			}
		}
		if n < len(stack) {
			return false
		}
	}
}
