package main

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/partlog/partlog"
)

// decimal reads 010 as ten, where kong's own mapper would take it for octal.
func decimal(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("number")
	if err != nil {
		return err
	}
	n, err := strconv.ParseInt(token.String(), 10, target.Type().Bits())
	if err != nil { // 0x10 and 1_000 say what they are
		n, err = strconv.ParseInt(token.String(), 0, target.Type().Bits())
	}
	if err != nil {
		return fmt.Errorf("%q is not a whole number of at most %d bits", token.String(), target.Type().Bits())
	}
	target.SetInt(n)
	return nil
}

// An ageFlag is a duration, or forever. 0 is refused, since the library would take it for the default.
type ageFlag time.Duration

func (a *ageFlag) UnmarshalText(text []byte) error {
	d, ok := parseAge(string(text))
	if strings.EqualFold(string(text), "forever") {
		d = partlog.Forever
	} else if !ok || d == 0 {
		return fmt.Errorf("%q is not forever, or an age above zero such as 90m, 12h or 7d", text)
	}
	*a = ageFlag(d)
	return nil
}

// A sizeFlag is a number of bytes, which may have a unit. A bare K, M or G is refused: it means 1,000 to some and 1,024 to others.
type sizeFlag int64

var sizeUnits = map[string]int64{
	"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
}

func (s *sizeFlag) UnmarshalText(text []byte) error {
	unitName := strings.TrimLeft(string(text), "0123456789")
	n, err := strconv.ParseInt(strings.TrimSuffix(string(text), unitName), 10, 64)
	unit := sizeUnits[strings.ToLower(strings.TrimSpace(unitName))]
	if err != nil || unit == 0 || n > math.MaxInt64/unit {
		return fmt.Errorf("%q is not a whole number of bytes, or a size such as 500MB or 2GiB", text)
	}
	*s = sizeFlag(n * unit)
	return nil
}
