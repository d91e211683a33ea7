package sender

import "sync"

// A crew is goroutines that serve lanes in turn, one batch a turn. They start on demand, and end when no lane waits.
type crew struct {
	mu    *sync.Mutex             // guards the crew, and is held around serve
	serve func(*lane) (more bool) // one turn
	most  int
	run   func() // made once: a go statement with a receiver would allocate

	running int
	waiting []*lane // from head on
	head    int
}

func (c *crew) init(mu *sync.Mutex, most int, serve func(*lane) bool) {
	c.mu, c.most, c.serve, c.run = mu, most, serve, c.work
}

func (c *crew) assign(l *lane) {
	c.waiting = append(c.waiting, l)
	if c.running < c.most {
		c.running++
		go c.run()
	}
}

func (c *crew) work() {
	c.mu.Lock()
	for c.head < len(c.waiting) {
		if l := c.take(); c.serve(l) {
			c.waiting = append(c.waiting, l)
		}
	}
	c.running--
	c.mu.Unlock()
}

func (c *crew) take() *lane {
	l := c.waiting[c.head]
	if c.head++; 2*c.head >= len(c.waiting) {
		n := copy(c.waiting, c.waiting[c.head:])
		clear(c.waiting[n:])
		c.waiting, c.head = c.waiting[:n], 0
	}
	return l
}
