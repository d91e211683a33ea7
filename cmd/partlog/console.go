package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A console is a command's way to its user. Whatever it prints is safe for a terminal.
type console struct {
	streams
	json bool
	out  *bufio.Writer // keeps its first error, which the last Flush reports
}

// A result prints as a JSON object, or as a line of text.
type result interface{ text() string }

func (c *console) print(r result) error {
	if !c.json {
		_, err := fmt.Fprintln(c.out, printable(r.text()))
		return err
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r); err != nil {
		return err
	}
	// JSON leaves DEL, the C1 controls and the marks that reorder text as they are.
	_, err := fmt.Fprintln(c.out, escape(strings.TrimSuffix(line.String(), "\n"), func(char string) string {
		var units string
		for _, unit := range utf16.Encode([]rune(char)) {
			units += fmt.Sprintf(`\u%04x`, unit)
		}
		return units
	}))
	return err
}

// note tells the user something on stderr, after what has been printed so far.
func (c *console) note(format string, args ...any) {
	_ = c.out.Flush() // the last Flush reports its error again
	fmt.Fprintln(c.err, "partlog:", printable(fmt.Sprintf(format, args...)))
}

// printTable aligns results whose text has tabs between its cells.
func printTable[T result](c *console, heading string, rows []T) error {
	if c.json {
		return printEach(c, rows)
	}
	table := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, heading)
	for _, row := range rows {
		fmt.Fprintln(table, printable(row.text()))
	}
	return table.Flush()
}

func printEach[T result](c *console, results []T) error {
	for _, r := range results {
		if err := c.print(r); err != nil {
			return err
		}
	}
	return nil
}

// printable writes as Go's escapes whatever a terminal would obey rather than show. Tabs stay.
func printable(s string) string {
	return escape(s, func(char string) string { return strings.Trim(strconv.QuoteToASCII(char), `"`) })
}

func escape(s string, spell func(char string) string) string {
	var escaped strings.Builder
	copied := 0
	for i := 0; i < len(s); {
		if ' ' <= s[i] && s[i] <= '~' || s[i] == '\t' {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		if size == 1 || unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			escaped.WriteString(s[copied:i])
			escaped.WriteString(spell(s[i : i+size]))
			copied = i + size
		}
		i += size
	}
	if copied == 0 {
		return s
	}
	return escaped.String() + s[copied:]
}

// counted gives "1 record" or "2 records".
func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
