package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/command"
	"github.com/playloop-io/playloop/status"
)

const healthAnnotation = "playloop.io/health"

// restartQuietly restarts the operator, and expects one run that writes nothing for w, and so leaves its verdict.
func (o *operator) restartQuietly(w *unstructured.Unstructured, stop func(), work runner.Func) (stopAgain func()) {
	o.t.Helper()
	stop()
	o.forgetRuns("w")
	user := "restarted-" + rand.String(8)
	o.Config = working.Get(o.t).Audited(o.t, user)
	stop = o.start(work, waiting)
	o.expect("w", "startup")
	o.settle()
	writes, _ := working.Get(o.t).Writes(o.t, user)
	for _, write := range writes {
		if !strings.Contains(write, "/marker-") {
			o.t.Errorf("the restart wrote: %s", write)
		}
	}
	o.Read(w)
	return stop
}

// restore makes w anew as a backup has it: with another UID, in its first generation, and without a status.
func (o *operator) restore(w *unstructured.Unstructured) *unstructured.Unstructured {
	o.t.Helper()
	o.Read(w)
	restored := tc.Widget(o.Namespace, "w", w.Object["spec"].(fields))
	restored.SetAnnotations(w.GetAnnotations())
	tc.Must(o.t, o.Delete(o.t.Context(), w, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	o.AwaitGone(w)
	o.Put(restored)
	return restored
}

func TestAFailedJobThatWasMadeOnceOutlastsARestartAndARestore(t *testing.T) {
	t.Parallel()
	o := newOperatorOn(t, &working)
	w := o.widget("w", fields{"round": int64(1)})
	o.setSpec(w, fields{"round": int64(2)})
	stop := o.start(o.once(lastingJob), waiting)
	o.movePods(1, corev1.PodPending, podFailed)
	o.Await(o.described(lastingJob), "Failed", metav1.ConditionTrue)
	const failed = "Job NS/x: it has failed: BackoffLimitExceeded"
	o.awaitUnhealthy(w, failed)
	stop = o.restartQuietly(w, stop, o.once(lastingJob))
	o.awaitUnhealthy(w, failed)
	o.rerunTo(w, metav1.ConditionFalse)

	stop()
	w = o.restore(w)
	o.start(o.once(lastingJob), waiting)
	o.awaitUnhealthy(w, failed)
	o.setSpec(w, fields{"round": int64(3)}) // what the new spec does not ask for is history
	o.Await(w, "Ready", metav1.ConditionTrue)
}

// helm installs a release with one Deployment, unless it is there.
func (o *operator) helm() runner.Func {
	chart := tc.Folder(o.t, map[string]string{
		"Chart.yaml":       "{apiVersion: v2, name: web, version: 1.0.0}",
		"templates/x.yaml": "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: x}\nspec: {replicas: 2, " + selecting + "}",
	})
	return func(ctx context.Context, req runner.Request) (runner.Result, error) {
		script := `helm get values web || helm install web "$0"`
		if req.Object.GetName() != "w" {
			return runner.Result{}, nil
		} else if spec(req, "uninstalled") == true {
			script = "helm uninstall web --ignore-not-found"
		}
		return command.New("env", "HOME="+chart, "sh", "-c", script, chart).Run(ctx, req)
	}
}

func TestAHelmReleaseCountsUntilItIsUninstalled(t *testing.T) {
	t.Parallel()
	o := newOperatorOn(t, &working)
	helm := o.helm()
	stop := o.start(helm, waiting)
	w := o.widget("w", fields{"round": int64(1)})
	o.awaitUnhealthy(w, "Deployment NS/x: 0 of 2 available")
	o.movePods(2, corev1.PodPending, podUnready)
	o.change(o.described(deployment), "{}")
	o.Rerun(w)
	o.awaitUnhealthy(w, "ContainersNotReady")
	o.restartQuietly(w, stop, helm)
	o.awaitUnhealthy(w, "0 of 2 available")

	o.movePods(2, corev1.PodRunning, podReady)
	o.Await(w, "Ready", metav1.ConditionTrue)
	o.want(w, fields{"round": int64(2)}) // no run has touched the Deployment since the first
	o.movePods(2, corev1.PodRunning, podUnready)
	o.awaitUnhealthy(w, "0 of 2 available")
	o.Remove(o.described(deployment))
	o.awaitUnhealthy(w, "it is missing")
	o.want(w, fields{"uninstalled": true})
}

func TestWhatAnInterruptedRunMadeCountsAfterTheRestart(t *testing.T) {
	t.Parallel()
	o, made := newOperatorOn(t, &working), make(chan struct{})
	stop := o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		_, err := o.once(deployment)(ctx, req)
		close(made)
		<-ctx.Done()
		return runner.Result{}, errors.Join(err, ctx.Err())
	}, waiting)
	w := o.widget("w", nil)
	<-made
	stop()
	o.start(o.once(deployment), waiting)
	o.awaitUnhealthy(w, "0 of 2 available")
}

func TestWhatAKilledRunMadeCountsAfterTheRestart(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	w := o.widget("w", nil)
	o.report(w, `{conditions: [{type: Ready, status: Unknown, observedGeneration: 1, lastTransitionTime: "2020-01-01T00:00:00Z"}]}`)
	made, strangers := o.described(deployment), o.manifest("job")
	tc.Must(t, controllerutil.SetOwnerReference(w, made, o.Scheme()))
	o.Put(made)
	o.Put(strangers)
	o.start(succeed, waiting)
	o.awaitUnhealthy(w, "Deployment NS/x: 0 of 2 available")
	tc.Equal(t, strings.Contains(o.Await(w, "Ready", metav1.ConditionFalse).Message, "Job"), false)
}

