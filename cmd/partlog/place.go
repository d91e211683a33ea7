package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/partlog/partlog"
)

const placeHelp = "earliest, latest, an offset, an age such as 1h or 7d, or a date or time such as 2026-01-31, 09:30 or 2026-01-31T09:30:00Z."

// A place is a start, as it is typed.
type place struct {
	start  partlog.Start
	offset *int64 // if it is one
}

func (p *place) UnmarshalText(text []byte) error {
	word, now := string(text), time.Now()
	offset, offsetErr := strconv.ParseUint(word, 10, 63)
	at, isTime := parseLocalTime(word, now)
	age, isAge := parseAge(word)
	switch {
	case word == "earliest":
		*p = place{start: partlog.Earliest()}
	case word == "latest":
		*p = place{start: partlog.Latest()}
	case offsetErr == nil:
		*p = place{start: partlog.AtOffset(int64(offset)), offset: new(int64(offset))}
	case isTime:
		*p = place{start: partlog.AtTime(at)}
	case isAge && age > 0:
		*p = place{start: partlog.AtTime(now.Add(-age))}
	default:
		return fmt.Errorf("%q is not %s", word, placeHelp[:len(placeHelp)-1])
	}
	return nil
}

func (p place) fitsAll(t *partlog.Topic) error {
	if p.offset != nil && t.Partitions() > 1 {
		return fmt.Errorf("topic %q has %d partitions, so an offset needs --partition%s", t.Name(), t.Partitions(), p.hint())
	}
	return nil
}

// explain adds to the error for an offset that is out of range, if a time may have been meant.
func (p place) explain(err error) error {
	if gap, ok := errors.AsType[*partlog.GapError](err); ok && p.offset != nil && gap.From == *p.offset {
		return fmt.Errorf("%w%s", err, p.hint())
	}
	return err
}

func (p place) hint() string {
	if at, ok := timeLike(*p.offset); ok {
		return fmt.Sprintf("; %d looks like a time, but a bare number is an offset: for the time, write %s", *p.offset, at.Format(time.RFC3339))
	}
	return ""
}

// offsetIn returns the offset of the first record from p on, or else the partition's end.
func (p place) offsetIn(ctx context.Context, partition *partlog.Partition) (int64, error) {
	_, end, err := partition.Offsets(ctx) // before the read, so that a record which comes in between is not passed
	for r, err := range partition.Read(ctx, p.start) {
		return r.Offset, err
	}
	return end, err
}
