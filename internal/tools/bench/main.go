// Command bench measures Playloop against a real API server. Start it with make bench or make bench-load.
// docs/performance.md has the method.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/playloop-io/playloop/internal/testing/testcluster"
)

func main() {
	ctrl.SetLogger(logr.Discard())
	ctx, args := ctrl.SetupSignalHandler(), append(os.Args[1:], "", "")
	dir := must(os.MkdirTemp("", "playloop-bench-"))
	defer os.RemoveAll(dir)
	switch args[0] {
	case "engines":
		compareEngines(ctx, dir, args[1])
	case "cliffs":
		compareCliffs(ctx, dir, args[1])
	case "patches":
		comparePatches(ctx, dir)
	case "earlier":
		compareWithEarlier(ctx, dir)
	case "load":
		compareLoad(ctx, dir)
		measureWatchMemory(ctx, dir)
	case "operator":
		runOperator(ctx, args[1])
	default:
		fmt.Println("usage: bench engines [OTHER-OPERATOR] | cliffs [CASE,...] | patches | earlier | load")
	}
}

// must panics, so that deferred calls stop what was started.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func until(ctx context.Context, every time.Duration, done func() bool) {
	check(
		wait.PollUntilContextTimeout(
			ctx, every, 30*time.Minute, true, func(context.Context) (bool, error) { return done(), nil },
		),
	)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// cpuSeconds counts a process and all that it has started.
func cpuSeconds(pid int) (seconds float64) {
	for _, p := range testcluster.Tree(pid) {
		seconds += float64(p.Ticks) / 100
	}
	return seconds
}

// treeMiB is the proportional set size of a process and its descendants.
func treeMiB(pid int) (total float64) {
	for _, p := range testcluster.Tree(pid) {
		total += procMiB(p.PID, "smaps_rollup", "Pss:")
	}
	return total
}

func procMiB(pid int, file, field string) float64 {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file)) // it may have ended
	_, rest, _ := strings.Cut(string(content), field)
	kib, _ := strconv.ParseFloat(append(strings.Fields(rest), "0")[0], 64)
	return kib / 1024
}
