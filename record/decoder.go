package record

import (
	"encoding/binary"
	"fmt"
	"strings"
	"time"
)

// Headers and their keys are carved from slabs of at most these sizes.
const (
	headerSlabLen = 512
	keySlabBytes  = 8 << 10
)

// Decoder reads the records of a batch. The zero value is ready, and it can be
// reused: the records that it gave stay valid as long as their batch's bytes do.
type Decoder struct {
	body []byte // the records, uncompressed
	at   int    // where the next one starts
	left int    // how many are still to come
	err  error

	base             int64
	epoch            int32
	delta, lastDelta int // offset deltas: of the previous record, and the greatest allowed

	baseTime  int64
	deltaMask int64 // 0 under log-append time, which ignores the time deltas
	millis    int64 // the previous record's time, which the next one mostly shares
	time      time.Time

	headers []Header // what is left of the current slab
	keys    *strings.Builder

	hiddenLends
	lent lent
}

// Reset starts on b, decompressing it into fresh memory. It checks the header
// but not the checksum, for which there is [Batch.Check]. A control batch has no
// records. An error is also kept for Err.
func (d *Decoder) Reset(b Batch, with *Codecs) error {
	// The header slab points into the previous batch, and would keep it in memory.
	d.body, d.at, d.left, d.headers = nil, 0, 0, nil
	d.err = d.start(b, with)
	return d.err
}

func (d *Decoder) start(b Batch, with *Codecs) error {
	if err := b.checkFrame(); err != nil {
		return err
	}
	if err := b.checkFields(); err != nil || b.IsControl() {
		return err
	}
	body := b[HeaderSize:]
	if b.Codec() != None && len(body) > 0 {
		var err error
		if body, err = d.decompress(b.Codec(), body, with); err != nil {
			return fmt.Errorf("batch at offset %d: %w", b.Base(), err)
		}
	}
	if err := checkCount(b.Count(), len(body)); err != nil {
		return err
	}
	d.body, d.left = body, b.Count()
	d.base, d.epoch, d.delta, d.lastDelta = b.Base(), b.Epoch(), -1, int(b.lastDelta())
	d.baseTime, d.deltaMask = b.int64At(atBaseTime), -1
	if b.attributes()&flagAppendTime != 0 {
		d.baseTime, d.deltaMask = b.MaxTime(), 0
	}
	d.setTime(d.baseTime)
	return nil
}

// Next reads the next record into r. It returns false at the end and on damage:
// see Err. It sets all of r but Topic, TopicID and Partition. Key, Value and the
// header values point into the batch, and appending to them copies.
func (d *Decoder) Next(r *Record) bool {
	// The usual record has no headers, and no number of more than two bytes. Anything else, damage included, is for nextAny.
	const head = 9 // the most that comes before the key
	b := d.body[d.at:]
	if d.left == 0 || len(b) < head || d.headers != nil {
		return d.nextAny(r)
	}
	size, word, start := unpackShort(binary.LittleEndian.Uint64(b), 0)
	when, word, at := unpackShort(word>>8, start+1) // the attributes are unused
	step, _, at := unpackShort(word, at)
	keyLen, _, keyAt := unpackShort(uint64(binary.LittleEndian.Uint16(b[at:])), at)
	end, delta, keyEnd := start+int(size>>1), int(step>>1), keyAt+int(keyLen>>1)
	if (size|when|step)&(longer|negative) != 0 || end > len(b) || keyEnd+2 > end || delta <= d.delta || delta > d.lastDelta {
		return d.nextAny(r)
	}
	valueLen, _, valueAt := unpackShort(uint64(binary.LittleEndian.Uint16(b[keyEnd:])), keyEnd)
	valueEnd := valueAt + int(valueLen>>1)
	if valueEnd+1 != end || b[valueEnd] != 0 { // a longer length cannot fit
		return d.nextAny(r)
	}
	key, value := b[keyAt:keyEnd:keyEnd], b[valueAt:valueEnd:valueEnd]
	if (keyLen|valueLen)&negative != 0 {
		if keyLen == negative {
			key, keyLen = nil, 0
		}
		if valueLen == negative {
			value, valueLen = nil, 0
		}
		if (keyLen|valueLen)&negative != 0 {
			return d.nextAny(r)
		}
	}
	d.at, d.delta, d.left = d.at+end, delta, d.left-1
	r.Key, r.Value, r.Offset, r.Epoch = key, value, d.base+int64(delta), d.epoch
	if millis := d.baseTime + int64(when>>1)&d.deltaMask; millis != d.millis {
		d.setTime(millis)
	}
	// A reused r mostly has these already, and storing them is slow: the stores are wide, and not aligned.
	if r.Headers != nil || r.Time != d.time {
		r.Headers, r.Time = nil, d.time
	}
	return true
}

