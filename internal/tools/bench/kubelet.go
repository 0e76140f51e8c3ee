package main

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/gorilla/websocket"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	nodeName   = "bench"
	awxVersion = "1.2.3"
	// Each message of an exec starts with the number of its stream.
	stdoutStream, statusStream = "\x01", "\x03"
)

// kubelet stands in for a node, as far as the roles of AWX need one. It runs nothing.
type kubelet struct {
	client client.Client
	server *httptest.Server
}

func startKubelet(ctx context.Context, c client.Client) kubelet {
	server := httptest.NewTLSServer(http.HandlerFunc(answerExec))
	address := server.Listener.Addr().(*net.TCPAddr)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.IP.String()}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(address.Port)
	check(c.Create(ctx, node))
	return kubelet{c, server}
}

// answerExec says that each command has succeeded, that AWX is up to date, and that no migration is pending.
func answerExec(w http.ResponseWriter, req *http.Request) {
	upgrader := websocket.Upgrader{
		Subprotocols: []string{"v4.channel.k8s.io"}, CheckOrigin: func(*http.Request) bool { return true },
	}
	conn, err := upgrader.Upgrade(w, req, nil)
	if err != nil {
		return // it has answered
	}
	defer conn.Close()
	var output string
	command := strings.Join(req.URL.Query()["command"], " ")
	if strings.Contains(command, "wc -l") {
		output = "0\n"
	} else if strings.Contains(command, "version") {
		output = awxVersion + "\n"
	}
	// If one of these fails, so does the role.
	_ = conn.WriteMessage(websocket.BinaryMessage, []byte(stdoutStream+output))
	_ = conn.WriteMessage(websocket.BinaryMessage, []byte(statusStream+`{"status": "Success"}`))
	_ = conn.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""))
	_, _, _ = conn.ReadMessage()
}

// runWorkloads gives each Deployment and StatefulSet that is behind one ready Pod, and reports it as rolled out.
func (k kubelet) runWorkloads(ctx context.Context, namespace string) {
	var deployments appsv1.DeploymentList
	check(k.client.List(ctx, &deployments, client.InNamespace(namespace)))
	for _, d := range deployments.Items {
		if d.Status.ObservedGeneration != d.Generation {
			k.runPod(ctx, d.ObjectMeta, d.Spec.Template)
			patch, n := client.MergeFrom(d.DeepCopy()), *d.Spec.Replicas
			d.Status = appsv1.DeploymentStatus{
				ObservedGeneration: d.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n,
			}
			check(k.client.Status().Patch(ctx, &d, patch))
		}
	}
	var sets appsv1.StatefulSetList
	check(k.client.List(ctx, &sets, client.InNamespace(namespace)))
	for _, s := range sets.Items {
		if s.Status.ObservedGeneration != s.Generation {
			k.runPod(ctx, s.ObjectMeta, s.Spec.Template)
			patch, n := client.MergeFrom(s.DeepCopy()), *s.Spec.Replicas
			s.Status = appsv1.StatefulSetStatus{
				ObservedGeneration: s.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n,
			}
			check(k.client.Status().Patch(ctx, &s, patch))
		}
	}
}

func (k kubelet) runPod(ctx context.Context, owner metav1.ObjectMeta, template corev1.PodTemplateSpec) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: owner.Namespace, Name: owner.Name + "-0", Labels: template.Labels},
		Spec:       corev1.PodSpec{NodeName: nodeName},
	}
	status := corev1.PodStatus{
		Phase:      corev1.PodRunning,
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}
	for _, c := range template.Spec.Containers {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: c.Name, Image: "none"})
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{Name: c.Name, Ready: true})
	}
	if err := k.client.Create(ctx, pod); err != nil {
		check(client.IgnoreAlreadyExists(err))
		return
	}
	pod.Status = status
	check(k.client.Status().Update(ctx, pod))
}
