package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func measured(u unit, targets []target, rows ...row) result {
	return result{workload{name: "W", about: "a <b> & c", unit: u, targets: targets}, rows}
}

func sampled(c contender, samples ...float64) row { return row{contender: c, samples: samples} }

func TestVerdictsCompareMediansWithTheRightRival(t *testing.T) {
	targets := []target{{2, bestPeer}, {0.6, raw.name}, {1, jetStream.name}}
	rows := []row{sampled(raw, 16), sampled(tidwall, 4, 3, 99), sampled(pebbleDB, 2), sampled(underTest, 7, 9)}
	got := verdictsText(judgeAll([]result{measured(thousandsASecond, targets, rows...), measured(microseconds, targets, rows...)}))
	want := `W 2.000x tidwall target 2x, met
		W 0.500x raw target 0.6x, SHORT
		W 0.250x pebble target 2x, SHORT
		W 2.000x raw target 0.6x, met`
	if !slices.Equal(strings.Fields(got), strings.Fields(want)) {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestALatencyTargetComparesTheSlowCalls(t *testing.T) {
	rival, ours := sampled(pebbleDB, 1), sampled(underTest, 3)
	rival.steady, ours.steady = &steadiness{p999: 10}, &steadiness{p999: 20}
	got := judgeAll([]result{measured(thousandsASecond, []target{{1, pebbleDB.name}, {1, pebbleDB.name + atP999}}, rival, ours)})
	if len(got) != 2 || got[0].ratio != 3 || got[1].ratio != 0.5 {
		t.Errorf("got\n%swant 3x by rate and 0.5x by latency", verdictsText(got))
	}
}

func TestOnlyAPeerThatDecidesNothingSitsOut(t *testing.T) {
	res := measured(thousandsASecond, []target{{5, jetStream.name}},
		sampled(pebbleDB, 100), sampled(tidwall, 40), sampled(raftWAL, 30), sampled(jetStream, 1), sampled(raw, 1), sampled(underTest, 1))
	for _, r := range res.rows {
		if got := res.outclassed(r); got != (r.name == raftWAL.name) {
			t.Errorf("%s sits out: %v", r.name, got)
		}
	}
}

func TestTheChartAndTheTablesShowEachVerdict(t *testing.T) {
	results := []result{measured(thousandsASecond, []target{{2, bestPeer}, {0.6, raw.name}}, sampled(raw, 60), sampled(tidwall, 4), sampled(underTest, 30))}
	var svg struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(chart(judgeAll(results))), &svg); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"a <b> & c", "vs tidwall", "7.5×", "vs raw"} {
		if !slices.Contains(svg.Texts, want) {
			t.Errorf("the chart lacks %q: %q", want, svg.Texts)
		}
	}
	if got, want := markdown(results), "; 0.5× raw (0.6×, SHORT) |\n"; !strings.Contains(got, want) {
		t.Errorf("the tables lack %q:\n%s", want, got)
	}
}

func TestTablesReplaceOnlyTheirPlaceInAPage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	page := func(tables string) string { return "above\n" + tablesBegin + tables + tablesEnd + "below\n" }
	for _, step := range [][2]string{{"a\n", "a\n"}, {page("b\n"), page("b\n")}, {"c\n", page("c\n\n")}} {
		err := writeMarkdown(path, step[0])
		if got, _ := os.ReadFile(path); err != nil || string(got) != step[1] {
			t.Errorf("got %q, %v, want %q", got, err, step[1])
		}
	}
}

func TestFlagsMayFollowWorkloads(t *testing.T) {
	o, err := parseOptions([]string{"-rounds", "2", "W2", "-only", "partlog,tidwall", "W8"})
	if err != nil || o.rounds != 2 || len(o.workloads) != 2 || len(o.workloads[0].contenders) != 2 || len(o.workloads[1].contenders) != 1 {
		t.Errorf("got %+v, %v", o, err)
	}
	for _, args := range [][]string{{"W0"}, {"W2", "-only", "nobody"}, {"W2", "-rounds", "0"}, {"W10", "-scale", "0"}} {
		if _, err := parseOptions(args); err == nil {
			t.Errorf("%q is accepted", args)
		}
	}
}

func TestLatenciesAreRanked(t *testing.T) {
	var latencies []time.Duration
	for d := time.Duration(2000); d > 0; d-- {
		latencies = append(latencies, d)
	}
	if got, want := summarize(latencies), (steadiness{p50: 1000, p99: 1980, p999: 1998, longest: 2000}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// replay is an engine that holds the records with these numbers. A negative one has the wrong value.
type replay struct {
	engine
	data    dataset
	numbers []int
}

func (r replay) Scan(visit visitor) error {
	for _, n := range r.numbers {
		if !visit(keyOf(max(n, -n)%steadyKeys), r.data.value(max(n, 0))) {
			break
		}
	}
	return nil
}

func TestChecksCatchLostAndDamagedRecords(t *testing.T) {
	data := newDataset(100)
	for _, c := range []struct {
		numbers             []int
		whole, tail, newest bool
	}{
		{[]int{0, 1, 2, 3}, true, true, true},
		{[]int{2, 3}, false, true, false},
		{[]int{3}, false, false, false},
		{nil, false, false, false},
		{[]int{0, 1, 2}, false, false, false},
		{[]int{0, 2, 1, 3}, false, false, true},
		{[]int{0, 1, -2, 3}, false, false, false},
		{[]int{0, 1, 2, 3, -2}, false, false, false},
		{[]int{0, 1, 2, 3, 4}, false, false, false},
	} {
		e := replay{data: data, numbers: c.numbers}
		got := []bool{data.verify(e, 4, true) == nil, verifyTail(e, data, 4, 4) == nil, verifyNewestValues(e, data, 4) == nil}
		if want := []bool{c.whole, c.tail, c.newest}; !slices.Equal(got, want) {
			t.Errorf("records %v pass %v, want %v", c.numbers, got, want)
		}
	}
}
