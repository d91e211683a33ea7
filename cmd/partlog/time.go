package main

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// farYear matches a year that package time formats but does not parse.
var farYear = regexp.MustCompile(`^([1-9][0-9]{4,8})(-.*)`)

// parseTime reads RFC 3339, also as databases write it: with a space for the T, and a zone of +0100 or +01.
func parseTime(text string) (time.Time, bool) {
	const cycle, nearby = 400, 2000 // the calendar repeats every 400 years
	years := 0
	if far := farYear.FindStringSubmatch(text); far != nil {
		year, _ := strconv.Atoi(far[1]) // nine digits at most
		years = year - year%cycle - nearby
		text = strconv.Itoa(year-years) + far[2]
	}
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07"} {
		if at, err := time.Parse(layout, text); err == nil {
			return at.UTC().AddDate(years, 0, 0), true
		}
	}
	return time.Time{}, false
}

// parseLocalTime also reads what people type: no seconds, no zone, only a date, or only a time of today.
func parseLocalTime(text string, now time.Time) (time.Time, bool) {
	if at, ok := parseTime(text); ok {
		return at, true
	}
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, text := range []string{text, now.Format("2006-01-02T") + text} {
		for _, layout := range []string{"", "T15:04", "T15:04:05", "T15:04Z07:00", "T15:04Z0700", "T15:04Z07"} {
			if at, err := time.ParseInLocation(time.DateOnly+layout, text, now.Location()); err == nil {
				return at, true
			}
		}
	}
	return time.Time{}, false
}

// longUnits splits off the weeks and days, which package time lacks.
var longUnits = regexp.MustCompile(`^(?:([0-9.]+)w)?(?:([0-9.]+)d)?(.*)$`)

// parseAge reads a duration such as 90s, 1h30m, 7d or 2w. A day is 24 hours.
func parseAge(text string) (time.Duration, bool) {
	parts := longUnits.FindStringSubmatch(text)
	if parts == nil || text == "" {
		return 0, false
	}
	total, err := time.ParseDuration(cmp.Or(parts[3], "0"))
	if err != nil || total < 0 {
		return 0, false
	}
	for i, hours := range []int64{7 * 24, 24} {
		d, err := time.ParseDuration(cmp.Or(parts[1+i], "0") + "h")
		if err != nil || d > (math.MaxInt64-total)/time.Duration(hours) {
			return 0, false
		}
		total += d * time.Duration(hours)
	}
	return total, true
}

// timeLike returns the time that a number would be as a date such as 20260131, or as a Unix time in any usual unit.
func timeLike(number int64) (time.Time, bool) {
	const earliest, latest = 1e9, 4e9 // 2001 and 2096
	if at, err := time.ParseInLocation("20060102", strconv.FormatInt(number, 10), time.Local); err == nil {
		number = at.Unix()
	}
	for number >= latest {
		number /= 1000
	}
	return time.Unix(number, 0), number >= earliest
}
