package verify_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
	"github.com/playloop-io/playloop/runner"
)

func edited() []client.Object {
	return []client.Object{widget(fields{"size": int64(1)}), widget(fields{"size": int64(2)})}
}

// Every case runs here, on a runner that is sound and full of what differs from one life to the next.
func TestNoFalseAlarm(t *testing.T) {
	var runs atomic.Int64
	work := func(r *run) error {
		r.result.Status = fields{"runs": runs.Add(1), "at": time.Now().Format(time.RFC3339)}
		password, err := r.password("login", "hunter"+rand.Text())
		if err != nil {
			return err
		}
		var made corev1.ConfigMapList
		if err := r.List(r.ctx, &made, client.InNamespace("default"), client.HasLabels{"made"}); err != nil {
			return err
		}
		if len(made.Items) == 0 {
			once := metav1.ObjectMeta{Namespace: "default", GenerateName: "made-", Labels: map[string]string{"made": ""}}
			if err := r.Create(r.ctx, &corev1.ConfigMap{ObjectMeta: once, Data: map[string]string{"at": time.Now().Format(time.RFC3339)}}); err != nil {
				return err
			}
		}
		if r.spec["size"] == int64(1) { // pruning keeps the Secret, and takes the ConfigMap
			if err := r.all(func() error { return r.secret("old", "fixed") }, func() error { return r.configMap("old", nil) }); err != nil {
				return err
			}
		}
		return r.deployment("web", 1, fmt.Sprint(password, r.spec["size"]))
	}
	own := reconciler.Options{Children: reconciler.Children{Prune: true, Wait: true}}
	report := verifyOn(t, sharedServer(t), inGo(work), own, verify.Options{Objects: edited()})
	expect(t, report)
	tc.Equal(t, report.Notes, nil)
	for _, c := range report.Samples[0].Checks {
		if c.Ran == 0 || c.Ran != c.Planned {
			t.Errorf("not all have run: %+v", c)
		}
	}
}

func TestFurtherFaults(t *testing.T) {
	var toss atomic.Int64
	for name, c := range map[string]struct {
		cases string
		work  func(*run) error
		want  []string
	}{
		"a value that the clean runs share by chance": {"create/kill-after", func(r *run) error {
			if old, err := r.get("ConfigMap", "first"); err != nil || old != nil {
				return err
			}
			return r.configMap("first", fields{"v": fmt.Sprint(max(2, toss.Add(1)))})
		}, nil},
		"an error that the next run mends": {"create/error", func(r *run) error {
			_ = r.configMap("first", nil)
			return nil
		}, nil},
		"two passwords that must agree": {"create/kill-after", func(r *run) error {
			password := "hunter" + rand.Text()
			if _, err := r.password("client", password); err != nil {
				return err
			}
			_, err := r.password("server", password)
			return err
		}, []string{"kill: Secret default/server is different in the end: data.password"}},
		"a password that is replaced until all is there": {"create/kill-after", func(r *run) error {
			if old, err := r.get("ConfigMap", "first"); err != nil || old != nil {
				return err
			}
			return r.all(func() error { return r.secret("login", "hunter"+rand.Text()) }, func() error { return r.configMap("first", nil) })
		}, []string{"kill: Secret default/login has a generated value replaced: data.password"}},
		"a password outside a Secret": {"rerun/clean", func(r *run) error {
			return r.configMap("first", fields{"url": "db://hunter" + rand.Text()})
		}, []string{"rerun: ConfigMap default/first is changed by a second run: data.url"}},
		"the time of each run": {"rerun/clean", func(r *run) error {
			return r.configMap("first", fields{"at": time.Now().Format(time.RFC3339)})
		}, []string{"rerun: ConfigMap default/first is changed by a second run: data.at"}},
		"one more with each run": {"create", func(r *run) error {
			return r.Create(r.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "more-"}})
		}, nil}, // it is reported once, by the check of the second run
		"tasks that disagree": {"rerun/clean", func(r *run) error {
			return errors.Join(r.configMap("first", fields{"v": "a"}), r.configMap("first", fields{"v": "b"}))
		}, []string{"rerun: ConfigMap default/first is changed and changed back by a second run: data.v"}},
		"an outage after an error": {"rerun/error", func(r *run) error {
			if r.configMap("first", nil) != nil {
				return errors.Join(errors.New("failed"), r.deployment("web", 0, ""))
			}
			return r.deployment("web", 1, "")
		}, []string{"error: Deployment default/web has all its Pods replaced"}},
		"a terminal error": {"create/error", func(r *run) error {
			if err := r.configMap("first", nil); err != nil {
				return reconcile.TerminalError(err)
			}
			return nil
		}, []string{"error: Widget default/w is stalled for good"}},
		"a create that cannot be repeated": {"create/kill-after", func(r *run) error {
			if old, err := r.get("ConfigMap", "second"); err != nil || old != nil {
				return err
			}
			return r.all(func() error { return r.Create(r.ctx, &corev1.ConfigMap{ObjectMeta: named("first")}) }, func() error { return r.configMap("second", nil) })
		}, []string{"kill: Widget default/w never succeeds again"}},
		"a finalizer with no cleanup": {"delete/clean", func(r *run) error {
			r.request.Object.SetFinalizers([]string{"test.io/own"})
			return r.Update(r.ctx, r.request.Object)
		}, []string{"delete: Widget default/w never goes"}},
		"a run that hangs": {"create/clean", func(r *run) error {
			<-r.ctx.Done()
			return r.ctx.Err()
		}, []string{"succeeds: Widget default/w does not succeed"}},
	} {
		t.Run(name, func(t *testing.T) {
			opts := verify.Options{Case: "w/" + c.cases}
			if name == "a run that hangs" {
				opts.RunTimeout = 100 * time.Millisecond
			}
			expect(t, verifyOn(t, sharedServer(t), inGo(c.work), reconciler.Options{}, opts), c.want...)
		})
	}
}

