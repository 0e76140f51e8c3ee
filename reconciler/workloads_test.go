package reconciler_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
)

// The tests in this file, and those that use its helpers, play the kubelet. All else is Kubernetes' own controllers.

const (
	selecting = `selector: {matchLabels: {app: a}}, template: ` + podTemplate
	ending    = `spec: {restartPolicy: Never, containers: [{name: c, image: i}]}`

	deployment = `{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 2, ` + selecting + `}}`
	briefJob   = `{apiVersion: batch/v1, kind: Job, spec: {backoffLimit: 0, ttlSecondsAfterFinished: 0, template: {` + ending + `}}}`
	lastingJob = `{apiVersion: batch/v1, kind: Job, spec: {backoffLimit: 0, template: {` + ending + `}}}`
	barePod    = `{apiVersion: v1, kind: Pod, ` + ending + `}`

	podReady     = `{phase: Running, conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}]}`
	podSucceeded = `{phase: Succeeded}`
	podFailed    = `{phase: Failed}`
	podUnready   = `{phase: Running, conditions: [{type: Ready, status: "False", reason: ContainersNotReady,
		message: "containers with unready status: [c]"}]}`
)

// described returns the child named x that a manifest describes.
func (o *operator) described(manifest string) *unstructured.Unstructured {
	child := &unstructured.Unstructured{}
	tc.Must(o.t, yaml.Unmarshal([]byte(strings.ReplaceAll(manifest, "\t", " ")), &child.Object))
	child.SetNamespace(o.Namespace)
	child.SetName("x")
	return child
}

// ensuring makes a child whenever it is missing, as a task with state: present does.
func (o *operator) ensuring(manifest string) runner.Func { return ensure(o.described(manifest)) }

// once makes a child along with a ConfigMap, and later only looks at that, as a task under when: x.changed does.
func (o *operator) once(manifest string) runner.Func {
	return func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		if req.Object.GetName() != "w" {
			return runner.Result{}, nil
		}
		err := c.Get(ctx, client.ObjectKeyFromObject(o.child("made")), o.child("made"))
		if !apierrors.IsNotFound(err) {
			return runner.Result{}, err
		}
		if err := c.Create(ctx, o.child("made")); err != nil {
			return runner.Result{}, err
		}
		return runner.Result{}, c.Create(ctx, o.described(manifest))
	}
}

// awaitPods waits for as many Pods in that phase.
func (o *operator) awaitPods(count int, phase corev1.PodPhase) (found []*corev1.Pod) {
	o.t.Helper()
	o.Eventually(func() error {
		var pods corev1.PodList
		tc.Must(o.t, o.List(o.t.Context(), &pods, client.InNamespace(o.Namespace)))
		found = nil
		for i, pod := range pods.Items {
			if pod.Status.Phase == phase {
				found = append(found, &pods.Items[i])
			}
		}
		if len(found) != count {
			return fmt.Errorf("%d Pods are %s, want %d", len(found), phase, count)
		}
		return nil
	})
	return found
}

// movePods gives a new status to the Pods of a phase.
func (o *operator) movePods(count int, from corev1.PodPhase, status string) {
	o.t.Helper()
	for _, pod := range o.awaitPods(count, from) {
		o.report(pod, "%s", status)
	}
}

// change patches a child as a person would, and waits until its controller has seen that.
func (o *operator) change(child *unstructured.Unstructured, patch string) {
	o.t.Helper()
	body, err := yaml.ToJSON([]byte("spec: " + patch))
	tc.Must(o.t, err)
	tc.Must(o.t, o.Patch(o.t.Context(), child, client.RawPatch(types.MergePatchType, body)))
	o.Eventually(func() error {
		o.Read(child)
		if observed, _, _ := unstructured.NestedInt64(child.Object, "status", "observedGeneration"); observed != child.GetGeneration() {
			return fmt.Errorf("generation %d is observed", observed)
		}
		return nil
	})
}

// rerunTo returns Ready as it is after one more run, which looks at all children afresh.
func (o *operator) rerunTo(w *unstructured.Unstructured, want metav1.ConditionStatus) metav1.Condition {
	o.t.Helper()
	o.Rerun(w)
	return o.Await(w, "Ready", want)
}

const newImage = `template: {spec: {containers: [{name: c, image: j}]}}`

