package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/testing/testcluster"
)

const cliffRounds = 7

// A variant is a playbook of the workload, on the warm engine.
type variant struct {
	playbook string
	env      []string
}

// A cliff is a way to write a role that should cost about as much as its base does.
type cliff struct {
	name       string
	base, with variant
}

// cliffs leaves out the cases that need what the project does not hold, unless a variable says where that is.
func cliffs() []cliff {
	shop, listed := variant{playbook: "shop.yml"}, variant{playbook: "listed.yml"}
	all := []cliff{
		{"environment", shop, variant{playbook: "environment.yml"}},
		{"time-zone", shop, variant{playbook: "time-zone.yml"}},
		{"blockinfile", listed, variant{playbook: "blockinfile.yml"}},
		{"crypto", listed, variant{playbook: "crypto.yml"}},
		{"library", listed, variant{playbook: "library.yml"}},
		{"short-names", variant{playbook: "full-names.yml"}, variant{playbook: "short-names.yml"}},
	}
	if path := os.Getenv("UTIL"); path != "" {
		env := []string{"ANSIBLE_COLLECTIONS_PATH=" + must(filepath.Abs(path))}
		all = append(all, cliff{"util", shop, variant{playbook: shop.playbook, env: env}})
	}
	return all
}

// compareCliffs prints the CPU of an edit in each case and in its base. only lists the cases, or is empty for all.
func compareCliffs(ctx context.Context, dir, only string) {
	chosen := cliffs()
	if only != "" {
		names := strings.Split(only, ",")
		chosen = slices.DeleteFunc(chosen, func(c cliff) bool { return !slices.Contains(names, c.name) })
		if len(chosen) != len(names) {
			panic("no such case in " + only + "; util needs UTIL")
		}
	}
	binary := must(testcluster.Build(testcluster.DropIn, dir))
	cluster := must(testcluster.Start(testcluster.Options{}))
	defer cluster.Stop()
	c := must(client.NewWithWatch(cluster.Config, client.Options{}))
	start := func(name string, v variant) *contender {
		watches := filepath.Join(dir, name+".yaml")
		playbook := must(filepath.Abs(filepath.Join(workload, "cliffs", v.playbook)))
		entry := fmt.Appendf(nil, "- {group: test.playloop.io, version: v1, kind: Widget, playbook: %q}", playbook)
		check(os.WriteFile(watches, entry, 0o600))
		env := []string{"KUBECONFIG=" + cluster.Kubeconfig, "ANSIBLE_GATHERING=explicit", "TMPDIR=" + dir}
		args := []string{binary, "run", "--engine=warm", "--watches-file=" + watches}
		return enter(ctx, c, dir, append(env, v.env...), name, args)
	}
	fmt.Printf("\n%-12s %10s %10s %7s %22s\n", "case", "CPU (s)", "base (s)", "ratio", "start-up, base (s)")
	for _, each := range chosen {
		each.measure(ctx, start)
	}
}

func (c cliff) measure(ctx context.Context, start func(string, variant) *contender) {
	base := start(c.name+"-base", c.base)
	defer base.program.Stop(syscall.SIGTERM)
	with := start(c.name, c.with)
	defer with.program.Stop(syscall.SIGTERM)
	startUp, baseStartUp := with.settle(ctx), base.settle(ctx)
	// They take turns, so that a change in the machine's load falls on both alike.
	for round := range cliffRounds {
		for _, each := range []*contender{base, with} {
			banner := fmt.Sprint("banner ", round)
			each.edit(ctx, "one", banner)
			each.await(banner, 1)
		}
	}
	// A clock tick is a twentieth of an edit, so the edits are counted together.
	cpu, baseCPU := (with.settle(ctx)-startUp)/cliffRounds, (base.settle(ctx)-baseStartUp)/cliffRounds
	fmt.Printf("%-12s %10.3f %10.3f %7.2f %16.2f, %.2f\n", c.name, cpu, baseCPU, cpu/baseCPU, startUp, baseStartUp)
}
