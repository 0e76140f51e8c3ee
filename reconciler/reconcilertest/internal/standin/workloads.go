package standin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
)

const (
	// maxPods bounds the Pods of one workload. Its status counts all replicas.
	maxPods = 20
	// revisionAnnotation is on a Pod, and tells the template that it was made from.
	revisionAnnotation = "stand-in.playloop.io/revision"
)

// workload has the fields that the kinds with a Pod template share, and those that only one has.
type workload struct {
	Spec struct {
		Replicas             *int64                         `json:"replicas"`
		Completions          *int64                         `json:"completions"`
		Suspend              bool                           `json:"suspend"`
		Template             corev1.PodTemplateSpec         `json:"template"`
		VolumeClaimTemplates []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates"`
		UpdateStrategy       struct {
			Type string `json:"type"`
		} `json:"updateStrategy"`
	} `json:"spec"`
}

func readWorkload(obj Object) (w workload, revision string, err error) {
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &w)
	template, _ := json.Marshal(w.Spec.Template) // it was decoded from JSON
	return w, fmt.Sprintf("%.5x", sha256.Sum256(template)), err
}

// rollOut gives a workload its Pods, replaces those of an earlier template, and reports all as ready.
func (p *pass) rollOut(ctx context.Context, obj Object) error {
	w, revision, err := readWorkload(obj)
	if err != nil {
		return err
	}
	replicas := *cmp.Or(w.Spec.Replicas, new(int64(1))) // a DaemonSet has one node
	wanted := int(min(replicas, maxPods))
	keepsOld := w.Spec.UpdateStrategy.Type == "OnDelete" || obj.Resource == replicaSets
	var running []string
	for _, pod := range p.podsOf(obj) {
		isCurrent := keepsOld || pod.GetAnnotations()[revisionAnnotation] == revision
		isWanted := len(running) < wanted
		if obj.Resource == statefulSets {
			isWanted = slices.Contains(ordinalNames(obj, wanted), pod.GetName())
		}
		if isCurrent && isWanted {
			running = append(running, pod.GetName())
		} else if err := p.delete(ctx, pod); err != nil {
			return err
		}
	}
	for _, name := range missingPods(obj, revision, running, wanted) {
		if err := p.makePod(ctx, obj, w, name, revision); err != nil {
			return err
		}
	}
	return p.setStatus(ctx, obj, readyStatus(obj, replicas, revision))
}

func (p *pass) podsOf(obj Object) []Object {
	return slices.DeleteFunc(p.dependents(obj), func(o Object) bool {
		return o.Resource != pods || o.GetDeletionTimestamp() != nil
	})
}

func ordinalNames(obj Object, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s-%d", obj.GetName(), i))
	}
	return names
}

func missingPods(obj Object, revision string, running []string, wanted int) (names []string) {
	if obj.Resource == statefulSets {
		return slices.DeleteFunc(ordinalNames(obj, wanted), func(name string) bool { return slices.Contains(running, name) })
	}
	for range wanted - len(running) { // a new name, for whoever waits for a deleted Pod to be gone
		names = append(names, fmt.Sprintf("%.200s-%s-%s", obj.GetName(), revision, rand.String(5)))
	}
	return names
}

func readyStatus(obj Object, replicas int64, revision string) fields {
	status := fields{"observedGeneration": obj.GetGeneration()}
	counts := []string{"replicas", "readyReplicas", "availableReplicas"}
	switch obj.Resource {
	case deployments:
		counts = append(counts, "updatedReplicas")
		status["conditions"] = []any{
			condition(string(appsv1.DeploymentAvailable), "MinimumReplicasAvailable"),
			condition(string(appsv1.DeploymentProgressing), "NewReplicaSetAvailable"),
		}
	case statefulSets:
		counts = append(counts, "updatedReplicas", "currentReplicas")
		status["currentRevision"] = obj.GetName() + "-" + revision
		status["updateRevision"] = status["currentRevision"]
	case replicaSets:
		counts = append(counts, "fullyLabeledReplicas")
	case daemonSets:
		counts = []string{
			"desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberReady", "numberAvailable",
		}
	}
	for _, count := range counts {
		status[count] = replicas
	}
	return status
}

// complete gives a Job one Pod that has succeeded.
func (p *pass) complete(ctx context.Context, job Object) error {
	w, revision, err := readWorkload(job)
	finished, _, _ := unstructured.NestedSlice(job.Object, "status", "conditions")
	if err != nil || w.Spec.Suspend || len(finished) > 0 {
		return err
	}
	if len(p.podsOf(job)) == 0 {
		if err := p.makePod(ctx, job, w, job.GetName()+"-"+rand.String(5), revision); err != nil {
			return err
		}
	}
	now := timestamp()
	return p.setStatus(ctx, job, fields{
		"startTime": now, "completionTime": now, "succeeded": *cmp.Or(w.Spec.Completions, new(int64(1))),
		"conditions": []any{
			condition(string(batchv1.JobSuccessCriteriaMet), batchv1.JobReasonCompletionsReached),
			condition(string(batchv1.JobComplete), batchv1.JobReasonCompletionsReached),
		},
	})
}

func (p *pass) makePod(ctx context.Context, owner Object, w workload, name, revision string) error {
	template := w.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.APIVersion, pod.Kind, pod.Namespace, pod.Name = "v1", "Pod", owner.GetNamespace(), name
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, revisionAnnotation, revision)
	if owner.Resource == statefulSets {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetPodNameLabel, name)
	}
	// Admission would refuse a class that only the real cluster has. A Pod without a node goes as soon as it is deleted.
	pod.Spec.PriorityClassName, pod.Spec.RuntimeClassName, pod.Spec.NodeName = "", nil, ""
	for _, claim := range w.Spec.VolumeClaimTemplates {
		volume := corev1.Volume{Name: claim.Name}
		claim.APIVersion, claim.Kind = "v1", "PersistentVolumeClaim"
		claim.Namespace, claim.Name = pod.Namespace, claim.Name+"-"+name
		claim.Labels = maps.Clone(claim.Labels)
		selector, _, _ := unstructured.NestedStringMap(owner.Object, "spec", "selector", "matchLabels")
		for key, value := range selector {
			metav1.SetMetaDataLabel(&claim.ObjectMeta, key, value)
		}
		if err := p.create(ctx, claims, &claim); err != nil {
			return err
		}
		volume.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume.Name })
		pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
	}
	return p.create(ctx, pods, pod)
}

// create passes over a refusal, such as a quota's or a name that is taken. A real controller would go on as well.
func (p *pass) create(ctx context.Context, resource schema.GroupVersionResource, obj metav1.Object) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return err
	}
	at := p.client.Resource(resource).Namespace(obj.GetNamespace())
	_, err = at.Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		return nil
	} else if err != nil {
		return err
	}
	p.wrote = true
	p.ledger.add(entry{resource: resource, namespace: obj.GetNamespace(), name: obj.GetName(), own: true})
	return nil
}
