package main

import (
	"runtime"
	"slices"
	"testing"
)

func TestListenerWorkloadsRunWithoutJava(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("they read /proc")
	}
	for _, w := range listenerWorkloads(2000)[2:] { // N1c does all that N1 and N1g do
		w.contenders = slices.DeleteFunc(slices.Clone(w.contenders), func(c contender) bool { return c.name == apacheKafka.name })
		if _, err := measure(w, 1); err != nil {
			t.Errorf("%s: %v", w.name, err)
		}
	}
}
