package ansible

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/playloop-io/playloop/internal/revision"
)

// projectParts are what Ansible looks for beside a playbook.
// The rest of a project's folder may be anything, such as a home.
var projectParts = []string{
	"ansible.cfg", "roles", "playbooks", "tasks", "handlers", "vars", "group_vars", "host_vars", "templates", "files",
	"library", "module_utils", "action_plugins", "filter_plugins", "lookup_plugins", "test_plugins", "collections",
}

// Revision stands for the play as it is now: the project's roles, playbooks and plugins, the roles on the roles path,
// the versions of the installed collections, and the play's Vars and tags. It does not depend on where they lie.
func (p *Play) Revision() string {
	found, err := p.locate()
	if err != nil { // Validate says so
		return ""
	}
	options, _ := json.Marshal([]any{p.options.Vars, p.options.Tags, p.options.SkipTags}) // Validate has checked them
	words := []string{string(options)}
	for _, path := range p.project.pathsOf(found) {
		if sum := revision.Files(path); sum != "" {
			words = append(words, filepath.Base(path), sum)
		}
	}
	return revision.Sum(words...)
}

func (p *Project) pathsOf(play source) []string {
	paths := slices.Clone(p.ansible.RolesPath)
	folders := []string{p.dir}
	if play.playbook == "" {
		paths = append(paths, play.roleDir)
	} else {
		folders = append(folders, filepath.Dir(play.playbook))
		paths = append(append(paths, play.playbook), yamlBeside(play.playbook)...)
	}
	for _, folder := range slices.Compact(folders) {
		for _, part := range projectParts {
			paths = append(paths, filepath.Join(folder, part))
		}
	}
	for _, root := range p.ansible.CollectionsPath {
		paths = append(paths, matching(root, "ansible_collections/*/*/MANIFEST.json")...)
	}
	return paths
}

// yamlBeside returns what a playbook may import. A watches file only says how it is run.
func yamlBeside(playbook string) []string {
	return slices.DeleteFunc(matching(filepath.Dir(playbook), "*.y*ml"), func(path string) bool {
		return strings.HasPrefix(filepath.Base(path), "watches")
	})
}

// matching takes the folder's name as it is, and not as a pattern.
func matching(folder, pattern string) (paths []string) {
	names, _ := fs.Glob(os.DirFS(folder), pattern) // the pattern is valid
	for _, name := range names {
		paths = append(paths, filepath.Join(folder, name))
	}
	return paths
}