func TestAnObjectThatRunsOnce(t *testing.T) {
	own := reconciler.Options{Triggers: reconciler.Triggers{Once: true}, Children: reconciler.Children{Prune: true, Wait: true}}
	backup := func(suffix func() string) runner.Runner {
		return inGo(func(r *run) error {
			template := podTemplate("backup", "")
			template["spec"].(fields)["restartPolicy"] = "Never"
			return r.apply(object("batch/v1", "Job", "backup-"+suffix(), fields{"spec": fields{"template": template}}))
		})
	}
	report := verifyOn(t, sharedServer(t), backup(func() string { return "w" }), own, verify.Options{Objects: edited()})
	expect(t, report)
	tc.Contains(t, report, "ok    kill      2 cases", "-     rerun     the object runs only once")
	report = verifyOn(t, sharedServer(t), backup(func() string { return strings.ToLower(rand.Text()) }), own, verify.Options{})
	expect(t, report, "kill: Job default/backup-* (2) is one too many in the end")
}

// The runs of a child that is of a watched kind come at a time of their own. What they make must be there each time.
func TestAChildWithAReconcilerOfItsOwn(t *testing.T) {
	setup := func(mgr manager.Manager) error {
		outer := inGo(func(r *run) error { return r.apply(tc.Object("Gadget", "", "g", fields{"a": "b"})) })
		inner := inGo(func(r *run) error {
			time.Sleep(50 * time.Millisecond) // to be later than the other's end
			return r.configMap("inner", nil)
		})
		return errors.Join(
			reconciler.Register(mgr, tc.Widget("", "", nil), outer, reconciler.Options{}),
			reconciler.Register(mgr, tc.Object("Gadget", "", "", nil), inner, reconciler.Options{}))
	}
	report, err := verify.Run(t.Context(), []verify.Server{sharedServer(t)}, setup, verify.Options{Objects: edited()[:1]})
	tc.Must(t, err)
	expect(t, report, "delete: Gadget g outlives its owner") // and its own child is no second finding
	tc.Equal(t, report.Notes, nil)
}

func TestAllIsPutBack(t *testing.T) {
	c := shared.Get(t).Client(t)
	theirs := &corev1.ConfigMap{ObjectMeta: named("theirs"), Data: map[string]string{"v": "old"}}
	older := tc.Widget("default", "older", nil)
	for _, obj := range []client.Object{theirs, older} {
		tc.Must(t, c.Create(t.Context(), obj))
		defer func() { tc.Must(t, c.Delete(t.Context(), obj)) }()
	}
	work := inGo(func(r *run) error {
		if r.request.Object.GetName() == "older" {
			t.Error("an object that was there before has run")
		}
		held := object("v1", "ConfigMap", "held", nil)
		held.SetNamespace("made")
		held.SetFinalizers([]string{"test.io/held"})
		namespace := &unstructured.Unstructured{Object: fields{"apiVersion": "v1", "kind": "Namespace", "metadata": fields{"name": "made"}}}
		return errors.Join(r.configMap("theirs", fields{"v": "new"}), r.apply(namespace), r.apply(held))
	})
	expect(t, verifyOn(t, sharedServer(t), work, reconciler.Options{}, verify.Options{Case: "w/create/kill-after"}))
	tc.Must(t, c.Get(t.Context(), client.ObjectKeyFromObject(theirs), theirs))
	tc.Equal(t, theirs.Data["v"], "old")
	tc.Contains(t, c.Get(t.Context(), client.ObjectKey{Name: "made"}, &corev1.Namespace{}), "not found")
}
