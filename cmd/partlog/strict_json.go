package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// The functions here take JSON that is known to be valid, and refuse what json.Unmarshal would pass over in silence.

type fields map[string]json.Unmarshaler

// parseObject refuses a field that is unknown, repeated or missing.
func parseObject(text []byte, required string, into fields) error {
	if text = bytes.TrimSpace(text); text[0] != '{' {
		return fmt.Errorf("%.40s is not an object with a %q", text, required)
	}
	seen := make([]string, 0, 8)
	for key, value := range members(text) {
		name, err := unquote(key)
		switch {
		case err != nil:
			return err
		case into[name] == nil:
			return fmt.Errorf("unknown field %.40q", name)
		case slices.Contains(seen, name):
			return fmt.Errorf("%q is there twice", name)
		}
		if err := into[name].UnmarshalJSON(value); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
		seen = append(seen, name)
	}
	if !slices.Contains(seen, required) {
		return fmt.Errorf("%q is missing", required)
	}
	return nil
}

// members yields an object's quoted names and their values. Other JSON has none.
func members(text []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest, more := bytes.CutPrefix(bytes.TrimSpace(text), []byte("{")); more; {
			var name, value []byte
			name, rest = cutValue(rest)
			value, rest = cutValue(rest)
			more = len(name) > 0 && yield(name, value)
		}
	}
}

// cutValue splits an object's text around the colon, comma or brace that ends its next name or value. A json.Decoder
// could too, but would take most of produce's time.
func cutValue(text []byte) (value, rest []byte) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case depth == 0 && (c == ':' || c == ',' || c == '}'):
			return bytes.TrimSpace(text[:i]), text[i+1:]
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return nil, nil
}

// stringEscape matches each escape in a string, and captures half a surrogate pair that stands alone.
var stringEscape = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

// unquote refuses an escape that is no character, and keeps bytes that are not UTF-8.
func unquote(text []byte) (string, error) {
	if !bytes.ContainsRune(text, '\\') {
		return string(text[1 : len(text)-1]), nil
	}
	if !utf8.Valid(text) {
		return unquoteAroundBytes(text[1 : len(text)-1])
	}
	var s string
	if err := json.Unmarshal(text, &s); err != nil || !strings.Contains(s, "\ufffd") {
		return s, err
	}
	for _, escape := range stringEscape.FindAllSubmatch(text, -1) {
		if escape[1] != nil {
			return "", fmt.Errorf("%s is half a character", escape[1])
		}
	}
	return s, nil
}

// unquoteAroundBytes unquotes each run of UTF-8 by itself, since package json would replace the bytes between them.
func unquoteAroundBytes(inside []byte) (string, error) {
	var all strings.Builder
	for len(inside) > 0 {
		valid := bytes.IndexRune(inside, utf8.RuneError) // this finds U+FFFD too, which is copied as well
		if valid < 0 {
			valid = len(inside)
		}
		run, err := unquote(fmt.Appendf(nil, `"%s"`, inside[:valid]))
		if err != nil {
			return "", err
		}
		_, size := utf8.DecodeRune(inside[valid:])
		all.WriteString(run)
		all.Write(inside[valid : valid+size])
		inside = inside[valid+size:]
	}
	return all.String(), nil
}
