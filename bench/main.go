// Bench measures partlog, its peers and bare system calls on the same workloads. See README.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

func main() {
	met, err := run(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if !met {
		os.Exit(1)
	}
}

type options struct {
	workloads                   []workload
	rounds                      int
	cpuProfile, chart, markdown string
}

func run(args []string) (allMet bool, err error) {
	o, err := parseOptions(args)
	if err != nil {
		return false, err
	}
	if o.cpuProfile != "" {
		stop, startErr := startProfile(o.cpuProfile)
		if startErr != nil {
			return false, startErr
		}
		defer func() { err = errors.Join(err, stop()) }()
	}

	// A workload that fails costs only its own result.
	var results []result
	for _, w := range o.workloads {
		start := time.Now()
		rows, measureErr := measure(w, o.rounds)
		if measureErr != nil {
			fmt.Printf("%s failed\n", w.name)
			err = errors.Join(err, fmt.Errorf("%s: %w", w.name, measureErr))
			continue
		}
		results = append(results, result{w, rows})
		fmt.Print(results[len(results)-1].text(time.Since(start)))
	}

	verdicts := judgeAll(results)
	fmt.Print(verdictsText(verdicts))
	if o.chart != "" {
		err = errors.Join(err, os.WriteFile(o.chart, []byte(chart(verdicts)), 0o644))
	}
	if o.markdown != "" {
		err = errors.Join(err, writeMarkdown(o.markdown, markdown(results)))
	}
	return !slices.ContainsFunc(verdicts, verdict.short), err
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.IntVar(&o.rounds, "rounds", 5, "measure each contender `N` times")
	only := flags.String("only", "", "run only these comma-separated `contenders`, such as partlog,raw")
	steadyMiB := flags.Int("steady", 5<<10, "write this many `MiB` in W11, and two fifths as many in W11c")
	scale := flags.Float64("scale", 1, "shorten the rounds of W10 and its variants to this `share`, such as 0.1")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of the run to `FILE`")
	flags.StringVar(&o.chart, "chart", "", "draw the ratios against their targets as SVG in `FILE`")
	flags.StringVar(&o.markdown, "markdown", "", "write the results as Markdown tables to `FILE`")
	flags.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: go run . [flags] all | WORKLOAD...")
		for _, w := range workloads(0, 1) {
			fmt.Fprintf(os.Stderr, "  %-5s %s\n", w.name, w.about)
		}
		flags.PrintDefaults()
	}

	var names []string
	for len(args) > 0 { // flags may follow names
		if err := flags.Parse(args); err != nil {
			return o, err
		}
		if args = flags.Args(); len(args) > 0 {
			names, args = append(names, args[0]), args[1:]
		}
	}
	switch {
	case len(names) == 0:
		flags.Usage()
		return o, errors.New("name a workload")
	case o.rounds < 1 || *steadyMiB < 1:
		return o, errors.New("-rounds and -steady must be at least 1")
	case !(*scale > 0 && *scale <= 1):
		return o, errors.New("-scale must be above 0 and at most 1")
	}
	if o.workloads, err = choose(workloads(int64(*steadyMiB)<<20, *scale), names); err != nil || *only == "" {
		return o, err
	}
	o.workloads, err = narrow(o.workloads, strings.Split(*only, ","))
	return o, err
}

func choose(all []workload, names []string) ([]workload, error) {
	var chosen []workload
	for _, name := range names {
		switch i := slices.IndexFunc(all, func(w workload) bool { return w.name == name }); {
		case i >= 0:
			chosen = append(chosen, all[i])
		case name == "all":
			chosen = append(chosen, all...)
		default:
			return nil, fmt.Errorf("no workload %q: run without arguments for the list", name)
		}
	}
	return chosen, nil
}

// narrow keeps only the named contenders, and the workloads that have one.
func narrow(all []workload, names []string) ([]workload, error) {
	var narrowed []workload
	found := map[string]bool{}
	for _, w := range all {
		w.contenders = slices.DeleteFunc(slices.Clone(w.contenders), func(c contender) bool { return !slices.Contains(names, c.name) })
		for _, c := range w.contenders {
			found[c.name] = true
		}
		if len(w.contenders) > 0 {
			narrowed = append(narrowed, w)
		}
	}
	for _, name := range names {
		if !found[name] {
			return nil, fmt.Errorf("-only: no chosen workload has a contender %q", name)
		}
	}
	return narrowed, nil
}

func startProfile(path string) (stop func() error, err error) {
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return f.Close()
	}, nil
}
