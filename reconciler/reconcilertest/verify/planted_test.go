package verify_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
	"github.com/playloop-io/playloop/runner/command"
)

// plantedFaults has the parts of the three runners. Only the cases that show each fault are run, to save time.
var plantedFaults = []struct {
	part, cases string
	edited      bool
	// finding is the only one, and task the role's.
	finding, task string
}{
	{"name", "create/clean", false, "succeeds: Widget default/w does not succeed", "Make the first"},
	{"password", "rerun/clean", false, "rerun: Secret default/login is changed by a second run: data.password", "Make the password"},
	{"together", "create/kill-after", false, "kill: ConfigMap default/second is missing in the end", "Make the second"},
	{"restart", "edit-1/kill-after", true, "kill: Deployment default/web is not restarted, and goes on with its old configuration", "Restart"},
	{"rescue", "rerun/error", false, "error: Secret default/login has a generated value replaced: data.password", "Make the password"},
	{"key", "edit-1/fresh", true, "edit: ConfigMap default/first keeps a field that the edit has dropped: data.key1", "Configure"},
	{"child", "edit-1/fresh", true, "edit: ConfigMap default/second is left behind by the edit", "Make the second"},
	{"together", "rerun/without-configmap-second", false, "repair: ConfigMap default/second does not come back", "Make the second"},
	{"far", "delete/clean", false, "delete: ClusterRole far outlives its owner", "Grant"},
}

func testPlantedFaults(t *testing.T, run, cleanup runner.Runner, checkTask func(*testing.T, verify.Finding, string)) {
	server := ownServer(t)
	for _, fault := range plantedFaults {
		for _, planted := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s %s planted=%v", fault.part, strings.ReplaceAll(fault.cases, "/", " "), planted), func(t *testing.T) {
				objects := []client.Object{widget(fields{"part": fault.part, "planted": planted, "size": int64(1)})}
				if fault.edited {
					objects = append(objects, widget(fields{"part": fault.part, "planted": planted, "size": int64(2)}))
				}
				var opts reconciler.Options
				if fault.part == "far" {
					opts.Finalizers = finalizer.Chain{finalizer.New("test.io/cleanup", cleanup)}
				}
				report := verifyOn(t, server, run, opts, verify.Options{Objects: objects, Case: "w/" + fault.cases})
				check, _, _ := strings.Cut(fault.finding, ":")
				if !slices.ContainsFunc(report.Samples[0].Checks, func(c verify.Coverage) bool { return string(c.Check) == check && c.Ran > 0 }) {
					t.Errorf("no case of %s has run:\n%s", check, report)
				}
				if !planted {
					expect(t, report)
					return
				}
				expect(t, report, fault.finding)
				checkTask(t, report.Findings[0], fault.task)
			})
		}
	}
}

func TestPlantedFaultsInARole(t *testing.T) {
	tc.NeedsTools(t)
	t.Parallel()
	project, err := ansible.Open(t.Context(), ansible.Config{Dir: "testdata", Env: []string{"ANSIBLE_GATHERING=explicit"}})
	tc.Must(t, err)
	t.Cleanup(project.Close)
	role := project.Role("planted")
	testPlantedFaults(t, role, role.With(ansible.Options{Vars: fields{"cleanup": true}}), func(t *testing.T, f verify.Finding, task string) {
		if !strings.HasSuffix(f.Task.Name, task) || f.Task.File != "roles/planted/tasks/main.yml" || f.Task.Line == 0 {
			t.Errorf("the task is %+v, want %s", f.Task, task)
		}
	})
}

func TestPlantedFaultsInACommand(t *testing.T) {
	tc.NeedsTools(t)
	t.Parallel()
	run := &command.Command{Path: "testdata/planted.sh", Env: []string{"KUBECACHEDIR=" + t.TempDir()}}
	cleanup := &command.Command{Path: run.Path, Env: run.Env, Args: []string{"cleanup"}}
	testPlantedFaults(t, run, cleanup, func(*testing.T, verify.Finding, string) {})
}

func TestPlantedFaultsInGo(t *testing.T) {
	tc.NeedsTools(t)
	t.Parallel()
	testPlantedFaults(t, inGo(planted), inGo(planted), func(t *testing.T, f verify.Finding, _ string) {
		if f.Check != verify.Succeeds && (!strings.HasSuffix(f.Task.File, "_test.go") || f.Task.Line == 0) {
			t.Errorf("the caller is %+v", f.Task)
		}
	})
}

// planted has a fault in each part if spec.planted is true, and is sound otherwise.
func planted(r *run) error {
	isPlanted, size := r.spec["planted"] == true, fmt.Sprint(r.spec["size"])
	switch part := r.spec["part"]; part {
	case "name":
		if isPlanted {
			return r.configMap("Not Valid", nil)
		}
		return r.configMap("first", nil)
	case "password", "rescue":
		old, err := r.get("Secret", "login")
		if err != nil && !isPlanted || old != nil && (!isPlanted || part == "rescue") {
			return err
		}
		return r.secret("login", "hunter"+rand.Text())
	case "together":
		old, err := r.get("ConfigMap", "first")
		if err != nil || old != nil && isPlanted {
			return err
		}
		return r.all(func() error { return r.configMap("first", nil) }, func() error { return r.configMap("second", nil) })
	case "restart":
		return plantedRestart(r, isPlanted, size)
	case "key":
		if !isPlanted {
			return r.configMap("first", fields{"key" + size: "set"})
		}
		merged := &corev1.ConfigMap{ObjectMeta: named("first"), Data: map[string]string{"key" + size: "set"}}
		return r.all(func() error { return r.configMap("first", nil) }, func() error { return r.Patch(r.ctx, merged, client.Merge) })
	case "child":
		if size == "1" {
			return r.configMap("second", nil)
		} else if !isPlanted {
			return client.IgnoreNotFound(r.Delete(r.ctx, &corev1.ConfigMap{ObjectMeta: named("second")}))
		}
	case "far":
		far := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "far"}}
		if r.request.Finalizer == "" {
			return client.IgnoreAlreadyExists(r.Create(r.ctx, far))
		} else if !isPlanted {
			return client.IgnoreNotFound(r.Delete(r.ctx, far))
		}
	}
	return nil
}

func plantedRestart(r *run, isPlanted bool, size string) error {
	old, err := r.get("ConfigMap", "first")
	if err != nil {
		return err
	}
	if err := r.configMap("first", fields{"size": size}); err != nil {
		return err
	}
	if !isPlanted {
		return r.deployment("web", 1, size)
	}
	if err := r.deployment("web", 1, ""); err != nil || old != nil && old.Object["data"].(fields)["size"] == size {
		return err
	}
	var pods corev1.PodList
	if err := r.List(r.ctx, &pods, client.InNamespace("default")); err != nil {
		return err
	}
	return r.Delete(r.ctx, &pods.Items[0])
}
