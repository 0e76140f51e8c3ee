package standin

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

type fields = map[string]any

// address is what Pods and load balancers get. A run that calls it stays on this machine.
const address = "127.0.0.1"

func timestamp() string { return time.Now().UTC().Format(time.RFC3339) }

func condition(conditionType, reason string) fields {
	return fields{"type": conditionType, "status": "True", "reason": reason}
}

// start has a Pod run, or succeed if it is not meant to go on.
func (p *pass) start(ctx context.Context, obj Object) error {
	var pod corev1.Pod
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &pod); err != nil {
		return err
	}
	if pod.Status.Phase != "" && pod.Status.Phase != corev1.PodPending {
		return nil
	}
	runs := goesOn(&pod)
	status := fields{
		"phase": string(corev1.PodSucceeded), "startTime": timestamp(), "podIP": address, "hostIP": address,
		"containerStatuses":     containerStatuses(pod.Spec.Containers, runs),
		"initContainerStatuses": containerStatuses(pod.Spec.InitContainers, false),
	}
	if runs {
		status["phase"] = string(corev1.PodRunning)
		var conditions []any
		for _, each := range []corev1.PodConditionType{
			corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled,
		} {
			conditions = append(conditions, condition(string(each), ""))
		}
		status["conditions"] = conditions
	}
	return p.setStatus(ctx, obj, status)
}

// waitsForEver matches the command of a helper Pod, which a run starts only to exec into it.
var waitsForEver = regexp.MustCompile(`\b(sleep|tail -[fF])\b`)

// goesOn tells a Pod that runs from one that does its work and ends.
func goesOn(pod *corev1.Pod) bool {
	if controller := metav1.GetControllerOf(pod); controller != nil {
		return controller.Kind != "Job"
	}
	if pod.Spec.RestartPolicy == "" || pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		return true
	}
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		command := strings.Join(slices.Concat(c.Command, c.Args), " ")
		return command == "" || waitsForEver.MatchString(command)
	})
}

func containerStatuses(containers []corev1.Container, running bool) (all []any) {
	for _, c := range containers {
		state := fields{"terminated": fields{"exitCode": 0, "reason": "Completed"}}
		if running {
			state = fields{"running": fields{"startedAt": timestamp()}}
		}
		all = append(all, fields{"name": c.Name, "image": c.Image, "ready": running, "started": running, "state": state})
	}
	return all
}

func (p *pass) bind(ctx context.Context, claim Object) error {
	size, _, _ := unstructured.NestedString(claim.Object, "spec", "resources", "requests", "storage")
	status := fields{"phase": string(corev1.ClaimBound)}
	if size != "" {
		status["capacity"] = fields{"storage": size}
	}
	return p.setStatus(ctx, claim, status)
}

func (p *pass) balance(ctx context.Context, service Object) error {
	serviceType, _, _ := unstructured.NestedString(service.Object, "spec", "type")
	ingress, _, _ := unstructured.NestedSlice(service.Object, "status", "loadBalancer", "ingress")
	if serviceType != string(corev1.ServiceTypeLoadBalancer) || len(ingress) > 0 {
		return nil
	}
	return p.setStatus(ctx, service, fields{"loadBalancer": fields{"ingress": []any{fields{"ip": address}}}})
}

func isCustom(group string) bool {
	return strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io")
}

// markReady speaks for the controller of a custom kind. Its schema may refuse that, and nothing more can be done then.
func (p *pass) markReady(ctx context.Context, obj Object) error {
	kind := obj.GroupVersionKind().GroupKind()
	if p.Unattended == nil || !isCustom(kind.Group) || obj.Object["status"] != nil || !p.Unattended(kind) {
		return nil
	}
	ready := condition("Ready", "StandIn")
	ready["message"], ready["lastTransitionTime"] = "No controller runs for this kind", timestamp()
	wrote := p.wrote
	err := p.setStatus(ctx, obj, fields{"conditions": []any{ready}})
	p.wrote = wrote // or a status that the schema drops would be written without end
	if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) {
		return nil
	}
	return err
}

// setStatus merges fields into an object's status, unless they are there.
func (p *pass) setStatus(ctx context.Context, obj Object, status fields) error {
	current, _ := obj.Object["status"].(fields)
	differs := func(key string) bool {
		if key == "conditions" { // the API server adds empty times to them
			return current[key] == nil
		}
		isLeftOut := current[key] == nil && status[key] == int64(0)
		return !isLeftOut && !reflect.DeepEqual(current[key], status[key])
	}
	if !slices.ContainsFunc(slices.Collect(maps.Keys(status)), differs) {
		return nil
	}
	p.wrote = true
	patch, err := json.Marshal(fields{"metadata": fields{"resourceVersion": obj.GetResourceVersion()}, "status": status})
	if err != nil {
		return err
	}
	_, err = p.at(obj).Patch(ctx, obj.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}
