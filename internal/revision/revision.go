// Package revision derives a name for the code that a controller runs, from its files.
package revision

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Of returns what a runner's method Revision() string says, or "" if it has none.
func Of(runner any) string {
	if r, ok := runner.(interface{ Revision() string }); ok {
		return r.Revision()
	}
	return ""
}

// Sum returns twelve digits that stand for a list of words.
func Sum(words ...string) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(words, "\x00"))))
}

// Executable stands for the content of the running program.
var Executable = sync.OnceValue(func() string {
	path, _ := os.Executable() // without one, the runner's files are all there is to go by
	return Files(path)
})

// Files stands for the content of a file, or for the names and contents of all that is in a folder, wherever that lies.
// It follows links.
// It leaves out hidden files and what Python and Ansible leave behind, and is "" for what is not there.
func Files(path string) string { return walk(path, nil) }

func walk(path string, parents []os.FileInfo) string {
	info, err := os.Stat(path)
	isParent := func(parent os.FileInfo) bool { return os.SameFile(parent, info) }
	switch {
	case err != nil:
		return ""
	case info.Mode().IsRegular():
		return content(path)
	case !info.IsDir(), slices.ContainsFunc(parents, isParent):
		return ""
	}
	entries, _ := os.ReadDir(path) // what cannot be read, no run uses
	var words []string
	for _, entry := range entries {
		if isLeftOver(entry.Name()) {
			continue
		}
		if sum := walk(filepath.Join(path, entry.Name()), append(parents, info)); sum != "" {
			words = append(words, entry.Name(), sum)
		}
	}
	if words == nil {
		return ""
	}
	return Sum(words...)
}

func isLeftOver(name string) bool {
	return strings.HasPrefix(name, ".") || name == "__pycache__" || strings.HasSuffix(name, ".retry")
}

// content takes a checksum, since a cryptographic hash of an executable would slow each start.
func content(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	size, _ := io.Copy(sum, file) // a part of it is better than nothing
	return fmt.Sprintf("%d %x", size, sum.Sum32())
}