// A release from before the record, or a replace while the operator is down, leaves an object without one.
func TestWithoutARecordTheChildrenAreFoundAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before reconciler.Options
		work   func(*operator) runner.Func
	}{
		"by what Ready has said": {waiting, func(o *operator) runner.Func { return o.once(deployment) }},
		"by their Helm release":  {reconciler.Options{}, (*operator).helm},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t)
			work := c.work(o)
			stop := o.start(work, c.before)
			w := o.widget("w", nil)
			if o.Rerun(w); c.before.Children.Wait {
				o.awaitUnhealthy(w, "0 of 2 available")
			}
			stop()
			o.Edit(w, func() { w.SetAnnotations(nil) })
			o.start(work, waiting)
			o.Rerun(w)
			o.awaitUnhealthy(w, "Deployment NS/x: 0 of 2 available")
		})
	}
}

func TestAPausedObjectTellsTheTruth(t *testing.T) {
	t.Parallel()
	o, opts := newOperatorOn(t, &working), waiting
	opts.Status = status.Join(status.Legacy(), status.Standard())
	stop := o.start(o.ensuring(deployment), opts)
	w := o.widget("w", fields{"round": int64(1)})
	o.movePods(2, corev1.PodPending, podReady)
	o.Await(w, "Ready", metav1.ConditionTrue)
	o.annotateAlso(w, reconciler.PausedAnnotation, "true")
	paused := o.Await(w, "Paused", metav1.ConditionTrue)
	o.movePods(2, corev1.PodRunning, podUnready)
	o.awaitUnhealthy(w, "0 of 2 available")
	tc.Equal(t, o.Await(w, "Paused", metav1.ConditionTrue), paused)

	// An edit waits for the end of the pause, so Ready goes on speaking of the generation before.
	o.setSpec(w, fields{"round": int64(2)})
	stop()
	o.start(o.ensuring(deployment), opts)
	for _, step := range [][2]string{{podReady, "True"}, {podUnready, "False"}} {
		o.movePods(2, corev1.PodRunning, step[0])
		o.Eventually(func() error {
			o.Read(w)
			for _, c := range w.Object["status"].(fields)["conditions"].([]any) {
				if c := c.(fields); c["type"] == "Ready" && c["status"] == step[1] && c["observedGeneration"] == int64(1) {
					return nil
				}
			}
			return fmt.Errorf("the status is %v", w.Object["status"])
		})
	}
	o.Await(w, "Paused", metav1.ConditionTrue)
	o.expect("w", "spec")
}

func TestTheRecordComesBackAfterAReplace(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), waiting
	opts.Triggers.Annotations = true
	o.start(o.ensuring(deployment), opts)
	w := o.widget("w", nil)
	o.awaitUnhealthy(w, "0 of 2 available")
	o.Edit(w, func() { w.SetAnnotations(nil) })
	o.Eventually(func() error {
		if o.Read(w); w.GetAnnotations()[healthAnnotation] == "" {
			return errors.New("the annotation is missing")
		}
		return nil
	})
	o.settle()
	o.expect("w", "spec")
}

func TestAnEditedRecordShowsNothingOfAnotherNamespace(t *testing.T) {
	t.Parallel()
	o, other := newOperator(t), newOperator(t)
	other.Put(other.described(deployment))
	stop := o.start(o.ensuring(deployment), waiting)
	w := o.widget("w", nil)
	o.awaitUnhealthy(w, "0 of 2 available")
	stop()
	o.annotate(w, healthAnnotation, strings.Replace(w.GetAnnotations()[healthAnnotation], `"name":"x"`, `"namespace":"`+other.Namespace+`","name":"x"`, 1))
	tc.Contains(t, w.GetAnnotations(), other.Namespace)
	o.start(succeed, waiting)
	o.Await(w, "Ready", metav1.ConditionTrue)
}

func TestWithoutTheRightToWatchReadySaysSoAndLooksForItself(t *testing.T) {
	t.Parallel()
	const hint = `{apiGroups: [""], resources: ["configmaps"], verbs: ["list", "watch"]}`
	for _, opts := range []reconciler.Options{{}, waiting} {
		o := newOperator(t)
		o.restrict(rule("", "configmaps", "get", "create"), rule("", "secrets", "create"))
		o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
			c, _ := req.Cluster.Client()
			return runner.Result{}, errors.Join(c.Create(ctx, o.manifest("main")), c.Create(ctx, o.manifest("secret")))
		}, opts)
		w := o.widget("w", nil)
		tc.Contains(t, o.Await(w, "Ready", metav1.ConditionTrue).Message, hint, `"secrets"`)
		if opts.Children.Wait {
			o.Remove(o.manifest("main"))
			o.awaitUnhealthy(w, "ConfigMap NS/main: it is missing. Warning")
		}
	}
}

func TestAnEventNamesTheChildWhereTheSchemaDropsTheMessage(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	type props = apiextensionsv1.JSONSchemaProps
	text := props{Type: "string"}
	condition := props{Type: "object", Properties: map[string]props{"type": text, "status": text, "reason": text, "lastTransitionTime": text}}
	crd := tc.Definition("Terse")
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties = map[string]props{"status": {Type: "object", Properties: map[string]props{
		"conditions": {Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &condition}},
	}}}
	shared.Get(t).Install(t, crd)
	o.kind = "Terse"
	o.start(o.build, waiting)
	w := o.widget("w", fields{"want": "web"})
	o.awaitNotice("ChildNotReady", "Deployment "+o.Namespace+"/web: 0 of 2 available")
	o.Rerun(w)
	o.scale(1)
	o.awaitNotice("ChildNotReady", "1 of 2 available")
	o.scale(2)
	o.awaitNotice("ChildrenReady")
	tc.Equal(t, o.awaitNotice("ChildNotReady", "0 of 2 available"), 1)
}
