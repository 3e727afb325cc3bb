// Package bench_test measures what docs/performance.md reports. Run it with make
// bench. It prints figures beside their targets, and never fails on one.
//
// Clients are separate processes, and the contenders take turns for 9 rounds, or 3 to 5 where
// one takes seconds. A multiple is the median of the rounds' ratios. Memory is the
// proportional set size of supervisor and worker.
package bench_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

var samples = flag.Int("samples", 9, "how often each figure is measured")

const loadProgram = Bin + "/test/load"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && servers[os.Args[1]] != nil {
		fmt.Fprintln(os.Stderr, servers[os.Args[1]](os.Args[2], os.Args[3]))
		os.Exit(1)
	}
	os.Exit(Main(m))
}

// seconds reads what a client printed.
func seconds(e *Env, printed string) float64 {
	s, err := strconv.ParseFloat(strings.TrimSpace(printed), 64)
	e.Must(err)
	return s
}

// load runs tests/programs/load.c, and returns the seconds that a round took.
func load(e *Env, kind string, bytes int, rounds any) float64 {
	return seconds(e, e.Run(loadProgram, kind, strconv.Itoa(bytes), fmt.Sprint(rounds)))
}

func timed(fn func()) float64 {
	start := time.Now()
	fn()
	return time.Since(start).Seconds()
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

func median(values []float64) float64 { return quantile(values, 0.5) }

// span prints seconds to three digits.
func span(s float64) string {
	for _, unit := range []string{"s", "ms", "µs"} {
		if s >= 0.9995 {
			return fmt.Sprintf("%.3g %s", s, unit)
		}
		s *= 1000
	}
	return fmt.Sprintf("%.0f ns", s)
}

// interleave calls each function in turn, n times over, and returns the results by function.
func interleave(n int, fns ...func() float64) [][]float64 {
	results := make([][]float64, len(fns))
	for round := range n {
		for i := range fns {
			i = (i + round) % len(fns) // so that none always follows the same other
			results[i] = append(results[i], fns[i]())
		}
	}
	return results
}

// ratio gives the median of values over base, round by round, and its quartiles.
func ratio(values, base []float64) string {
	ratios := make([]float64, len(values))
	for i := range ratios {
		ratios[i] = values[i] / base[i]
	}
	format := "%.2f (%.2f-%.2f)"
	if median(ratios) >= 3 {
		format = "%.1f (%.1f-%.1f)"
	}
	return fmt.Sprintf(format, median(ratios), quantile(ratios, 0.25), quantile(ratios, 0.75))
}

// heading starts a Markdown table.
func heading(columns ...any) {
	fmt.Println()
	row(columns...)
	fmt.Println(strings.Repeat("|---", len(columns)) + "|")
}

func row(cells ...any) {
	for _, cell := range cells {
		fmt.Print("| ", cell, " ")
	}
	fmt.Println("|")
}

// sum adds up the numbers after label in a /proc file of each process.
func sum(e *Env, file, label string, pids ...int) (total int) {
	for _, pid := range pids {
		text := e.Sh("cat " + proc.Path(pid, file))
		for _, m := range regexp.MustCompile(`(?m)^`+label+`\s*(\d+)`).FindAllStringSubmatch(text, -1) {
			n, _ := strconv.Atoi(m[1])
			total += n
		}
	}
	return total
}

// memory returns the bytes that processes take, with shared pages counted once.
func memory(e *Env, pids ...int) int { return sum(e, "smaps_rollup", "Pss:", pids...) << 10 }

func mib(bytes int) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

func daemon(e *Env) []int {
	s := e.Status()
	return []int{s.SupervisorPID, s.WorkerPID}
}