func TestKindsThatAreNotReadyWithoutPods(t *testing.T) {
	t.Parallel()
	for kind, manifest := range map[string]string{
		"StatefulSet":           `{apiVersion: apps/v1, kind: StatefulSet, spec: {updateStrategy: {type: OnDelete}, ` + selecting + `}}`,
		"ReplicationController": `{apiVersion: v1, kind: ReplicationController, spec: {template: ` + podTemplate + `}}`,
	} {
		t.Run(kind, func(t *testing.T) {
			o := newOperatorOn(t, &working)
			o.start(o.ensuring(manifest), waiting)
			w := o.widget("w", nil)
			o.awaitUnhealthy(w, kind+" NS/x: 0 of 1 ")
			o.movePods(1, corev1.PodPending, podReady)
			o.Await(w, "Ready", metav1.ConditionTrue)
			o.change(o.described(manifest), "{"+newImage+"}") // neither replaces its Pod
			o.rerunTo(w, metav1.ConditionTrue)
		})
	}
}

func TestADaemonSetThatIsUpdatedOnDeleteNeedsNoNewPods(t *testing.T) {
	t.Parallel()
	o := newOperatorOn(t, &working)
	o.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}})
	manifest := `{apiVersion: apps/v1, kind: DaemonSet, spec: {updateStrategy: {type: OnDelete}, ` +
		strings.Replace(selecting, "spec: {", "spec: {tolerations: [{operator: Exists}], ", 1) + `}}`
	o.start(o.ensuring(manifest), waiting)
	w := o.widget("w", nil)
	o.awaitUnhealthy(w, "DaemonSet NS/x: 0 of 1 available")
	o.movePods(1, corev1.PodPending, podReady)
	o.Await(w, "Ready", metav1.ConditionTrue)
	o.change(o.described(manifest), "{"+newImage+"}")
	o.rerunTo(w, metav1.ConditionTrue)
}

func TestAPausedDeploymentIsJudgedByItsPods(t *testing.T) {
	t.Parallel()
	o := newOperatorOn(t, &working)
	o.start(o.ensuring(deployment), waiting)
	w := o.widget("w", nil)
	o.movePods(2, corev1.PodPending, podReady)
	o.Await(w, "Ready", metav1.ConditionTrue)
	o.change(o.described(deployment), "{paused: true, "+newImage+"}")
	o.rerunTo(w, metav1.ConditionTrue)
	o.movePods(2, corev1.PodRunning, podUnready)
	o.awaitUnhealthy(w, "Deployment NS/x: 0 of 2 available")
}

func TestAStuckRollOutNamesThePod(t *testing.T) {
	t.Parallel()
	o := newOperatorOn(t, &working)
	single := strings.Replace(deployment, "replicas: 2", "replicas: 1", 1)
	o.start(o.ensuring(single), waiting)
	w := o.widget("w", nil)
	o.movePods(1, corev1.PodPending, podReady)
	o.Await(w, "Ready", metav1.ConditionTrue)
	o.change(o.described(single), "{"+newImage+"}")
	next := o.awaitPods(1, corev1.PodPending)[0]
	o.report(next, podUnready)
	o.Rerun(w)
	o.awaitUnhealthy(w, "Deployment NS/x: its roll-out has not ended: Pod "+next.Name+": ContainersNotReady: containers with unready status: [c]")
	o.report(next, podReady)
	o.Await(w, "Ready", metav1.ConditionTrue)
}

func TestASuspendedJobIsAsMeant(t *testing.T) {
	t.Parallel()
	o := newOperatorOn(t, &working)
	o.start(o.ensuring(strings.Replace(lastingJob, "backoffLimit: 0", "suspend: true", 1)), waiting)
	w := o.ready("w", nil)
	job := o.described(lastingJob)
	o.Await(job, "Suspended", metav1.ConditionTrue)
	o.rerunTo(w, metav1.ConditionTrue)
	o.Edit(job, func() { job.Object["spec"].(fields)["suspend"] = false })
	o.awaitUnhealthy(w, "Job NS/x: it has not completed")
}

func TestAnAutoscalerWithoutItsTargetIsNotHealthy(t *testing.T) {
	t.Parallel()
	o := newOperatorOn(t, &working)
	o.start(o.ensuring(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler,
		spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: typo}}}`), waiting)
	o.awaitUnhealthy(o.widget("w", nil), `"typo" not found`)
}

func TestAChildCanBeExempted(t *testing.T) {
	t.Parallel()
	o := newOperatorOn(t, &working)
	o.start(o.ensuring(strings.Replace(deployment, "spec:", `metadata: {annotations: {playloop.io/wait: "false"}}, spec:`, 1)), waiting)
	w, child := o.ready("w", nil), o.described(deployment)
	o.Edit(child, func() { child.SetAnnotations(nil) })
	o.awaitUnhealthy(w, "0 of 2 available")
	o.annotateAlso(child, "playloop.io/wait", "false")
	o.Await(w, "Ready", metav1.ConditionTrue)
}
