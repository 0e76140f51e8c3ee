package test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	appsv1 "k8s.io/api/apps/v1"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

// Where Operator SDK's scaffold has things.
const (
	samplesFolder = "config/samples"
	crdFolder     = "config/crd"
	rbacFolder    = "config/rbac"
	managerFile   = "config/manager/manager.yaml"

	defaultSettings = "playloop-test.yaml"
)

// settings is the project's file for this command.
type settings struct {
	Exec   []verify.Answer     `json:"exec"`
	Accept []verify.Acceptance `json:"accept"`
}

// deployment is what matters here of the way in which the operator is deployed.
type deployment struct {
	env          []string
	electsLeader bool
}

// readProject fills the options from the project's folder.
func (c *command) readProject() (deployment, error) {
	if !exists(c.WatchesFile) {
		return deployment{}, fmt.Errorf(
			"there is no %s: run test in a project's folder, or set --watches-file",
			c.WatchesFile,
		)
	}
	if len(c.options.Files) == 0 {
		if !exists(samplesFolder) {
			return deployment{}, fmt.Errorf("there is no %s: put an object there, or name a file with -f", samplesFolder)
		}
		c.options.Files = []string{samplesFolder}
	}
	if len(c.options.CRDs) == 0 && exists(crdFolder) {
		c.options.CRDs = []string{crdFolder}
	}
	if exists(rbacFolder) {
		c.options.RBAC = []string{rbacFolder}
	}
	if exists(c.settingsFile) || c.set.Changed("settings") {
		given, err := readSettings(c.settingsFile)
		if err != nil {
			return deployment{}, err
		}
		c.options.Exec, c.options.Accept = given.Exec, given.Accept
	}
	return readDeployment(managerFile), nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// readText takes UTF-8 and UTF-16, with or without a byte order mark.
func readText(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return content, err
}

func readSettings(path string) (s settings, err error) {
	content, err := readText(path)
	if err != nil {
		return s, err
	}
	if err := yaml.UnmarshalStrict(content, &s); err != nil {
		return s, fmt.Errorf("%s takes the lists exec (command, stdout, stderr, exitCode) "+
			"and accept (check, object, field, reason): %w", path, err)
	}
	return s, nil
}

var leaderFlag = regexp.MustCompile(`^--(leader-elect|enable-leader-election)(=true)?$`)

// readDeployment returns what it can: the file is optional, and may have placeholders for some other tool.
// Roles take images and the like from the environment. A variable that is set already wins, and so does this
// machine over a path in the image.
func readDeployment(path string) (d deployment) {
	content, _ := readText(path)
	decoder := kubeyaml.NewYAMLOrJSONDecoder(bytes.NewReader(content), 4096)
	for {
		var manifest appsv1.Deployment
		if err := decoder.Decode(&manifest); err != nil {
			return d
		}
		for _, container := range manifest.Spec.Template.Spec.Containers {
			words := slices.Concat(container.Command, container.Args)
			d.electsLeader = d.electsLeader || slices.ContainsFunc(words, leaderFlag.MatchString)
			for _, variable := range container.Env {
				_, isSet := os.LookupEnv(variable.Name)
				if !isSet && variable.Value != "" && !strings.HasPrefix(variable.Value, "/") {
					d.env = append(d.env, variable.Name+"="+variable.Value)
				}
			}
		}
	}
}
