package apis

// Package transport counts frames. This file bounds what is made of them: decoded requests, and responses that are
// not yet frames. A request takes its share of the work first, then its turn, then the memory for its response.
const (
	// workBytes is how much of all requests may be in decoded form. One up to freeWorkBytes, such as a heartbeat, is not
	// counted, and none counts for over half.
	workBytes, freeWorkBytes = 4 << 20, 1 << 10
	// turnsEach is how many requests of a kind may be making a response that is large whatever their own size.
	turnsEach = 4
	// maxInflating is how many compressed batches are checked at a time: each may inflate to 128 MiB.
	maxInflating = 2
	// maxReading is how many fetches read at a time. A batch's size shows only once it is read, so it may be past its
	// fetch's reservation.
	maxReading = 32
)

func (c *call) beginWork(bytes int) error {
	if bytes <= freeWorkBytes {
		return nil
	}
	share := int64(min(bytes, workBytes/2))
	if err := c.working.Acquire(c.ctx, share); err != nil {
		return err
	}
	c.share = share
	return nil
}

// beginWait comes before a request waits for other clients, who may need its memory to get through. The handler must
// not touch the request again.
func (c *call) beginWait() {
	c.exchange.ReleaseRequest()
	c.endWork()
}

// takeTurn comes before a handler makes much of little. The turn lasts until the response has its memory. If it reports
// false, the connection ends with no response.
func (c *call) takeTurn() bool {
	if !c.hasTurn && c.hangUp == nil {
		c.hangUp = c.api.turns.Acquire(c.ctx, 1)
		c.hasTurn, c.silent = c.hangUp == nil, c.hangUp != nil
	}
	return c.hasTurn
}

func (b *Broker) borrow() *[]byte {
	if buffer, ok := b.buffers.Get().(*[]byte); ok {
		return buffer
	}
	return new([]byte)
}

func (c *call) giveBack() {
	for _, buffer := range c.borrowed {
		c.buffers.Put(buffer)
	}
	c.borrowed = nil
}

func (c *call) endWork() {
	c.giveBack()
	if c.share > 0 {
		c.working.Release(c.share)
	}
	if c.hasTurn {
		c.api.turns.Release(1)
	}
	c.share, c.hasTurn = 0, false
}
