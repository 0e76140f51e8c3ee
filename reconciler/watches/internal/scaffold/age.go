package scaffold

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const olderProjects = "see 'Older projects' in Playloop's docs/migrating.md"

var (
	// The image had Ansible 2.9 up to v1.30.
	oldImage = regexp.MustCompile(`(?im)^\s*FROM\s.*/(ansible-operator:v(?:0\.\d+|1\.(?:[12]?\d|30))\b\S*)`)
	// operator_sdk.util imports openshift before 0.5.0.
	oldUtil = regexp.MustCompile(`^(?:(?:==|<=)?\s*v?0\.[0-4]\b|.*<\s*0\.[0-4]\b|.*<\s*0\.5(?:\.0)?$)`)
)

func (p *project) checkAge() {
	for _, file := range []string{"Dockerfile", "build/Dockerfile"} {
		content, _ := os.ReadFile(filepath.Join(p.dir, file))
		if image := oldImage.FindSubmatch(content); image != nil {
			p.advise(file, "%s has Ansible 2.9, and Playloop needs 2.15 or later: %s", image[1], olderProjects)
		}
	}
	for _, file := range []string{"requirements.yml", "requirements.yaml"} {
		// ansible-galaxy reports a file that is malformed.
		found, _ := documents[struct{ Collections []any }](filepath.Join(p.dir, file))
		for _, requirements := range found {
			for _, collection := range requirements.Collections {
				p.checkRequirement(file, collection)
			}
		}
	}
}

func (p *project) checkRequirement(file string, collection any) {
	name, version, _ := strings.Cut(fmt.Sprint(collection), ":")
	if keys, ok := collection.(map[string]any); ok {
		name, version = fmt.Sprint(keys["name"]), fmt.Sprint(keys["version"])
	}
	switch {
	case name == "community.kubernetes":
		p.advise(file, "community.kubernetes has become kubernetes.core: require that; %s", olderProjects)
	case (name == "operator_sdk.util" || strings.Contains(name, "operator-sdk-ansible-util")) &&
		oldUtil.MatchString(version):
		p.advise(file, "operator_sdk.util %s imports the Python package openshift, which today's images lack: "+
			"require 0.5.0; %s", version, olderProjects)
	}
}
