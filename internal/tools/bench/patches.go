package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/playloop-io/playloop/internal/testing/testcluster"
)

const patchTable = "runner/ansible/python/playloop/warm/patches.py"

// comparePatches leaves out each patch of the warm engine in turn, or those that WITHOUT lists.
// There, a plus joins patches that are left out together.
func comparePatches(ctx context.Context, dir string) {
	names := strings.FieldsFunc(os.Getenv("WITHOUT"), func(r rune) bool { return r == ',' })
	if len(names) == 0 {
		for _, found := range regexp.MustCompile(`Patch\("([\w-]+)"`).FindAllSubmatch(must(os.ReadFile(patchTable)), -1) {
			names = append(names, string(found[1]))
		}
	}
	binary := must(testcluster.Build(testcluster.DropIn, dir))
	for _, s := range subjects() {
		rivals := []*rival{{name: "all patches", binary: binary}}
		for _, name := range names {
			env := []string{"PLAYLOOP_WARM_WITHOUT=" + strings.ReplaceAll(name, "+", ",")}
			rivals = append(rivals, &rival{name: "no " + name, binary: binary, env: env})
		}
		rivals = append(rivals, &rival{name: "all patches again", binary: binary}) // it shows the noise
		takeTurns(ctx, dir, s, rivals)
	}
}

// compareWithEarlier holds this tree's operator against the binary that EARLIER names.
func compareWithEarlier(ctx context.Context, dir string) {
	earlier := os.Getenv("EARLIER")
	if earlier == "" {
		panic("set EARLIER to the path of an operator")
	}
	binary := must(testcluster.Build(testcluster.DropIn, dir))
	for _, s := range subjects() {
		rivals := []*rival{{name: "earlier", binary: must(filepath.Abs(earlier))}, {name: "this tree", binary: binary}}
		s.starts *= 3 // two rivals leave the time
		takeTurns(ctx, dir, s, rivals)
	}
}
