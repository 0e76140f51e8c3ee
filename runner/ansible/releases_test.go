package ansible

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func quote(t *testing.T, file, pattern string) (words []string) {
	t.Helper()
	content, err := os.ReadFile("../../" + file)
	tc.Must(t, err)
	for _, found := range regexp.MustCompile(pattern).FindAllSubmatch(content, -1) {
		words = append(words, strings.Fields(string(found[1]))...)
	}
	if len(words) == 0 {
		t.Fatalf("%s has no %s", file, pattern)
	}
	return words
}

func TestTheImageAndTheQuickSelfCheckAreForReleasesOfTheMatrix(t *testing.T) {
	matrix := quote(t, "Makefile", `(?m)^(?:OLD_CORE|MORE_CORES) := (.*)`)
	if image := quote(t, "examples/ansible-operator/Dockerfile", `ARG ANSIBLE_CORE=(.*)`); !slices.Contains(matrix, image[0]) {
		t.Errorf("the image has ansible-core %s, and the matrix %s", image, matrix)
	}
	// The default tools have the release that the example's image has.
	matrix = append(matrix, quote(t, "examples/website/Dockerfile", `ansible-core==(\S+)`)...)
	for _, release := range testedReleases {
		if !slices.ContainsFunc(matrix, func(version string) bool { return strings.HasPrefix(version, release) }) {
			t.Errorf("%s counts as tested, and the matrix has %s", release, matrix)
		}
	}
}
