package main

import (
	"testing"
	"time"
)

func TestEveryBankKeepsItsBalances(t *testing.T) {
	w := transferWorkload()
	w.prepare = transferring(500, 50*time.Millisecond)
	if rows, err := measure(w, 1); err != nil || len(rows) != 3 {
		t.Fatalf("got %+v, %v", rows, err)
	}
}
