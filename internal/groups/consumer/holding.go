package consumer

// mostHolding is how many blocked streams may each keep a half-read fetch.
const mostHolding = 64

// holdsTooMuch leaves the newest stream out of the bytes, since to drop a large batch means decompressing it again.
func holdsTooMuch(holding []*stream) bool {
	bytes := 0
	for _, st := range holding[:len(holding)-1] {
		if st.cursor != nil {
			bytes += st.cursor.HeldBytes()
		}
	}
	return len(holding) > mostHolding || bytes > mostHeldBytes
}
