package main

import (
	"fmt"
	"reflect"
	"strconv"

	"github.com/alecthomas/kong"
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
