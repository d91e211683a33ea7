package replay

import (
	"slices"
	"strings"

	"github.com/partlog/partlog/record"
)

// Detach gives a record memory of its own, so that it does not keep a whole batch in memory.
func Detach(r *record.Record) {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Value)
	}
	room := make([]byte, size)
	move := func(field *[]byte) {
		if *field != nil {
			n := copy(room, *field)
			*field, room = room[:n:n], room[n:]
		}
	}
	move(&r.Key)
	move(&r.Value)
	r.Headers = slices.Clone(r.Headers)
	for i := range r.Headers {
		r.Headers[i].Key = strings.Clone(r.Headers[i].Key)
		move(&r.Headers[i].Value)
	}
}
