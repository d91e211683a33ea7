package produce

import "sync"

// A workerPool is goroutines that serve queues in turn, one batch a turn. They start on demand, and end when no queue waits.
type workerPool struct {
	mu    *sync.Mutex              // guards the workerPool, and is held around serve
	serve func(*queue) (more bool) // one turn
	most  int
	run   func() // made once: a go statement with a receiver would allocate

	running int
	waiting []*queue // from head on
	head    int
}

func (c *workerPool) init(mu *sync.Mutex, most int, serve func(*queue) bool) {
	c.mu, c.most, c.serve, c.run = mu, most, serve, c.work
}

func (c *workerPool) assign(q *queue) {
	c.waiting = append(c.waiting, q)
	if c.running < c.most {
		c.running++
		go c.run()
	}
}

func (c *workerPool) work() {
	c.mu.Lock()
	for c.head < len(c.waiting) {
		if q := c.take(); c.serve(q) {
			c.waiting = append(c.waiting, q)
		}
	}
	c.running--
	c.mu.Unlock()
}

func (c *workerPool) take() *queue {
	q := c.waiting[c.head]
	if c.head++; 2*c.head >= len(c.waiting) {
		n := copy(c.waiting, c.waiting[c.head:])
		clear(c.waiting[n:])
		c.waiting, c.head = c.waiting[:n], 0
	}
	return q
}
