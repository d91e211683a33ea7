package wake

import (
	"runtime"
	"time"
)

// AwaitCompany yields until present gives want, or stops rising. It comes before a sync, which costs far more than a
// yield, so that the writers whom the last sync released can share this one.
func AwaitCompany(want int, present func() int) {
	const patience, longest = 50, 200 * time.Microsecond // yields in a row that bring nobody, and all of them
	runtime.Gosched()
	have := present()
	if have >= want {
		return
	}
	began := time.Now()
	for idle := 0; have < want && idle < patience && time.Since(began) < longest; idle++ {
		runtime.Gosched()
		if now := present(); now > have {
			have, idle = now, 0
		}
	}
}
