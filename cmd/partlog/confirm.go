package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
)

// consent is the flag of a command that cannot be undone.
type consent struct {
	Yes bool `short:"y" help:"Do not ask first."`
}

// confirm asks on stderr, and takes only y or yes from standard input.
func (f consent) confirm(ctx context.Context, c *console, question string) error {
	if f.Yes {
		return nil
	}
	fmt.Fprint(c.err, printable(question), " [y/N] ")
	typed := make(chan string, 1)
	go func() {
		lines := bufio.NewScanner(c.in)
		lines.Scan() // no line is no consent
		typed <- strings.ToLower(strings.TrimSpace(lines.Text()))
	}()
	var answer string
	select {
	case answer = <-typed:
	case <-ctx.Done():
	}
	if !c.inTerminal || ctx.Err() != nil { // no Enter was echoed
		fmt.Fprintln(c.err)
	}
	if answer == "y" || answer == "yes" {
		return nil
	}
	return errors.New("nothing was changed; answer y, or give --yes")
}
