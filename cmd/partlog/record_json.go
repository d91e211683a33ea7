package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/partlog/partlog"
)

// recordJSON is a record as read and dump write it, and as produce reads it.
type recordJSON struct {
	Offset  int64        `json:"offset"`
	Time    timeJSON     `json:"time,omitzero"`
	Key     bytesJSON    `json:"key"`
	Value   bytesJSON    `json:"value"`
	Headers []headerJSON `json:"headers,omitempty"`
}

type headerJSON struct {
	Key   bytesJSON `json:"key"`
	Value bytesJSON `json:"value"`
}

func toJSON(r *partlog.Record) recordJSON {
	j := recordJSON{Offset: r.Offset, Time: timeJSON(r.Time), Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		j.Headers = append(j.Headers, headerJSON{append(bytesJSON{}, h.Key...), h.Value})
	}
	return j
}

// parseRecord is strict, since whatever it guessed would be stored.
func parseRecord(line []byte) (partlog.Record, error) {
	valid := json.Valid(line)
	switch {
	case valid && isKcats(line):
		return parseKcatRecord(line)
	case !utf8.Valid(line):
		return partlog.Record{}, errors.New("it is not UTF-8")
	case !valid && endsEarly(line):
		return partlog.Record{}, errors.New("it is not one JSON object, but only the start of one; " + prettyAdvice)
	case !valid:
		return partlog.Record{}, fmt.Errorf("it is not one JSON object: %w", json.Unmarshal(line, new(json.RawMessage)))
	case bytes.TrimSpace(line)[0] == '[':
		return partlog.Record{}, errors.New("it is a list, not an object; jq -c '.[]' puts each of its items on a line")
	}
	var j recordJSON
	var ignored json.RawMessage
	err := parseObject(line, "value", fields{"key": &j.Key, "value": &j.Value, "time": &j.Time, "headers": (*headersJSON)(&j.Headers), "partition": &ignored, "offset": &ignored})
	r := partlog.Record{Key: j.Key, Value: j.Value, Time: time.Time(j.Time)}
	for _, h := range j.Headers {
		r.Headers = append(r.Headers, partlog.Header{Key: string(h.Key), Value: h.Value})
	}
	return r, err
}

const prettyAdvice = "pretty-printed JSON needs one record a line, which jq -c . makes, or jq -c '.[]' from a list"

// endsEarly reports whether a line opens an object or a list, and does not close it.
func endsEarly(line []byte) bool {
	line = bytes.TrimSpace(line)
	return bytes.IndexAny(line, "{[") == 0 && errors.Is(json.NewDecoder(bytes.NewReader(line)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}

type headersJSON []headerJSON

func (h *headersJSON) UnmarshalJSON(text []byte) error {
	var list []json.RawMessage
	if json.Unmarshal(text, &list) != nil {
		return fmt.Errorf(`%.40s is not a list of {"key":...,"value":...}`, text)
	}
	*h = make(headersJSON, len(list))
	for i, header := range list {
		if err := parseObject(header, "key", fields{"key": &(*h)[i].Key, "value": &(*h)[i].Value}); err != nil {
			return err
		}
	}
	return nil
}

// bytesJSON is null for nil, a string for UTF-8, and otherwise {"base64":"..."}.
type bytesJSON []byte

type base64JSON struct {
	Base64 []byte `json:"base64"`
}

func (b bytesJSON) MarshalJSON() ([]byte, error) {
	if b == nil {
		return []byte("null"), nil
	}
	if !utf8.Valid(b) {
		return json.Marshal(base64JSON{b})
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(string(b))
	return text.Bytes(), err
}

func (b *bytesJSON) UnmarshalJSON(text []byte) error {
	var encoded json.RawMessage
	switch {
	case string(text) == "null":
		*b = nil
	case text[0] == '"':
		s, err := unquote(text)
		*b = append(bytesJSON{}, s...)
		return err
	case parseObject(text, "base64", fields{"base64": &encoded}) == nil && encoded[0] == '"':
		return json.Unmarshal(encoded, (*[]byte)(b))
	default:
		return fmt.Errorf(`%.40s is not a string, null or {"base64":"..."}`, text)
	}
	return nil
}

// timeJSON is RFC 3339, with as many digits as its year needs. A number is refused, as its unit would be a guess.
type timeJSON time.Time

func (t timeJSON) IsZero() bool { return time.Time(t).IsZero() }

func (t timeJSON) String() string { return time.Time(t).UTC().Format("2006-01-02T15:04:05.000Z") }

func (t timeJSON) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

func (t *timeJSON) UnmarshalJSON(text []byte) error {
	var s *string
	if err := json.Unmarshal(text, &s); err == nil && s == nil {
		return nil
	} else if err == nil {
		if at, ok := parseTime(*s); ok {
			*t = timeJSON(at)
			return nil
		}
	}
	return fmt.Errorf(`%.40s is not a time with its zone, such as "2026-01-31T09:30:00Z"`, text)
}