// nextAny is Next for any record, and a little slower.
func (d *Decoder) nextAny(r *Record) bool {
	if d.left == 0 {
		if d.at < len(d.body) {
			return d.fail(corrupt("bytes follow the last record"))
		}
		return false
	}
	// Each number tries the inlined reader first: a call for each would double the time.
	size, at := shortVarint(d.body, d.at)
	if at == 0 {
		size, at = varint32(d.body, d.at)
	}
	if size < minRecord-1 || size > len(d.body)-at {
		return d.fail(corrupt("impossible record length"))
	}
	b := d.body[:at+size]
	at++ // the attributes are unused

	n, end := shortVarint(b, at)
	timeDelta := int64(n)
	if end == 0 {
		timeDelta, end = varint64(b, at)
	}
	delta, at := shortVarint(b, end)
	if at == 0 {
		delta, at = varint32(b, end)
	}
	if n, end = shortVarint(b, at); end == 0 {
		n, end = varint32(b, at)
	}
	key, at := nullable(b, end, n)
	if n, end = shortVarint(b, at); end == 0 {
		n, end = varint32(b, at)
	}
	value, at := nullable(b, end, n)
	var headers []Header
	if at != len(b)-1 || b[at] != 0 {
		var err error
		if headers, err = d.readHeaders(b, at); err != nil {
			return d.fail(err)
		}
	}
	if delta <= d.delta || delta > d.lastDelta {
		return d.fail(corrupt("a record's offset is out of order"))
	}
	if millis := d.baseTime + timeDelta&d.deltaMask; millis != d.millis {
		d.setTime(millis)
	}
	d.at, d.delta = len(b), delta
	d.left--
	r.Key, r.Value, r.Headers, r.Time = key, value, headers, d.time
	r.Offset, r.Epoch = d.base+int64(delta), d.epoch
	return true
}

// Err is the [ErrCorrupt] that ended the batch early, or nil.
func (d *Decoder) Err() error { return d.err }

func (d *Decoder) fail(err error) bool {
	d.err = fmt.Errorf("batch at offset %d, byte %d of its records: %w", d.base, d.at, err)
	d.body, d.at, d.left = nil, 0, 0
	return false
}

func (d *Decoder) setTime(millis int64) {
	d.millis, d.time = millis, time.Time{}
	if millis != noTime {
		d.time = time.UnixMilli(millis)
	}
}

// readHeaders reads the rest of the record that b ends with. It also reports a
// failure of the fields before, which leaves at past the end.
func (d *Decoder) readHeaders(b []byte, at int) ([]Header, error) {
	const misfit = "a record's fields do not fit its length"
	count, end := shortVarint(b, at)
	if end == 0 {
		count, end = varint32(b, at)
	}
	switch {
	case count < 0 || count > (len(b)-end)/2:
		return nil, corrupt(misfit)
	case count > maxHeaders:
		return nil, oversized("header count", maxHeaders)
	case d.lends():
		d.lent.headers = sized(d.lent.headers, count)
		d.headers = d.lent.headers
	case count > len(d.headers):
		records := max(1, min(d.left, headerSlabLen/count))
		d.headers = make([]Header, records*count)
	}
	headers := d.headers[:count:count]
	d.headers = d.headers[count:]
	for i := range headers {
		var key []byte
		if key, end = prefixed(b, end); key == nil {
			return nil, corrupt("a header has no key")
		}
		if !d.lends() {
			headers[i].Key = d.keyString(key)
		} else if headers[i].Key != string(key) {
			headers[i].Key = d.knownKey(key)
		}
		headers[i].Value, end = prefixed(b, end)
	}
	if end != len(b) {
		return nil, corrupt(misfit)
	}
	if count == 0 {
		return nil, nil
	}
	return headers, nil
}

// keyString copies key to a slab, since a string must not change with the batch's bytes.
func (d *Decoder) keyString(key []byte) string {
	if d.keys == nil || len(key) > d.keys.Cap()-d.keys.Len() {
		d.keys = new(strings.Builder)
		d.keys.Grow(max(len(key), min(len(d.body), keySlabBytes)))
	}
	start := d.keys.Len()
	d.keys.Write(key)
	return d.keys.String()[start:]
}
