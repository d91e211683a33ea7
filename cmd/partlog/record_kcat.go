package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/partlog/partlog"
)

// isKcats reports whether valid JSON is an envelope as kcat -J prints it.
func isKcats(line []byte) bool {
	if !bytes.Contains(line, []byte(`"payload"`)) {
		return false
	}
	var topic, payload bool
	for name := range members(line) {
		topic, payload = topic || string(name) == `"topic"`, payload || string(name) == `"payload"`
	}
	return topic && payload
}

// parseKcatRecord keeps bytes that are not UTF-8, which kcat puts in its strings as they are.
func parseKcatRecord(line []byte) (r partlog.Record, err error) {
	var ignored, timeType json.RawMessage
	err = parseObject(line, "payload", fields{
		"key": (*bytesJSON)(&r.Key), "payload": (*bytesJSON)(&r.Value), "headers": (*kcatHeaders)(&r.Headers), "ts": (*kcatTime)(&r.Time),
		"tstype": &timeType, "topic": &ignored, "partition": &ignored, "offset": &ignored, "broker": &ignored,
	})
	if string(timeType) == `"unknown"` {
		r.Time = time.Time{}
	}
	return r, err
}

// kcatTime is milliseconds since 1970, or -1 for none.
type kcatTime time.Time

func (t *kcatTime) UnmarshalJSON(text []byte) error {
	millis, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return fmt.Errorf("%.40s is not a whole number of milliseconds", text)
	}
	if millis != -1 {
		*t = kcatTime(time.UnixMilli(millis))
	}
	return nil
}

// kcatHeaders is a list in which names and values alternate. Some builds of kcat print an object instead, with a value
// or a list of them for each name.
type kcatHeaders []partlog.Header

func (h *kcatHeaders) UnmarshalJSON(text []byte) error {
	if text[0] != '{' {
		var list []bytesJSON
		if err := json.Unmarshal(text, &list); err != nil || len(list)%2 != 0 {
			return fmt.Errorf("%.40s is not a list of names and values", text)
		}
		for i := 0; i < len(list); i += 2 {
			*h = append(*h, partlog.Header{Key: string(list[i]), Value: list[i+1]})
		}
		return nil
	}
	for quotedName, values := range members(text) {
		name, err := unquote(quotedName)
		if values[0] != '[' {
			values = fmt.Appendf(nil, "[%s]", values)
		}
		var list []bytesJSON
		if err := errors.Join(err, json.Unmarshal(values, &list)); err != nil {
			return err
		}
		for _, value := range list {
			*h = append(*h, partlog.Header{Key: name, Value: value})
		}
	}
	return nil
}
